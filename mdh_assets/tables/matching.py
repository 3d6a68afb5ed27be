"""Which cells and rows of two tables are equal, exactly. Null equals null and NaN equals NaN, but not each other."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from mdh_assets.tables import arrow, formatting, widening
from mdh_assets.tables.formatting import TEXT

Vector = np.ndarray[Any, Any]
Pair = tuple[pa.ChunkedArray, pa.ChunkedArray]


def differs(a: pa.ChunkedArray, b: pa.ChunkedArray) -> Vector:
    """Cell by cell, for two columns of one length."""
    a, b = _comparable(a, b)
    found: Vector = pc.coalesce(pc.not_equal(a, b), pc.xor(a.is_null(), b.is_null())).to_numpy()
    return found


def kinds(a: pa.Table, b: pa.Table, names: Sequence[str]) -> tuple[Vector, Vector]:
    """A small number for each row of either table, the same for rows that are equal in these columns."""
    found = _codes(a[names[0]], b[names[0]])
    for name in names[1:]:
        codes = _codes(a[name], b[name])
        found = pd.factorize(found * (codes.max(initial=0) + 1) + codes)[0]
    return found[: a.num_rows], found[a.num_rows :]


def surplus(these: Vector, others: Vector) -> Vector:
    """Which of these kinds are left once each of the others has cancelled the first that equals it."""
    held = np.bincount(others, minlength=these.max(initial=0) + 1)[these]
    left: Vector = held == 0
    contested = np.flatnonzero(~left & (np.bincount(these)[these] > held))
    left[contested] = pd.Series(contested).groupby(these[contested]).cumcount().to_numpy() >= held[contested]
    return left


def _codes(a: pa.ChunkedArray, b: pa.ChunkedArray) -> Vector:
    a, b = _comparable(a, b)
    encoded = pa.chunked_array([*a.chunks, *b.chunks], a.type).dictionary_encode(null_encoding="encode")
    return np.concatenate([np.zeros(0, np.int64), *(chunk.indices for chunk in encoded.chunks)])


def _comparable(a: pa.ChunkedArray, b: pa.ChunkedArray) -> Pair:
    """Two flat columns of one type, whose cells are equal where the given ones are."""
    a, b = _plain(a), _plain(b)
    if pa.null() in (a.type, b.type):
        return pa.chunked_array([a.is_valid().combine_chunks()]), pa.chunked_array([b.is_valid().combine_chunks()])
    if a.type == b.type == pa.float64():
        return _bits(a), _bits(b)
    if pa.types.is_struct(a.type) and pa.types.is_struct(b.type):
        names = list(dict.fromkeys([*a.type.names, *b.type.names]))
        left, right = kinds(_members(a, names), _members(b, names), list(map(str, range(len(names) + 1))))
        return pa.chunked_array([left]), pa.chunked_array([right])
    if arrow.is_list(a.type) and arrow.is_list(b.type):
        items = pc.list_flatten(a)
        codes = _codes(items, pc.list_flatten(b))
        return _packed(a, codes[: len(items)]), _packed(b, codes[len(items) :])
    if a.type == b.type:
        return a, b
    if widened := widening.widen([a, b]):
        return _comparable(*widened)
    return formatting.shortest_text(a), formatting.shortest_text(b)


def _plain(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """One layout for each kind of value."""
    type_, is_a = column.type, pa.types
    if is_a.is_dictionary(type_):
        return _plain(column.cast(type_.value_type))
    if is_a.is_map(type_):
        return column.cast(pa.list_(pa.struct([type_.key_field, type_.item_field])))
    if is_a.is_floating(type_):
        return column.cast(pa.float64())
    if arrow.is_text(type_):
        return column.cast(TEXT)
    if arrow.is_bytes(type_) or is_a.is_fixed_size_binary(type_):
        return column.cast(pa.large_binary())
    if is_a.is_date(type_):
        return column.cast(pa.timestamp("s"))
    return column.cast(pa.timestamp(type_.unit, "UTC")) if is_a.is_timestamp(type_) and type_.tz else column


def _bits(floats: pa.ChunkedArray) -> pa.ChunkedArray:
    """With one pattern for every NaN, and one for 0.0 and -0.0."""
    values = pc.if_else(pc.is_nan(floats), np.nan, pc.add(floats, 0.0))
    return pa.chunked_array([chunk.view(pa.int64()) for chunk in values.chunks], pa.int64())


def _members(structs: pa.ChunkedArray, names: Sequence[str]) -> pa.Table:
    held = dict(zip(structs.type.names, structs.flatten(), strict=True))
    columns = [structs.is_valid(), *(held.get(name, pa.nulls(len(structs))) for name in names)]
    return pa.table(columns, names=list(map(str, range(len(columns)))))


def _packed(lists: pa.ChunkedArray, codes: Vector) -> pa.ChunkedArray:
    """Each list as the bytes of its items' codes."""
    ends = np.cumsum(pc.list_value_length(lists).fill_null(0).to_numpy(), dtype=np.int64) * codes.itemsize
    buffers = [None, pa.py_buffer(np.concatenate([[0], ends])), pa.py_buffer(codes)]
    packed = pa.chunked_array([pa.Array.from_buffers(pa.large_binary(), len(lists), buffers)])
    return pc.if_else(lists.is_valid(), packed, None)
