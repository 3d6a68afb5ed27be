"""Tracing of rows back to the raw rows that they came from, so that a reject can name its file and row.

A trace is an array that gives each row's position among the raw rows, or `UNKNOWN`.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mdh_assets.core.records import Origin
from mdh_assets.tables import arrow, frames, row_numbers
from mdh_assets.tables.formatting import TEXT
from mdh_assets.tables.masks import Mask, to_mask

UNKNOWN = -1


def places(raw: pa.Table, origins: Sequence[Origin], trace: Mask) -> tuple[pa.Array, pa.Array]:
    """Return the file and the row number for each position in a trace, or nulls where it is `UNKNOWN`.

    Rows that came from no file have a null file, and are numbered from 1.
    """
    files = [origin.place if origin.kind == "file" else None for origin in origins]
    numbers = np.arange(1, raw.num_rows + 1)
    origin_of_row = np.full(raw.num_rows, len(files))
    # If the source appended to raw, the origins cover only its last rows.
    start = raw.num_rows - sum(origin.rows for origin in origins)
    for position, origin in enumerate(origins):
        origin_of_row[start : start + origin.rows] = position
        if origin.numbering:
            numbers[start : start + origin.rows] = row_numbers.decode(origin.numbering)
        start += origin.rows
    known = pa.array(trace, mask=trace == UNKNOWN)
    return pa.array([*files, None], TEXT).take(pa.array(origin_of_row).take(known)), pa.array(numbers).take(known)


def to_table(trace: Mask) -> pa.Table:
    """Return a trace as it is stored: each position as its difference from the one before. Usually all are 1."""
    return pa.table({"increment": np.diff(trace, prepend=-1)})


def from_table(stored: pa.Table) -> Mask:
    return np.asarray(stored[0].to_numpy().cumsum() - 1)


def without_raw_rows(trace: Mask, gone: Mask) -> Mask:
    """Return the trace as it is once the raw rows that `gone` marks have been removed."""
    moved = np.where(gone, UNKNOWN, np.cumsum(~gone) - 1)
    return np.asarray(np.append(moved, UNKNOWN)[trace])


def found_again(rows: pa.Table, typed: pa.Table, key: Sequence[str]) -> Mask:
    """Return a trace for rows that lost theirs, because a step replaced the index.

    Each row is looked up in `typed`, which holds the raw rows as the steps were given them. It is found by all its
    values if those are unchanged, or else by its key.
    """
    found = np.full(rows.num_rows, UNKNOWN)
    raw_types, row_types = (
        {field.name: arrow.type_name(field.type) for field in side.schema if not pa.types.is_nested(field.type)}
        for side in (typed, rows)
    )
    comparable = [name for name, type_ in raw_types.items() if row_types.get(name) == type_]
    if comparable and len(comparable) == typed.num_columns:
        found = _unique_matches(rows.select(comparable), typed.select(comparable))
    key = list(key)
    if key and set(key) <= set(comparable):
        by_key = _unique_matches(rows.select(key), typed.select(key))
        # A step may have renumbered the key, so a match is trusted only if most of the other columns agree too.
        others = [name for name in comparable if name not in key and _varies(typed[name])]
        matches = pa.array(by_key, mask=by_key == UNKNOWN)
        agreeing = sum(_loosely_equal(rows[name], typed[name].take(matches)) for name in others)
        trusted = 2 * agreeing > len(others) if others else True
        found = np.where((found == UNKNOWN) & trusted, by_key, found)
    return found


def _unique_matches(rows: pa.Table, among: pa.Table) -> Mask:
    """Return the position in `among` of each row, or `UNKNOWN` unless exactly one row there equals it."""
    names = [f"c{n}" for n in range(rows.num_columns)]
    ours, theirs = (frames.to_frame(pa.table(side.columns, names)) for side in (rows, among))
    theirs = theirs.drop_duplicates(keep=False).reset_index(names="position")
    return np.asarray(ours.merge(theirs, how="left")["position"].fillna(UNKNOWN), "int64")


def _varies(column: pa.ChunkedArray) -> bool:
    return not column.slice(1).equals(column.slice(0, len(column) - 1))


def _loosely_equal(ours: pa.ChunkedArray, theirs: pa.ChunkedArray) -> Mask:
    """Return a mask of the equal cells, ignoring the case and outer spaces of text, which steps often tidy."""
    if arrow.is_text(ours.type):
        ours, theirs = (pc.utf8_lower(pc.utf8_trim_whitespace(side)) for side in (ours, theirs))
    return to_mask(pc.equal(ours, theirs)) | to_mask(pc.and_(ours.is_null(), theirs.is_null()))
