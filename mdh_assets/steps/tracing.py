"""Leads rows back to their place among the raw rows, and so to their file."""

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
    """The file and the row number of each raw position. Rows that came from no file are counted from 1."""
    files = [origin.place if origin.kind == "file" else None for origin in origins]
    numbers = np.arange(1, raw.num_rows + 1)
    which = np.full(raw.num_rows, len(files))
    start = raw.num_rows - sum(origin.rows for origin in origins)
    for position, origin in enumerate(origins):
        which[start : start + origin.rows] = position
        if origin.numbering:
            numbers[start : start + origin.rows] = row_numbers.decode(origin.numbering)
        start += origin.rows
    known = pa.array(trace, mask=trace == UNKNOWN)
    return pa.array([*files, None], TEXT).take(pa.array(which).take(known)), pa.array(numbers).take(known)


def found_again(rows: pa.Table, typed: pa.Table, key: Sequence[str]) -> Mask:
    """Traces rows whose index a step replaced: by all their values if unchanged, or else by their key.

    `typed` are the raw rows as the steps were given them.
    """
    found = np.full(rows.num_rows, UNKNOWN)
    theirs, ours = (
        {field.name: arrow.type_name(field.type) for field in side.schema if not pa.types.is_nested(field.type)}
        for side in (typed, rows)
    )
    comparable = [name for name, type_ in theirs.items() if ours.get(name) == type_]
    if comparable and len(comparable) == typed.num_columns:
        found = _positions(rows.select(comparable), typed.select(comparable))
    key = list(key)
    if key and set(key) <= set(comparable):
        by_key = _positions(rows.select(key), typed.select(key))
        # A step may have numbered the rows afresh, and then the same key is another row's.
        others = [name for name in comparable if name not in key and _varies(typed[name])]
        matches = pa.array(by_key, mask=by_key == UNKNOWN)
        agreeing = sum(_alike(rows[name], typed[name].take(matches)) for name in others)
        trusted = 2 * agreeing > len(others) if others else True
        found = np.where((found == UNKNOWN) & trusted, by_key, found)
    return found


def _positions(rows: pa.Table, among: pa.Table) -> Mask:
    """Where each row is, if just one has its values."""
    names = [f"c{n}" for n in range(rows.num_columns)]
    ours, theirs = (frames.to_frame(pa.table(side.columns, names)) for side in (rows, among))
    theirs = theirs.drop_duplicates(keep=False).reset_index(names="position")
    return np.asarray(ours.merge(theirs, how="left")["position"].fillna(UNKNOWN), "int64")


def _varies(column: pa.ChunkedArray) -> bool:
    return not column.slice(1).equals(column.slice(0, len(column) - 1))


def _alike(ours: pa.ChunkedArray, theirs: pa.ChunkedArray) -> Mask:
    """Steps often tidy text, so its case and outer spaces do not count."""
    if arrow.is_text(ours.type):
        ours, theirs = (pc.utf8_lower(pc.utf8_trim_whitespace(side)) for side in (ours, theirs))
    return to_mask(pc.equal(ours, theirs)) | to_mask(pc.and_(ours.is_null(), theirs.is_null()))
