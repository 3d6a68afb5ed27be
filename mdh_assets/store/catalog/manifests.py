"""The catalog's record of stored tables: their schemas, their parts, and the order of those."""

from __future__ import annotations

import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import pyarrow as pa
import sqlalchemy as sa

from mdh_assets.core.errors import Unavailable
from mdh_assets.core.records import Part
from mdh_assets.store.catalog import history
from mdh_assets.store.catalog import tables as t
from mdh_assets.store.catalog.connection import insert_missing
from mdh_assets.tables import digest


@dataclass(frozen=True)
class Manifest:
    """A table whose parts are on disk. It belongs to no version until it is committed."""

    schema: pa.Schema
    digest: str
    rows: int
    parts: tuple[Part, ...]
    profile: Any = None
    has_rows: bool = True


def claim_parts(db: sa.Connection, dataset: int, digests: Sequence[str]) -> dict[str, Part]:
    """The written parts that hold any of this content, marked as in use so that clean-up leaves them."""
    p = t.parts.c
    history.lock(db, dataset)
    claim = (
        sa.update(t.parts)
        .where(p.dataset_id == dataset, history.among(p.digest, digests), p.size.is_not(None))
        .values(claimed_at=datetime.now(UTC))
        .returning(p.id, p.path, p.digest, p.rows, p.size)
    )
    return {row[2]: Part(*row) for row in sorted(map(tuple, db.execute(claim)))}


def register_parts(db: sa.Connection, dataset: int, folder: str, rows: Mapping[str, int]) -> list[Part]:
    """Rows for parts that are about to be written, one for each digest in `rows`."""
    p, now = t.parts.c, datetime.now(UTC)
    new = [
        {"dataset_id": dataset, "digest": content, "path": f"{folder}/{uuid.uuid4().hex}.parquet"}
        | {"rows": count, "claimed_at": now}
        for content, count in rows.items()
    ]
    register = sa.insert(t.parts).returning(p.id, p.path, p.digest, p.rows, p.size)
    return [Part(*row) for row in db.execute(register, new)] if new else []


def confirm_parts(db: sa.Connection, dataset: int, written: Sequence[Part], replacing: Mapping[str, Part]) -> None:
    """Records the sizes of synced parts. Versions that used a lost part get its new copy."""
    history.lock(db, dataset)
    confirm = sa.update(t.parts).where(t.parts.c.id == sa.bindparam("part"))
    db.execute(confirm, [{"part": part.id, "size": part.size} for part in written])
    for part in written:
        if lost := replacing.get(part.digest):
            db.execute(sa.update(t.slice_parts).filter_by(part_id=lost.id).values(part_id=part.id))


def save_schema(db: sa.Connection, schema: pa.Schema) -> str:
    schema_id = digest.of_schema(schema)
    insert_missing(db, t.schemas, id=schema_id, columns=digest.logical(schema), arrow=schema.serialize().to_pybytes())
    return schema_id


def load_schema(db: sa.Connection, schema_id: str) -> pa.Schema:
    saved = db.execute(sa.select(t.schemas.c.arrow).filter_by(id=schema_id)).scalar_one()
    return pa.ipc.read_schema(pa.py_buffer(saved))


def save(db: sa.Connection, dataset: int, content: Manifest, prefer: int | None = None) -> tuple[int, str]:
    """The ids of the slice and of its schema. The same content is recorded once, unless an erasure made it so."""
    history.lock(db, dataset)
    schema_id = save_schema(db, content.schema)
    identity = {"dataset_id": dataset, "digest": content.digest, "schema_id": schema_id, "has_rows": content.has_rows}
    if same := list(db.scalars(sa.select(t.slices.c.id).filter_by(**identity))):
        slice_id = prefer if prefer in same else same[0]
    else:
        new = sa.insert(t.slices).values(**identity, rows=content.rows)
        slice_id = db.execute(new.returning(t.slices.c.id)).scalar_one()
        set_parts(db, slice_id, content.parts)
    assert slice_id is not None
    if content.profile is not None:
        insert_missing(db, t.profiles, slice_id=slice_id, profile=content.profile)
    return slice_id, schema_id


def set_parts(db: sa.Connection, slice_id: int, parts: Sequence[Part]) -> None:
    ids, p = {part.id for part in parts}, t.parts.c
    if db.scalar(sa.select(sa.func.count()).where(history.among(p.id, ids), p.size.is_not(None))) != len(ids):
        raise Unavailable("A part was cleaned up before it could be committed, so no version was made. Run again.")
    db.execute(sa.delete(t.slice_parts).filter_by(slice_id=slice_id))
    if order := [{"slice_id": slice_id, "position": at, "part_id": part.id} for at, part in enumerate(parts)]:
        db.execute(sa.insert(t.slice_parts), order)


def profiles(db: sa.Connection, slice_ids: Sequence[int]) -> dict[int, Any]:
    found = db.execute(sa.select(t.profiles).where(history.among(t.profiles.c.slice_id, slice_ids)))
    return {row.slice_id: row.profile for row in found}


def load(db: sa.Connection, slice_id: int) -> Manifest:
    row = db.execute(sa.select(t.slices).filter_by(id=slice_id)).one()
    return Manifest(load_schema(db, row.schema_id), row.digest, row.rows, tuple(history.parts(db, [slice_id])))
