"""Removes one person's rows from all history. Each step is its own transaction, and safe to repeat."""

from __future__ import annotations

import logging
import secrets
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

import pyarrow as pa
import sqlalchemy as sa

from mdh_assets.core.errors import NotFound, UsageError, suggest
from mdh_assets.core.refs import check_name
from mdh_assets.hub import reading
from mdh_assets.hub.lineage import impact
from mdh_assets.hub.maintenance import gc
from mdh_assets.hub.maintenance.erase_plan import Erased, as_numbers, find, other_spellings, plan_of, schemas_of
from mdh_assets.profiling import profile
from mdh_assets.publishing import erasures as erased
from mdh_assets.publishing.baseline import AnalyzedTable
from mdh_assets.publishing.erasures import Erasure
from mdh_assets.store.catalog import commit, history, manifests
from mdh_assets.store.catalog import tables as t
from mdh_assets.store.catalog.connection import insert_missing
from mdh_assets.store.catalog.history import among
from mdh_assets.store.parts import files as parts
from mdh_assets.store.storage import Storage
from mdh_assets.tables import arrow

log = logging.getLogger(__name__)


def erase(storage: Storage, name: str, column: str, value: Any, apply: bool) -> Erased:
    if value is None or not str(value).strip():
        raise UsageError("Give the value that identifies the person. An empty one would match everyone without it.")
    names = [check_name(name), *impact.downstream(storage, name)]
    with storage.catalog.reading() as db:
        known = set(history.names(db))
        datasets = {other: history.dataset_id(db, other) for other in names if other == name or other in known}
        schemas = list(schemas_of(db, datasets[name]).values())
        salt = db.scalar(sa.select(sa.func.min(t.erasures.c.salt))) or secrets.token_hex(16)
    erasure = _describe(name, column, value, schemas, salt)
    same, similar = other_spellings(storage, erasure, datasets[name])
    erasures = [erasure, *same]
    if apply:
        # First of all, so that no run brings the rows back while they are being removed.
        storage.catalog.write(lambda db: _register(db, sorted(datasets.values()), erasures))

    found = {other: find(storage, erasures, dataset) for other, dataset in datasets.items()}
    plan = replace(plan_of(storage, erasure, datasets, found), similar=similar)
    if apply:
        for other, dataset in datasets.items():
            for number, slice_id in enumerate(found[other], 1):
                log.info("%s: rewriting %s of %s", other, number, len(found[other]))
                _rewrite(storage, erasures, other, dataset, slice_id)
            _scrub(storage, erasure, dataset)
        storage.catalog.compact([t.slices, t.profiles, t.schemas, t.attempts, t.checks])
        with storage.catalog.writing() as db:
            for dataset in datasets.values():
                # With the spellings of an interrupted try, which are no longer found.
                asked = [row.asked_at for row in _registered(db, dataset, erasure)]
                own = sa.update(t.erasures).filter_by(dataset_id=dataset).where(t.erasures.c.asked_at.in_(asked))
                db.execute(own.values(done_at=datetime.now(UTC)))
    return plan


def _describe(name: str, column: str, value: Any, schemas: Sequence[pa.Schema], salt: str) -> Erasure:
    probe = Erasure(column, False, "", "")
    types = [schema.field(found).type for schema in schemas for found in probe.columns_in(schema)]
    if not types:
        hint = suggest(column, {found for schema in schemas for found in schema.names})
        raise NotFound(f"No version of {name} has a plain column {column!r}.{hint}")
    is_number = any(map(arrow.is_number, types))
    if is_number and len(meant := as_numbers(str(value))) == 1:
        value = meant.pop()
    return Erasure.of(column, value, is_number, salt)


def _registered(db: sa.Connection, dataset: int, erasure: Erasure) -> list[sa.Row[Any]]:
    which = {"dataset_id": dataset, "column_name": erasure.column_name}
    return [
        row
        for row in db.execute(sa.select(t.erasures).filter_by(**which))
        if Erasure.of(row.column_name, erasure.spelling, row.is_number, row.salt).hash == row.hash
    ]


