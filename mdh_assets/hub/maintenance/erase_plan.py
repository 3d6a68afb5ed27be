"""Finds where one person's rows are stored, and says what erasing them would do."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa

from mdh_assets.core.records import Part, Version
from mdh_assets.core.refs import Ref
from mdh_assets.hub.lineage import impact
from mdh_assets.parsing import numbers
from mdh_assets.publishing import erasures as erased
from mdh_assets.publishing.erasures import Erasure
from mdh_assets.store.catalog import history, manifests
from mdh_assets.store.catalog import tables as t
from mdh_assets.store.storage import Storage
from mdh_assets.tables import arrow, categories
from mdh_assets.tables.masks import matches, to_mask


@dataclass(frozen=True)
class Erased:
    """`rows` is the most found in one version or partition of each stage. `not_cleared` may still hold the person.

    `similar` are other spellings, which may be someone else's and so were left.
    """

    rows: dict[str, int] = field(default_factory=dict)
    amended: list[str] = field(default_factory=list)
    models: list[str] = field(default_factory=list)
    not_cleared: list[str] = field(default_factory=list)
    similar: list[str] = field(default_factory=list)


def schemas_of(db: sa.Connection, dataset: int) -> dict[str, pa.Schema]:
    ids = db.scalars(sa.select(t.slices.c.schema_id).filter_by(dataset_id=dataset).distinct()).all()
    return {schema_id: manifests.load_schema(db, schema_id) for schema_id in ids}


def find(storage: Storage, erasures: Sequence[Erasure], dataset: int) -> dict[int, int]:
    """The slices to rewrite, with their rows to remove. Only the one column is read, once a part."""
    counts: dict[Part, int] = {}
    found = {}
    for slice_id, schema, columns, its_parts in _contents(storage, erasures[0], dataset):
        for part in set(its_parts) - counts.keys():
            counts[part] = int(erased.rows(erasures, storage.parts.read(schema, [part], "A version", columns)).sum())
        listed = {name: categories.of_field(schema.field(name)) for name in columns}
        rows = sum(counts[part] for part in its_parts)
        if rows or any(erased.rows(erasures, pa.table({n: known})).any() for n, known in listed.items() if known):
            found[slice_id] = rows
    return found


def _contents(storage: Storage, erasure: Erasure, dataset: int) -> list[tuple[int, pa.Schema, list[str], list[Part]]]:
    """Each slice that has the column, newest first: its id, its schema, its names for the column, and its parts."""
    s = t.slices.c
    with storage.catalog.reading() as db:
        schemas = schemas_of(db, dataset)
        stored = sa.select(s.id, s.schema_id).filter_by(dataset_id=dataset, has_rows=True).order_by(s.id.desc())
        return [
            (row.id, schemas[row.schema_id], columns, history.parts(db, [row.id]))
            for row in db.execute(stored).all()
            if (columns := erasure.columns_in(schemas[row.schema_id]))
        ]


def other_spellings(storage: Storage, erasure: Erasure, dataset: int) -> tuple[list[Erasure], list[str]]:
    """Those that surely mean the value, as `17850,0` does 17850, and those that may be someone else's.

    `17.000` may be 17 or 17000, and `ab1` may or may not be AB1.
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
    """What it is with either decimal mark."""
    cell = pa.chunked_array([[text]], pa.large_string())
    found = (numbers.from_text(cell, pa.decimal128(38, 12), numbers.Marks(mark))[0].as_py() for mark in ".,")
    return {f"{number:f}".rstrip("0").rstrip(".") for number in found if number is not None}


def plan_of(storage: Storage, erasure: Erasure, datasets: dict[str, int], found: dict[str, dict[int, int]]) -> Erased:
    plan, amended, v = Erased(), dict[int, Version](), t.versions.c
    with storage.catalog.reading() as db:
        for name, dataset in datasets.items():
            lacking = {id_ for id_, schema in schemas_of(db, dataset).items() if not erasure.columns_in(schema)}
            for place, row in (places := _places(db, name, dataset)):
                if row.id in found[name]:
                    plan.rows[place] = max(plan.rows.get(place, 0), found[name][row.id])
                elif row.schema_id in lacking and place not in plan.not_cleared:
                    plan.not_cleared.append(place)
            # A step may have made the value from another, which cannot be known.
            raw = f"{name}/raw"
            fewer = plan.rows.get(raw, 0) < plan.rows.get(f"{name}/cleaned", 0)
            if fewer and raw not in plan.not_cleared and raw in dict(places):
                plan.not_cleared.append(raw)
            # Versions that an interrupted erasure has amended are no longer found by their rows.
            earlier = history.find(db, v.dataset_id == dataset, v.amended_at >= _unfinished_since(dataset))
            amended |= {version.id: version for version in (*history.holding(db, found[name]), *earlier)}
        plan.amended.extend(version.ref for _, version in sorted(amended.items()))
        plan.models.extend(impact.consumers_of(db, set(amended)))
    return plan


def _places(db: sa.Connection, name: str, dataset: int) -> list[tuple[str, sa.Row[Any]]]:
    """Each slice that holds rows, with the stage that it is in."""
    s = t.slices.c
    filled = sa.select(s.id, s.schema_id).where(s.dataset_id == dataset, s.has_rows, s.rows > 0)
    in_stages = db.execute(filled.add_columns(t.members.c.stage).join(t.members).order_by(s.id)).all()
    rejects = db.execute(filled.join(t.attachments).where(t.attachments.c.kind != "trace"))
    return [*((Ref(name, row.stage).path, row) for row in in_stages), *((f"{name}, rejects", row) for row in rejects)]


def _unfinished_since(dataset: int) -> sa.ScalarSelect[datetime]:
    e = t.erasures.c
    return sa.select(sa.func.min(e.asked_at)).where(e.dataset_id == dataset, e.done_at.is_(None)).scalar_subquery()
