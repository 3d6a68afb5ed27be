import datetime as dt
from itertools import pairwise

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from mdh_assets.store.parts import chunked, chunking
from mdh_tests.support import parts_on_disk

TYPES = {
    pa.int32(): st.integers(-5, 5),
    pa.float64(): st.floats(allow_nan=False).map(lambda value: value + 0.0),
    pa.bool_(): st.booleans(),
    pa.string(): st.text("ab", max_size=10),
    pa.list_(pa.string()): st.lists(st.none() | st.text("ab", max_size=2), max_size=3),
    pa.struct({"x": pa.int8()}): st.fixed_dictionaries({"x": st.none() | st.integers(0, 3)}),
}


def digest(table):
    return chunked.chunk(table).digest


@st.composite
def columns(draw):
    type_ = draw(st.sampled_from(list(TYPES)))
    return type_, draw(st.lists(st.none() | TYPES[type_], min_size=1, max_size=20))


@given(columns(), st.lists(st.integers(0, 20), max_size=4), st.integers(0, 9))
def test_chunking_and_slicing_do_not_count(column, bounds, padding):
    type_, values = column
    padded = pa.array(values[-1:] * padding + values + values[:1], type_).slice(padding, len(values))
    edges = [0, *sorted(min(bound, len(values)) for bound in bounds), len(values)]
    chunked = pa.chunked_array([padded[start:end] for start, end in pairwise(edges)], type_)
    assert digest(pa.table({"c": chunked})) == digest(pa.table({"c": pa.array(values, type_)}))


@given(columns(), st.data())
def test_any_changed_value_counts(column, data):
    type_, values = column
    changed = list(values)
    changed[data.draw(st.integers(0, len(values) - 1))] = data.draw(st.none() | TYPES[type_])
    assume(changed != values)
    assert digest(pa.table({"c": pa.array(changed, type_)})) != digest(pa.table({"c": pa.array(values, type_)}))


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ({"c": ["ab", "c"]}, {"c": ["a", "bc"]}),
        ({"c": ["", None]}, {"c": [None, ""]}),
        ({"c": [[1], []]}, {"c": [[], [1]]}),
        ({"c": [1, 2]}, {"c": [2, 1]}),
        ({"c": [1]}, {"d": [1]}),
        ({"c": [0]}, {"c": [0.0]}),
    ],
)
def test_near_misses_differ(one, other):
    assert digest(pa.table(one)) != digest(pa.table(other))


def test_what_lies_under_a_null_does_not_count():
    one, other = (pa.array(np.array([1, hidden]), mask=np.array([False, True])) for hidden in (7, 8))
    assert digest(pa.table({"c": one})) == digest(pa.table({"c": other}))
    assert digest(pa.table({"c": [np.nan]})) == digest(pa.table({"c": [-np.nan]}))


def events(start, end):
    ids = np.arange(start, end)
    return pd.DataFrame({"id": ids, "text": pd.Series(ids * 7919 % 1000).astype(str), "score": ids % 13 / 4})


def test_digests_are_part_of_the_stored_format(hub):
    mixed = pd.DataFrame(
        {
            "n": pd.array([1, None], "Int64"),
            "text": ["é", None],
            "ok": [True, False],
            "at": [dt.datetime(2024, 1, 2, tzinfo=dt.UTC), None],
            "tags": [["a"], []],
        }
    )
    assert (
        hub.write("small", pd.DataFrame({"a": [1, 2, 3]})).digest
        == "f15f315c84d4b71940df52f85f24d965d82f0124b9f5c62f98d064e196274d82"
    )
    assert hub.write("mixed", mixed).digest == "843d40a5b926536b55b2babec030f1fce211b0271e987d6581722314fa7d8cc6"
    assert (
        hub.write("in_parts", events(0, 200_000)).digest
        == "5621838339d77c4e925d27fb260cdd7b3ca8c1df91be05e485ded8e5cb13f658"
    )


def test_cuts_do_not_depend_on_chunks_or_on_the_width_of_offsets():
    table = pa.table(events(0, 200_000))
    narrow = table.cast(table.schema.set(1, pa.field("text", pa.string())))
    rechunked = pa.Table.from_batches(narrow.to_batches(max_chunksize=7001))
    assert len(chunking.split(table)) > 3
    assert digest(rechunked) == digest(table)


def test_large_rows_make_parts_of_bounded_size():
    documents = pa.table({"text": [f"{'x' * 100_000}{number}" for number in range(3000)]})
    assert max(part.nbytes for part in chunking.split(documents)) < 2**28


@pytest.mark.parametrize(
    "change",
    [
        lambda frame: events(0, 505_000),
        lambda frame: frame.iloc[3000:],
        lambda frame: frame.drop(range(250_000, 251_000)),
        lambda frame: pd.concat([frame[:100_000], events(900_000, 900_500), frame[100_000:]]),
        lambda frame: frame.assign(score=frame["score"].mask(frame["id"] == 123_456, -1)),
    ],
    ids=["append", "drop the oldest", "delete a range", "insert a range", "change a cell"],
)
def test_a_local_change_rewrites_only_nearby_parts(hub, change):
    frame = events(0, 500_000)
    hub.write("t", frame)
    before = len(parts_on_disk())
    changed = change(frame).reset_index(drop=True)
    assert hub.read(hub.write("t", changed)).equals(changed)
    assert before > 12
    assert 1 <= len(parts_on_disk()) - before <= 3