def _register(db: sa.Connection, datasets: Sequence[int], erasures: Sequence[Erasure]) -> None:
    for dataset in datasets:
        history.lock(db, dataset)
        # Even when resuming: the purge takes the parts of any run that is under way.
        last = db.scalar(sa.select(sa.func.max(t.attempts.c.id)).filter_by(dataset_id=dataset)) or 0
        asked = next((row.asked_at for row in _registered(db, dataset, erasures[0])), datetime.now(UTC))
        for erasure in erasures:
            if resumed := [row.id for row in _registered(db, dataset, erasure)]:
                db.execute(sa.update(t.erasures).where(among(t.erasures.c.id, resumed)).values(after_attempt=last))
            else:
                row = {name: getattr(erasure, name) for name in ("column_name", "is_number", "salt", "hash")}
                db.execute(sa.insert(t.erasures).values(**row, after_attempt=last, dataset_id=dataset, asked_at=asked))


def _rewrite(storage: Storage, erasures: Sequence[Erasure], name: str, dataset: int, slice_id: int) -> None:
    """Cut afresh, so that the digest is the one that a run without those rows gives."""
    with storage.catalog.reading() as db:
        old = db.execute(sa.select(t.slices).filter_by(id=slice_id)).one()
        is_profiled = bool(manifests.profiles(db, [slice_id]))
    table = reading.of_slice(storage, slice_id, name)
    kept = erased.without(erasures, table, erased.rows(erasures, table))
    if not is_profiled:
        new = storage.parts.write(dataset, name, parts.chunk(kept, in_one_part=True))
    else:
        rows = AnalyzedTable(kept)
        new = rows.profiled(storage.parts.write(dataset, name, rows.measured))
    with storage.catalog.writing() as db:
        history.lock(db, dataset)
        manifests.set_parts(db, slice_id, new.parts)
        _amend(db, slice_id, new.schema, new.profile, digest=new.digest, rows=new.rows, has_rows=True)
        for barred in (
            db.execute(sa.select(t.rolled_back).filter_by(dataset_id=dataset, digest=old.digest)).mappings().all()
        ):
            insert_missing(db, t.rolled_back, **{**barred, "digest": new.digest})


def _amend(db: sa.Connection, slice_id: int, schema: pa.Schema, profiled: Any, **values: Any) -> None:
    db.execute(sa.update(t.profiles).filter_by(slice_id=slice_id).values(profile=profiled))
    db.execute(sa.update(t.slices).filter_by(id=slice_id).values(schema_id=manifests.save_schema(db, schema), **values))
    for version in history.holding(db, [slice_id]):
        merged, content = commit.totals(db, history.members(db, version))
        amendment = {"schema_id": manifests.save_schema(db, merged), "amended_at": datetime.now(UTC)}
        db.execute(sa.update(t.versions).filter_by(id=version.id).values(**content, **amendment))


def _scrub(storage: Storage, erasure: Erasure, dataset: int) -> None:
    """Removes what may quote the rows: statistics that cannot be taken again, error texts, and unused parts."""
    with storage.catalog.writing() as db:
        history.lock(db, dataset)
        schemas = schemas_of(db, dataset)
        for row in db.execute(sa.select(t.slices).filter_by(dataset_id=dataset, has_rows=False)).all():
            if erasure.columns_in(schema := schemas[row.schema_id]):
                bare = pa.schema([field.remove_metadata() for field in schema])
                blank = profile.of(bare.empty_table()).to_json()
                if manifests.profiles(db, [row.id]).get(row.id) != blank:
                    _amend(db, row.id, bare, blank)
        own = sa.select(t.attempts.c.id).filter_by(dataset_id=dataset)
        db.execute(sa.update(t.attempts).filter_by(dataset_id=dataset).values(private=None))
        db.execute(sa.update(t.checks).where(t.checks.c.attempt_id.in_(own)).values(private=""))
        used = sa.union(sa.select(t.slices.c.schema_id), sa.select(t.versions.c.schema_id))
        db.execute(sa.delete(t.schemas).where(t.schemas.c.id.not_in(used)))
        unused = db.execute(sa.select(t.parts).filter_by(dataset_id=dataset).where(gc.UNUSED)).all()
        gc.condemn(db, [part.id for part in unused])
    gc.destroy(storage, unused)
