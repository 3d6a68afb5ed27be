"""Finds where one person's rows are stored, and says what erasing them would do."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.compute as pc

from mdh_assets.core.records import Part, Version
from mdh_assets.core.refs import Ref
from mdh_assets.hub.lineage import impact
from mdh_assets.parsing import numbers
from mdh_assets.publishing import erased
from mdh_assets.publishing.erased import Erasure
from mdh_assets.store.catalog import erasures as catalog_erasures
from mdh_assets.store.catalog import manifests, parts, versions
from mdh_assets.store.storage import Storage
from mdh_assets.tables import arrow, categories
from mdh_assets.tables.masks import matches, to_mask


@dataclass(frozen=True)
class Erased:
    """What an erasure did, or would do.

    Attributes:
        rows: For each stage, the most rows found in one version or partition.
        amended: The refs of the versions that lose rows.
        models: The consumers that read those rows.
        not_cleared: The stages that may still hold the person.
        similar: Other spellings of the value, which may be someone else's and so were left.
    """

    rows: dict[str, int] = field(default_factory=dict)
    amended: list[str] = field(default_factory=list)
    models: list[str] = field(default_factory=list)
    not_cleared: list[str] = field(default_factory=list)
    similar: list[str] = field(default_factory=list)


def find(storage: Storage, erasures: Sequence[Erasure], dataset: int) -> dict[int, int]:
    """Return how many rows to remove from each manifest that needs rewriting. Each part's column is read once."""
    counts: dict[Part, int] = {}
    found = {}
    for manifest_id, schema, columns, its_parts in _contents(storage, erasures[0], dataset):
        for part in set(its_parts) - counts.keys():
            counts[part] = int(erased.rows(erasures, storage.parts.read(schema, [part], "A version", columns)).sum())
        listed = {name: categories.of_field(schema.field(name)) for name in columns}
        rows = sum(counts[part] for part in its_parts)
        if rows or any(erased.rows(erasures, pa.table({n: known})).any() for n, known in listed.items() if known):
            found[manifest_id] = rows
    return found


def _contents(storage: Storage, erasure: Erasure, dataset: int) -> list[tuple[int, pa.Schema, list[str], list[Part]]]:
    """Return the id, schema, names for the column, and parts of each manifest that has the column, newest first."""
    with storage.catalog.reading() as db:
        schemas = manifests.schemas_of(db, dataset)
        return [
            (each.id, schemas[each.schema_id], columns, parts.of_manifests(db, [each.id]))
            for each in manifests.summaries(db, dataset)
            if (columns := erasure.columns_in(schemas[each.schema_id]))
        ]


def other_spellings(storage: Storage, erasure: Erasure, dataset: int) -> tuple[list[Erasure], list[str]]:
    """Return the stored spellings that surely mean the value, and those that may be someone else's.

    `17850,0` is surely 17850. `17.000` may be 17 or 17000, and `ab1` may or may not be AB1.
    """
    near, seen, value = set[str](), set[Part](), str(erasure.spelling)
    for _, schema, columns, its_parts in _contents(storage, erasure, dataset):
        unseen = list(set(its_parts) - seen)
        if unseen and (texts := [column for column in columns if arrow.is_text(schema.field(column).type)]):
            for cells in storage.parts.read(schema, unseen, "A version", texts).columns:
                near.update(_resembling(pc.utf8_trim_whitespace(cells), erasure))
            seen.update(unseen)
    meant = as_numbers(value) if erasure.is_number else set()
    near |= {number for number in meant - {value} if find(storage, [erasure.like(number)], dataset)}
    sure, doubtful = [], []
    for text in sorted(text for text in near if erasure.like(text).hash != erasure.hash):
        if len(meant) == 1 and as_numbers(text) == meant:
            sure.append(erasure.like(text))
        elif not erasure.is_number or as_numbers(text) & meant:
            doubtful.append(text)
    return sure, doubtful


def _resembling(cells: pa.ChunkedArray, erasure: Erasure) -> list[str]:
    value = str(erasure.spelling)
    if erasure.is_number:
        alike = matches(cells, "[-+0]*" + r"\D?".join(re.findall(r"\d", value)) + "([.,]0*)?")
    else:
        alike = to_mask(pc.equal(pc.utf8_lower(cells), value.lower()))
    return list(cells.filter(alike).unique().to_pylist())


def as_numbers(text: str) -> set[str]:
    """Return the numbers that a text can mean, with either decimal mark."""
    cell = pa.chunked_array([[text]], pa.large_string())
    found = (numbers.from_text(cell, pa.decimal128(38, 12), numbers.Marks(mark))[0].as_py() for mark in ".,")
    return {f"{number:f}".rstrip("0").rstrip(".") for number in found if number is not None}


def plan_of(storage: Storage, erasure: Erasure, datasets: dict[str, int], found: dict[str, dict[int, int]]) -> Erased:
    """Say what erasing would do, given the rows to remove from each manifest of each dataset."""
    plan, amended = Erased(), dict[int, Version]()
    with storage.catalog.reading() as db:
        unfinished = catalog_erasures.unfinished(db)
        for name, dataset in datasets.items():
            lacking = {
                id_ for id_, schema in manifests.schemas_of(db, dataset).items() if not erasure.columns_in(schema)
            }
            holders = catalog_erasures.holders(db, dataset)
            for manifest_id, schema_id, stage in holders:
                place = Ref(name, stage).path if stage else f"{name}, rejects"
                if manifest_id in found[name]:
                    plan.rows[place] = max(plan.rows.get(place, 0), found[name][manifest_id])
                elif schema_id in lacking and place not in plan.not_cleared:
                    plan.not_cleared.append(place)
            # A step may have made the value from another, which cannot be known.
            raw = f"{name}/raw"
            fewer = plan.rows.get(raw, 0) < plan.rows.get(f"{name}/cleaned", 0)
            if fewer and raw not in plan.not_cleared and any(holder.stage == "raw" for holder in holders):
                plan.not_cleared.append(raw)
            # Versions that an interrupted erasure has amended are no longer found by their rows.
            earlier = versions.amended_since(db, dataset, unfinished[name]) if name in unfinished else []
            amended |= {version.id: version for version in (*versions.holding(db, found[name]), *earlier)}
        plan.amended.extend(version.ref for _, version in sorted(amended.items()))
        plan.models.extend(impact.consumers_of(db, set(amended)))
    return plan
