"""Checks every stored part against the catalog, and names the versions that any damage touches."""

from __future__ import annotations

import logging
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import pyarrow as pa
import sqlalchemy as sa

from mdh_assets.core.errors import Damaged
from mdh_assets.core.records import Part
from mdh_assets.store.catalog import history, manifests
from mdh_assets.store.catalog import tables as t
from mdh_assets.store.storage import Storage
from mdh_assets.tables import digest

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Damage:
    place: str
    fault: str
    versions: list[str]


@dataclass(frozen=True)
class VerifyReport:
    parts: int
    damage: list[Damage]
    unfinished_erasures: list[str]


def verify(storage: Storage) -> VerifyReport:
    stored: dict[Part, pa.Schema] = {}
    damage = []
    with storage.catalog.reading() as db:
        rows = db.execute(sa.select(*t.slices.c["id", "digest", "schema_id", "rows"]).filter_by(has_rows=True)).all()
        schemas = {schema_id: manifests.load_schema(db, schema_id) for schema_id in {row.schema_id for row in rows}}
        for row in rows:
            parts, schema = history.parts(db, [row.id]), schemas[row.schema_id]
            stored |= dict.fromkeys(parts, schema)
            if digest.of_manifest(schema, [part.digest for part in parts]) != row.digest:
                versions = [version.ref for version in history.holding(db, [row.id])]
                damage.append(Damage(storage.catalog.place, "a list of parts does not give its digest", versions))
        unfinished = sa.select(t.datasets.c.name).join(t.erasures).where(t.erasures.c.done_at.is_(None))
        erasures = sorted(set(db.scalars(unfinished)))

    def fault(number: int, part: Part) -> str | None:
        log.info("verifying part %s of %s", f"{number:,}", f"{len(stored):,}")
        if storage.parts.lost([part]):
            return "it is missing, or has changed size"
        try:
            table = storage.parts.read(stored[part], [part], "it")
        except Damaged:
            return "it is not readable Parquet, or fails its checksums"
        return None if digest.of_table(table) == part.digest else "its values are not those that were stored"

    with ThreadPoolExecutor(pa.cpu_count()) as threads:
        faults = dict(zip(stored, threads.map(fault, range(1, len(stored) + 1), stored), strict=True))
    with storage.catalog.reading() as db:
        for part, found in faults.items():
            # A part that clean-up has taken meanwhile is in no slice now, and is not missed.
            if found and (ids := list(db.scalars(sa.select(t.slice_parts.c.slice_id).filter_by(part_id=part.id)))):
                damage.append(Damage(storage.parts.location(part), found, [v.ref for v in history.holding(db, ids)]))
    return VerifyReport(len(stored), damage, erasures)
