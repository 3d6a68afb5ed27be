"""Turning a driver's values into exact Arrow columns, with one type for a column across batches and runs."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from mdh_assets.core.errors import SourceError
from mdh_assets.tables import arrow, formatting, widening

_TEXT = pa.large_string()
_DIGITS = 38
_TYPES = {
    type(None): pa.null(),
    bool: pa.bool_(),
    int: pa.int64(),
    float: pa.float64(),
    str: _TEXT,
    date: pa.date32(),
    timedelta: pa.duration("us"),
    **dict.fromkeys([bytes, bytearray, memoryview], pa.large_binary()),
}


def check_names(names: Sequence[str]) -> None:
    if not names:
        raise SourceError("The query returns no columns. Select at least one.")
    for name in names:
        # SQLite calls a subquery's second `id` `id:1`.
        stem = re.sub(r":\d+$", "", name)
        if names.count(stem) > (stem == name):
            raise SourceError(f"The query returns two columns named {stem!r}. Rename one with AS.")


def table(columns: Mapping[str, pa.ChunkedArray]) -> pa.Table:
    return arrow.build([(pa.field(name, values.type), values) for name, values in columns.items()])


def from_rows(names: Sequence[str], batches: Iterable[Sequence[Sequence[Any]]]) -> pa.Table:
    """Return the table of a driver's batches of rows. Only one batch is held as Python objects at a time."""
    check_names(names)
    pieces: dict[str, list[pa.ChunkedArray]] = {name: [] for name in names}
    for rows in batches:
        for name, cells in zip(names, zip(*rows, strict=True), strict=True):
            pieces[name].append(_column(cells))
    return table({name: _joined(_unified(columns)) for name, columns in pieces.items()})


def decimals(text: pa.ChunkedArray, precision: int | None = None, scale: int | None = None) -> pa.ChunkedArray:
    """Return numbers that are given as text as decimals, or as text if any is NaN or has too many digits.

    Without a declared precision and scale, the decimals get as many digits after the point as the values have.
    """
    if precision is None or scale is None or not 0 <= scale <= precision <= _DIGITS:
        places = pc.binary_length(pc.replace_substring_regex(text, r"^[^.]*\.?", ""))
        precision, scale = _DIGITS, pc.max(places).as_py() or 0
    whole = pc.max(pc.binary_length(pc.replace_substring_regex(text, r"^-?0*|\..*", ""))).as_py() or 0
    # Arrow does not notice every overflow.
    if whole + scale <= precision:
        with suppress(pa.ArrowInvalid):
            return text.cast(pa.decimal128(precision, scale))
    return _as_text([cell and Decimal(cell) for cell in text.to_pylist()])


def are_compatible(stored: pa.Table, fetched: pa.Table) -> bool:
    """Return whether `unify_types` can make a row that is in both tables compare equal."""
    for name in set(stored.column_names).intersection(fetched.column_names):
        types = {stored[name].type, fetched[name].type} - {pa.null()}
        if len(set(map(arrow.type_name, types))) > 1 and not all(map(_can_unify, types)):
            return False
    return True


def unify_types(stored: pa.Table, fetched: pa.Table) -> tuple[pa.Table, pa.Table]:
    """Return both tables, with one type for each column that they share."""
    old, new = (dict(zip(side.column_names, side.columns, strict=True)) for side in (stored, fetched))
    for name in old.keys() & new.keys():
        old[name], new[name] = _unified([old[name], new[name]])
    return table(old), table(new)


def _can_unify(type_: pa.DataType) -> bool:
    return arrow.is_number(type_) or arrow.is_text(type_) or arrow.is_bytes(type_)


def _column(cells: Sequence[Any]) -> pa.ChunkedArray:
    """Return the cells in the type that holds them exactly, or else as text.

    Arrow's own inference would turn text among bytes into bytes, and drop a time's zone.
    """
    kinds = set(map(type, cells)) - {type(None)} or {type(None)}
    if Decimal in kinds and kinds <= {Decimal, int}:
        return decimals(pa.chunked_array([[None if cell is None else f"{Decimal(cell):f}" for cell in cells]], _TEXT))
    type_ = pa.float64() if kinds == {int, float} else _TYPES.get(next(iter(kinds))) if len(kinds) == 1 else None
    if kinds in ({datetime}, {time}):
        zoned = {cell.tzinfo is not None for cell in cells if cell is not None}
        if zoned == {False}:
            type_ = pa.timestamp("us") if datetime in kinds else pa.time64("us")
        elif zoned == {True} and datetime in kinds:
            # Pandera sets PYARROW_IGNORE_TIMEZONE, after which Arrow drops offsets instead of applying them.
            type_, cells = pa.timestamp("us", "UTC"), [cell and cell.astimezone(UTC) for cell in cells]
    if type_ is not None:
        # Arrow raises these for an integer that the type would round.
        with suppress(pa.ArrowInvalid, OverflowError):
            return pa.chunked_array([pa.array(cells, type_)])
    return _as_text(cells)


def _unified(columns: Sequence[pa.ChunkedArray]) -> list[pa.ChunkedArray]:
    """Return the columns in one type that holds all their values exactly, or else as text."""
    return widening.widen(columns) or [
        column.cast(_TEXT) if arrow.is_text(column.type) else _as_text(column.to_pylist()) for column in columns
    ]


def _joined(columns: Sequence[pa.ChunkedArray]) -> pa.ChunkedArray:
    return pa.chunked_array(
        [chunk for column in columns for chunk in column.chunks], columns[0].type if columns else pa.null()
    )


def _as_text(cells: Iterable[Any]) -> pa.ChunkedArray:
    return pa.chunked_array([formatting.DATABASE.values(cells)])
