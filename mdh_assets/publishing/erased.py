"""Recognises the rows of people who were erased, and keeps them out of later runs."""

from __future__ import annotations

import dataclasses
import hashlib
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mdh_assets.core.errors import NotFound
from mdh_assets.core.names import fold
from mdh_assets.core.records import StepCount
from mdh_assets.sources.base import Extract
from mdh_assets.steps.row_tracker import RowTracker
from mdh_assets.store.catalog import datasets
from mdh_assets.store.catalog import erasures as catalog_erasures
from mdh_assets.store.storage import Storage
from mdh_assets.tables import arrow, categories, formatting, row_numbers
from mdh_assets.tables.masks import Mask, to_mask


@dataclass(frozen=True)
class Erasure:
    """One erased value of one column.

    The catalog has only the value's `hash`. While an erasure is being carried out it also knows the `spelling`.
    """

    column_name: str
    is_number: bool
    salt: str
    hash: str
    after_attempt: int = 0
    spelling: str | None = dataclasses.field(default=None, repr=False)

    @classmethod
    def of(cls, column: str, value: Any, is_number: bool, salt: str) -> Erasure:
        normalized = _normalized(pa.array([str(value)]), is_number)
        return cls(column, is_number, salt, _hashes(normalized, salt)[0].hex(), spelling=normalized[0].as_py())

    def like(self, value: str) -> Erasure:
        return self.of(self.column_name, value, self.is_number, self.salt)

    def columns_in(self, schema: pa.Schema) -> list[str]:
        named = (field for field in schema if fold(field.name) == fold(self.column_name))
        return [field.name for field in named if not pa.types.is_nested(field.type)]


def _normalized(values: pa.Array, is_number: bool) -> pa.ChunkedArray:
    """Return values in a form that every stage shares, since raw may have ` 17850.0` where cleaned has 17850."""
    text = pc.utf8_trim_whitespace(formatting.column_as_text(pa.chunked_array([values]), formatting.KEY))
    text = pc.if_else(pc.match_substring(text, "@"), pc.utf8_lower(text), text)
    # Exactly three zeros are kept, since 17.000 may be someone else's 17000.
    return pc.replace_substring_regex(text, r"^\+?(-?)0*(\d+)(\.(0?0?|0{4,}))?$", r"\1\2") if is_number else text


def _hashes(normalized: pa.ChunkedArray, salt: str) -> list[bytes]:
    prefix, sha256 = salt.encode(), hashlib.sha256
    return [sha256(prefix + cell).digest() for cell in normalized.cast(pa.large_binary()).to_pylist()]


def rows(erasures: Sequence[Erasure], table: pa.Table) -> Mask:
    """Return which rows hold an erased value. Erasures share a salt, so a column is hashed once for all of them."""
    alike = defaultdict(list)
    for erasure in erasures:
        for name in erasure.columns_in(table.schema):
            alike[name, erasure.is_number, erasure.salt].append(erasure)
    found = np.zeros(table.num_rows, bool)
    for (name, is_number, salt), group in alike.items():
        distinct = table[name].unique().drop_null()
        normalized = _normalized(distinct, is_number)
        if all(spellings := [erasure.spelling for erasure in group]):
            theirs = to_mask(pc.is_in(normalized, pa.array(spellings, normalized.type)))
        else:
            hashes = {bytes.fromhex(erasure.hash) for erasure in group}
            theirs = np.array([each in hashes for each in _hashes(normalized, salt)], bool)
        if theirs.any():
            found |= to_mask(pc.is_in(table[name], value_set=distinct.filter(theirs)))
    return found


def without(erasures: Sequence[Erasure], table: pa.Table, gone: Mask) -> pa.Table:
    """Return the other rows, with no category that is an erased value or that only the erased rows had."""
    kept = categories.drop_rows(table, gone)
    fields = [
        field
        if (known := categories.of_field(field)) is None
        else categories.prune(field, known.filter(rows(erasures, pa.table({field.name: known}))), kept[field.name])
        for field in kept.schema
    ]
    return arrow.with_fields(kept, fields, table.schema)


def of_dataset(storage: Storage, name: str) -> list[Erasure]:
    with suppress(NotFound), storage.catalog.reading() as db:
        stored = catalog_erasures.of_dataset(db, datasets.id_of(db, name))
        return [Erasure(row.column_name, row.is_number, row.salt, row.hash, row.after_attempt) for row in stored]
    return []


def remove_from_source(erasures: Sequence[Erasure], extract: Extract) -> Extract:
    """Return what a source gave without the erased rows, which count as skipped."""
    if not erasures:
        return extract
    gone = rows(erasures, extract.table)
    origins, start = [], extract.table.num_rows - sum(origin.rows for origin in extract.origins)
    for origin in extract.origins:
        own, start = gone[start : start + origin.rows], start + origin.rows
        if count := int(own.sum()):
            numbers = row_numbers.encode(row_numbers.decode(origin.numbering)[~own]) if origin.numbering else ()
            origin = replace(
                origin, rows=origin.rows - count, numbering=numbers, skipped={**origin.skipped, "erased": count}
            )
        origins.append(origin)
    return replace(extract, table=without(erasures, extract.table, gone), origins=origins)


def remove_after_steps(erasures: Sequence[Erasure], tracker: RowTracker) -> RowTracker:
    """Drop the erased rows that can be recognised only after the steps, which made or renamed their column."""
    if not (gone := rows(erasures, tracker.table)).any():
        return tracker
    counts = replace(tracker.counts, steps=(*tracker.counts.steps, StepCount("erased", len(gone), int(gone.sum()), 0)))
    return replace(tracker, table=without(erasures, tracker.table, gone), trace=tracker.trace[~gone], counts=counts)
