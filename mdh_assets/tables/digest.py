"""Digests, which identify content: SHA-256 over the logical schema and the values in row order.

The same rows have the same digest however they are laid out in memory. Digests are stored, so every byte that is hashed
here is part of the stored format and must not change.
"""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mdh_assets.tables import arrow, categories


def of_json(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, separators=(",", ":")).encode()).hexdigest()


def logical(schema: pa.Schema) -> list[list[str]]:
    """Return the name and the logical type of each column."""
    return [[field.name, arrow.type_name(field.type)] for field in schema]


def of_schema(schema: pa.Schema) -> str:
    """Return the id of a schema: `of_logical_schema`, and a third hash if a type has a fixed width or the like."""
    strict = {field.name: str(field.type) for field in schema if field.type != arrow.relaxed(field.type)}
    return of_logical_schema(schema) + (f"-{of_json(strict)[:16]}" if strict else "")


def of_logical_schema(schema: pa.Schema) -> str:
    """Return two hashes joined by a dash, which are the same however the values are laid out in memory.

    The first covers only names and types, and is the schema's fingerprint. The second also covers the notes and the
    categories, which decide the dtypes that a reader gets. A digest of content ignores those.
    """
    notes_and_categories = [
        [arrow.notes(field), None if (known := categories.of_field(field)) is None else of_table(pa.table({"": known}))]
        for field in schema
    ]
    fingerprint = of_json(logical(schema))[:16]
    return f"{fingerprint}-{of_json([logical(schema), notes_and_categories, arrow.notes(schema)])[:32]}"


def of_table(table: pa.Table) -> str:
    sha = hashlib.sha256(of_json([logical(table.schema), table.num_rows]).encode())
    for column in table.columns:
        _hash_column(sha, column)
    return sha.hexdigest()


def of_manifest(schema: pa.Schema, part_digests: Iterable[str]) -> str:
    """Return the digest of a table from the digests of its parts, in order."""
    return of_json(["parts", logical(schema), list(part_digests)])


def of_partitions(manifest_digests: dict[str, str]) -> str:
    """Return the digest of a partitioned dataset from the digest of each partition, by key."""
    return of_json(["partitions", sorted(manifest_digests.items())])


def _hash_column(sha: Any, column: pa.ChunkedArray) -> None:
    """Add a column to the hash: first where its nulls are, and then its other values."""
    kinds, type_ = pa.types, column.type
    sha.update(column.null_count.to_bytes(8, "little"))
    if column.null_count == len(column):
        return
    if column.null_count:
        sha.update(np.packbits(column.is_valid().to_numpy()))
        column = column.drop_null()
    if kinds.is_fixed_size_binary(type_):
        column = column.cast(type_ := pa.large_binary())
    if kinds.is_map(type_):
        column = column.cast(type_ := pa.list_(pa.struct([type_.key_field, type_.item_field])))

    if arrow.is_text(type_) or arrow.is_bytes(type_):
        pieces = [arrow.offsets_and_data(chunk) for chunk in column.chunks]
        for offsets, _ in pieces:
            sha.update(np.diff(offsets).astype("<u4"))
        for _, data in pieces:
            sha.update(data)
    elif arrow.is_list(type_):
        sha.update(pc.list_value_length(column).to_numpy().astype("<u4"))
        _hash_column(sha, pc.list_flatten(column))
    elif kinds.is_struct(type_):
        for child in column.flatten():
            _hash_column(sha, child)
    elif kinds.is_boolean(type_):
        sha.update(np.packbits(column.to_numpy()))
    elif kinds.is_floating(type_):
        values = column.to_numpy()
        # Processors disagree on the sign and payload of NaN, so every NaN is hashed as the same one.
        nan = np.isnan(values)
        sha.update(np.where(nan, values.dtype.type("nan"), values) if nan.any() else values)
    else:
        for chunk in column.chunks:
            sha.update(fixed_width_bytes(chunk))


def fixed_width_bytes(chunk: pa.Array) -> np.ndarray[Any, Any]:
    """Return the bytes of an array whose values all have one width, without copying them."""
    width = chunk.type.byte_width
    return np.frombuffer(chunk.buffers()[1] or b"", np.uint8)[
        chunk.offset * width : (chunk.offset + len(chunk)) * width
    ]
