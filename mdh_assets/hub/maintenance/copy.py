"""A consistent copy of a hub: its parts first, then one snapshot of its catalog in one transaction."""

from __future__ import annotations

import logging
import re
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from mdh_assets.core.errors import Damaged, Unavailable, UsageError
from mdh_assets.core.records import Part
from mdh_assets.hub.maintenance.gc import UNUSED
from mdh_assets.store.catalog import tables as t
from mdh_assets.store.catalog.connection import insert_missing
from mdh_assets.store.storage import Storage
from mdh_assets.tables import digest

log = logging.getLogger(__name__)

Snapshot = dict[sa.Table, list[dict[str, Any]]]
_PART = re.compile(r"[^/]+/[0-9a-f]{32}\.parquet")
_TRIES = 3


@dataclass(frozen=True)
class Copied:
    versions: int
    parts: int


def copy(source: Storage, destination: Storage) -> Copied:
    if source.catalog.url == destination.catalog.url:
        raise UsageError("The destination is this hub itself. Name another folder or catalog.")
    shares_parts = source.parts.place == destination.parts.place
    snapshot = _snapshot(source)
    _claim(destination, _identity(snapshot, source), shares_parts)
    copied = 0
    for tries_left in reversed(range(_TRIES)):
        parts = [Part(row["id"], row["path"], row["digest"], row["rows"], row["size"]) for row in snapshot[t.parts]]
        missing = destination.parts.lost(parts)
        log.info("copying %s parts", f"{len(missing):,}")
        try:
            source.parts.check(missing, "This hub")
            destination.parts.copy_from(source.parts, missing)
        except (Damaged, Unavailable):
            # Clean-up may have taken a part since the snapshot.
            if not tries_left:
                raise
            snapshot = _snapshot(source)
        else:
            copied += len(missing)
            break
    with destination.catalog.writing() as db:
        _refuse_if_changed(db, destination)
        _replace(db, snapshot)
    if not shares_parts:
        # What was expired or erased since an earlier copy must not live on in this one.
        kept = {part.path for part in parts}
        destination.parts.delete(
            path for path in destination.parts.paths() if _PART.fullmatch(path) and path not in kept
        )
    if snapshot[t.erasures]:
        destination.catalog.compact(t.metadata.sorted_tables)
    return Copied(len(snapshot[t.versions]), copied)


def _snapshot(source: Storage) -> Snapshot:
    with source.catalog.reading() as db:
        tables = [table for table in t.metadata.sorted_tables if table is not t.facts]
        return {
            table: [
                dict(row)
                for row in db.execute(sa.select(table).where(~UNUSED if table is t.parts else sa.true())).mappings()
            ]
            for table in tables
        }


def _identity(snapshot: Snapshot, source: Storage) -> str:
    """A hub is known by its first attempt, which its copies share."""
    if not snapshot[t.attempts]:
        raise UsageError(f"The hub at {source.catalog.place} is empty, so there is nothing to copy.")
    first = min(snapshot[t.attempts], key=lambda row: row["id"])
    return digest.of_json([first["started_at"].isoformat(), first["host"], first["pid"]])


def _claim(destination: Storage, identity: str, shares_parts: bool) -> None:
    with destination.catalog.writing() as db:
        copy_of = db.scalar(sa.select(t.facts.c.value).filter_by(name="copy_of"))
        if (
            copy_of is None
            and not _state(db)[0]
            and (shares_parts or not any(map(_PART.fullmatch, destination.parts.paths())))
        ):
            insert_missing(db, t.facts, name="copy_of", value=identity)
            _mark(db)
        elif copy_of != identity:
            raise UsageError(f"{destination.catalog.place}, or its store, holds another hub. Copy to an empty place.")
        _refuse_if_changed(db, destination)


def _state(db: sa.Connection) -> list[Any]:
    """Changes whenever anything that a copy would overwrite is added."""
    counted = (t.attempts, t.consumers, t.retrains, t.erasures)
    tags = sorted(map(list, db.execute(sa.select(t.tags))))
    return [*(db.scalar(sa.select(sa.func.count()).select_from(table)) for table in counted), tags]


def _mark(db: sa.Connection) -> None:
    db.execute(sa.delete(t.facts).filter_by(name="state_when_copied"))
    db.execute(sa.insert(t.facts).values(name="state_when_copied", value=digest.of_json(_state(db))))


def _refuse_if_changed(db: sa.Connection, destination: Storage) -> None:
    if db.scalar(sa.select(t.facts.c.value).filter_by(name="state_when_copied")) != digest.of_json(_state(db)):
        raise UsageError(
            f"The copy at {destination.catalog.place} has been written to, and updating it would lose that. "
            "Copy to an empty place."
        )


def _replace(db: sa.Connection, snapshot: Snapshot) -> None:
    for table in reversed(snapshot):
        db.execute(sa.delete(table))
    for table, rows in snapshot.items():
        if rows:
            db.execute(sa.insert(table), rows)
        if rows and db.dialect.name == "postgresql" and table.autoincrement_column is not None:
            last = max(row["id"] for row in rows)
            db.execute(sa.select(sa.func.setval(sa.func.pg_get_serial_sequence(table.name, "id"), last)))
    _mark(db)
