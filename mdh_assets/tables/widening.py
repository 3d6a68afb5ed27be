"""Widening: finding one type that holds the values of several types, such as float64 for int64 and float64."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import chain

import pyarrow as pa

from mdh_assets.tables import arrow

# An object with more distinct keys than this is a lookup table, and would make a column of mostly nulls for each.
MOST_MEMBERS = 256
_DECIMAL_DIGITS = 38
Promotion = Callable[[Sequence[pa.DataType]], pa.DataType | None]
"""A rule that gives one type for several plain types that differ, or None."""


def widen(columns: Sequence[pa.ChunkedArray], promote: Promotion | None = None) -> list[pa.ChunkedArray] | None:
    """Return the columns in one type, or None if no type holds them exactly. The default is `any_width`."""
    wider = common_type([column.type for column in columns] or [pa.null()], promote or any_width)
    try:
        return None if wider is None else [arrow.cast(column, wider) for column in columns]
    except pa.ArrowInvalid:
        return None


def common_type(types: Sequence[pa.DataType], promote: Promotion | None = None) -> pa.DataType | None:
    """Return one type that can stand for all of `types`, or None if there is none.

    At any depth, a null or a missing member of a struct takes the type that the others have. `promote` decides
    between plain types that differ. Not every value survives a promotion, so `widen` checks them.
    """
    typed = [type_ for type_ in types if type_ != pa.null()] or types
    if len(set(map(arrow.type_name, typed))) == 1:
        return typed[0] if all(type_ == typed[0] for type_ in typed) else arrow.relaxed(typed[0])
    if all(map(arrow.is_list, typed)):
        item = common_type([type_.value_type for type_ in typed], promote)
        return None if item is None else pa.large_list(item)
    if all(map(pa.types.is_struct, typed)):
        by_name: dict[str, list[pa.DataType]] = {}
        for member in chain.from_iterable(typed):
            by_name.setdefault(member.name, []).append(member.type)
        members = {name: common_type(same, promote) for name, same in by_name.items()}
        grows_too_far = len(members) > max(MOST_MEMBERS, *map(len, typed))
        return None if grows_too_far or None in members.values() else pa.struct(members)
    return promote(typed) if promote else None


def integers_to_floats(types: Sequence[pa.DataType]) -> pa.DataType | None:
    """Promote only int64 beside float64, which is how JSON gives one field's whole numbers and fractions."""
    return pa.float64() if set(types) == {pa.int64(), pa.float64()} else None


def any_width(types: Sequence[pa.DataType]) -> pa.DataType | None:
    """Promote numbers, or times, of any widths."""
    kinds = pa.types
    if all(map(kinds.is_integer, types)):
        return pa.int64()
    if all(kinds.is_integer(type_) or kinds.is_floating(type_) for type_ in types):
        return pa.float64()
    if all(kinds.is_integer(type_) or kinds.is_decimal(type_) for type_ in types):
        scale = max(getattr(type_, "scale", 0) for type_ in types)
        return pa.decimal128(_DECIMAL_DIGITS, scale) if scale <= _DECIMAL_DIGITS else None
    same_zone = len({getattr(type_, "tz", None) for type_ in types}) == 1
    if same_zone and any(all(map(kind, types)) for kind in (kinds.is_timestamp, kinds.is_duration, kinds.is_time)):
        return max(types, key=lambda type_: ("s", "ms", "us", "ns").index(type_.unit))
    return None
