"""Where a table is cut into parts.

The rows' values decide, so that an append, or an inserted or deleted range, moves only nearby cuts.
Digests are taken over parts, which makes every constant here part of the stored format.
"""

from __future__ import annotations

from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mdh_assets.tables import arrow
from mdh_assets.tables.digest import fixed_width_bytes

Words = np.ndarray[Any, Any]

# A row weighs its bytes, but at least this. Parts thus average 24,576 rows or 48 MiB, whichever is less.
_LEAST_WEIGHT = 2**11
_SMALLEST, _MEAN_GAP, _LARGEST = 2**24, 2**25, 2**28
_COLUMNS_HASHED = 8
_MIX = np.uint64(0x9E3779B97F4A7C15)
# Rows are hashed in blocks that fit the processor's cache. The size has no effect on the cuts.
_BLOCK = 2**16
_WINDOW = 8


def split(table: pa.Table) -> list[pa.Table]:
    """The table's parts. A table with no rows has one, so that its schema can be read from a file."""
    rows = table.num_rows
    if not rows:
        return [table]
    weights = _weights(table)
    total = np.cumsum(weights)
    bounds = [0]
    ends = _possible_ends(table, weights) if total[-1] > _SMALLEST else np.zeros(0, np.int64)
    while (start := bounds[-1]) < rows:
        before = total[start - 1] if start else 0
        earliest, latest = np.searchsorted(total, [before + _SMALLEST, before + _LARGEST]) + 1
        following = ends[np.searchsorted(ends, earliest) :]
        bounds.append(int(min(rows, latest, *following[:1])))
    return [table.slice(start, end - start) for start, end in pairwise(bounds)]


def _weights(table: pa.Table) -> Words:
    weights = np.full(table.num_rows, 8 * table.num_columns, np.int64)
    for column in table.columns:
        if arrow.is_text(column.type) or arrow.type_name(column.type) == "binary":
            weights += pc.binary_length(column).fill_null(0).to_numpy()
        elif arrow.is_list(column.type):
            weights += 8 * pc.list_value_length(column).fill_null(0).to_numpy()
    return np.maximum(weights, _LEAST_WEIGHT, out=weights)


def _possible_ends(table: pa.Table, weights: Words) -> Words:
    """After which rows a part may end: each has a chance in proportion to its weight."""
    spread = np.arange(_COLUMNS_HASHED) * max(table.num_columns, _COLUMNS_HASHED) // _COLUMNS_HASHED
    sampled = table.select(spread[spread < table.num_columns].tolist())
    ends = []
    for start in range(0, table.num_rows, _BLOCK):
        lead = min(start, _WINDOW)
        block = sampled.slice(start - lead, _BLOCK + lead)
        hashes = np.zeros(block.num_rows, np.uint64)
        for column in block.columns:
            hashes += np.concatenate([_words(chunk) for chunk in column.chunks])
            _stir(hashes)
        # Taking in the rows before gives tables with few distinct rows enough variety to be cut.
        for distance in (1, 2, 4):
            hashes[distance:] += hashes[:-distance] * _MIX
            _stir(hashes)
        draws = (hashes[lead:] >> np.uint64(32)).view(np.int64) & (_MEAN_GAP - 1)
        ends.append(np.flatnonzero(draws < weights[start : start + _BLOCK]) + start + 1)
    return np.concatenate(ends)


def _stir(hashes: Words) -> None:
    hashes *= _MIX
    hashes ^= hashes >> np.uint64(29)


def _words(chunk: pa.Array) -> Words:
    """64 bits that depend on each value alone: a number's bits, or a text's length and last 8 bytes."""
    type_ = chunk.type
    words: Words
    if pa.types.is_fixed_size_binary(type_):
        chunk = chunk.cast(type_ := pa.large_binary())
    if arrow.is_text(type_) or arrow.is_bytes(type_):
        offsets, data = arrow.offsets_and_data(chunk)
        lengths = np.diff(offsets).astype(np.uint64)
        padded = np.concatenate([np.zeros(8, np.uint8), data])
        tails = np.ndarray(len(data) + 1, "<u8", padded, strides=(1,))[offsets[1:]]
        words = (tails >> (64 - 8 * np.minimum(lengths, 8))) + lengths
    elif pa.types.is_boolean(type_):
        words = chunk.fill_null(False).to_numpy(zero_copy_only=False).astype(np.uint64)
    elif arrow.is_list(type_):
        words = pc.list_value_length(chunk).fill_null(0).to_numpy().astype(np.uint64)
    elif pa.types.is_nested(type_) or pa.types.is_null(type_):
        words = np.zeros(len(chunk), np.uint64)
    else:
        width = min(type_.byte_width, 8)
        words = fixed_width_bytes(chunk).view(f"<u{width}")[:: type_.byte_width // width].astype(np.uint64)
    if chunk.null_count or pa.types.is_floating(type_):
        words[chunk.is_null(nan_is_null=True).to_numpy(zero_copy_only=False)] = 0
    return words
