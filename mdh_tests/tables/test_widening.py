from decimal import Decimal
from fractions import Fraction

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mdh_assets.tables import matching, widening

NANOSECONDS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}


def integers(low, high):
    """Favour the values at which a wider type begins to round or overflow."""
    edges = [edge for edge in (low, high, 2**24 + 1, 2**53, 2**53 + 1, 2**63) if low <= edge <= high]
    return st.integers(max(low, -9), 9) | st.sampled_from(edges) | st.integers(low, high)


def decimals(precision, scale):
    return integers(1 - 10**precision, 10**precision - 1).map(lambda digits: Decimal(f"{digits}e{-scale}"))


INT64 = integers(-(2**63), 2**63 - 1)
NUMBERS = {
    pa.int8(): integers(-128, 127),
    pa.int64(): INT64,
    pa.uint64(): integers(0, 2**64 - 1),
    pa.float32(): st.floats(width=32, allow_nan=False, allow_infinity=False),
    pa.float64(): st.floats(allow_nan=False, allow_infinity=False),
    **{pa.decimal128(*size): decimals(*size) for size in ((10, 2), (38, 0), (38, 18), (38, 37))},
    pa.decimal256(50, 2): decimals(50, 2),
    pa.decimal256(50, 40): decimals(50, 40),
}
TIMES = {make(unit): INT64 for make in (pa.timestamp, pa.duration) for unit in NANOSECONDS}


def column(values, type_=None):
    return pa.chunked_array([pa.array(values, type_)])


def columns_of(values_by_type):
    def of_type(type_):
        return st.lists(st.none() | values_by_type[type_], max_size=3).map(lambda values: column(values, type_))

    return st.lists(st.sampled_from(list(values_by_type)).flatmap(of_type), min_size=2, max_size=3)


def exact_values(values):
    """The model: each number as a fraction, and each time as nanoseconds."""
    scale = 1
    if pa.types.is_temporal(values.type):
        values, scale = values.cast(pa.int64()), NANOSECONDS[values.type.unit]
    return [None if value is None else Fraction(value) * scale for value in values.to_pylist()]


def in_list_of_struct(values):
    structs = pa.StructArray.from_arrays([values.combine_chunks()], ["x"])
    return pa.chunked_array([pa.ListArray.from_arrays([0, len(values)], structs)])


@settings(max_examples=400)
@given(columns_of(NUMBERS) | columns_of(TIMES))
def test_widening_refuses_or_keeps_every_value(columns):
    if (widened := widening.widen(columns)) is not None:
        assert len({each.type for each in widened}) == 1
        assert list(map(exact_values, widened)) == list(map(exact_values, columns))


@given(columns_of(NUMBERS))
def test_nested_values_widen_as_plain_ones_do(columns):
    plain, nested = widening.widen(columns), widening.widen(list(map(in_list_of_struct, columns)))
    assert (plain is None) == (nested is None)
    for values, lists in zip(plain or (), nested or (), strict=True):
        assert lists.to_pylist() == [[{"x": value} for value in values.to_pylist()]]


@pytest.mark.parametrize(
    ("first", "second", "wider"),
    [
        (pa.null(), pa.int8(), pa.int8()),
        (pa.int8(), pa.uint64(), pa.int64()),
        (pa.int64(), pa.float32(), pa.float64()),
        (pa.int64(), pa.decimal128(10, 2), pa.decimal128(38, 2)),
        (pa.timestamp("s", "UTC"), pa.timestamp("ns", "UTC"), pa.timestamp("ns", "UTC")),
        (pa.time32("s"), pa.time64("us"), pa.time64("us")),
        (pa.float64(), pa.decimal128(10, 2), None),
        (pa.int64(), pa.bool_(), None),
        (pa.int64(), pa.string(), None),
        (pa.timestamp("s"), pa.timestamp("s", "UTC"), None),
        (pa.timestamp("s"), pa.duration("s"), None),
    ],
)
def test_the_wider_type_does_not_depend_on_the_order(first, second, wider):
    assert widening.common_type([first, second], widening.any_width) == wider
    assert widening.common_type([second, first], widening.any_width) == wider


def test_integers_become_floats_only_while_floats_hold_them():
    assert widening.widen([column([2**53]), column([0.5])]) == [column([2.0**53]), column([0.5])]
    assert widening.widen([column([2**53 + 1]), column([0.5])]) is None


def test_numbers_are_promoted_only_when_asked():
    assert widening.common_type([pa.int64(), pa.float64()]) is None


def test_a_struct_gets_nulls_for_the_members_that_it_lacks():
    first, second = widening.widen([column([{"a": 1}, None]), column([{"b": "x"}])])
    assert first.to_pylist() == [{"a": 1, "b": None}, None]
    assert second.to_pylist() == [{"a": None, "b": "x"}]


def test_structs_with_too_many_members_between_them_have_no_common_type():
    structs = [pa.struct({f"key{n}": pa.int64()}) for n in range(widening.MOST_MEMBERS + 1)]
    assert widening.common_type(structs[:-1]).num_fields == widening.MOST_MEMBERS
    assert widening.common_type(structs) is None


def test_a_decimal_that_overflows_the_wider_type_is_refused():
    large, precise = column([Decimal(16777217)], pa.decimal128(38, 0)), column([], pa.decimal128(38, 37))
    assert widening.widen([large, precise]) is None


def test_decimals_are_matched_by_value_when_no_type_holds_both():
    whole = column([Decimal(0), Decimal(1), Decimal(16777217)], pa.decimal128(38, 0))
    precise = column([Decimal(0), Decimal(1), Decimal(2)], pa.decimal128(38, 37))
    assert matching.differs(whole, precise).tolist() == [False, False, True]
