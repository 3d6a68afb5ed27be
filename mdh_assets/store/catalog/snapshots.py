"""The whole catalog as one value, which `mdh copy` takes from one hub and puts into another."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from mdh_assets.core.records import (
    Part,
)
from mdh_assets.store.catalog import parts
from mdh_assets.store.catalog import tables as t
from mdh_assets.store.catalog.connection import Connection, insert_missing
from mdh_assets.tables import digest


@dataclass(frozen=True)
class Snapshot:
    """Every row of every table, apart from the facts about the hub itself and the parts that nothing uses."""

    rows: Mapping[sa.Table, list[dict[str, Any]]]

    @property
    def parts(self) -> list[Part]:
        return [Part(row["id"], row["path"], row["digest"], row["rows"], row["size"]) for row in self.rows[t.parts]]

    @property
    def version_count(self) -> int:
        return len(self.rows[t.versions])

    @property
    def has_erasures(self) -> bool:
        return bool(self.rows[t.erasures])

    @property
    def identity(self) -> str | None:
        """A hub is known by its first attempt, which its copies share. An empty hub has no identity."""
        first = min(self.rows[t.attempts], key=lambda row: row["id"], default=None)
        return None if first is None else digest.of_json([first["started_at"].isoformat(), first["host"], first["pid"]])


def take(db: Connection) -> Snapshot:
    def rows(table: sa.Table) -> list[dict[str, Any]]:
        query = sa.select(table).where(~parts.IS_UNUSED if table is t.parts else sa.true())
        return [dict(zip(table.c.keys(), row, strict=True)) for row in db.execute(query)]

    return Snapshot({table: rows(table) for table in t.metadata.sorted_tables if table not in (t.facts, t.journal)})


def put(db: Connection, snapshot: Snapshot) -> None:
    """Replace everything in this catalog with the snapshot."""
    for table in reversed(list(snapshot.rows)):
        db.execute(sa.delete(table))
    for table, rows in snapshot.rows.items():
        if rows:
            db.execute(sa.insert(table), rows)
        if rows and db.dialect.name == "postgresql" and table.autoincrement_column is not None:
            last = max(row["id"] for row in rows)
            db.execute(sa.select(sa.func.setval(sa.func.pg_get_serial_sequence(table.name, "id"), last)))
    _remember_state(db)


def is_empty(db: Connection) -> bool:
    return not _state(db)[0]


def copy_of(db: Connection) -> str | None:
    """Return the identity of the hub that this one is a copy of, if it is a copy."""
    return _fact(db, "copy_of")


def mark_as_copy(db: Connection, identity: str) -> None:
    insert_missing(db, t.facts, name="copy_of", value=identity)
    _remember_state(db)


def was_written_to(db: Connection) -> bool:
    """Return whether this copy has gained anything of its own since it was last updated."""
    return _fact(db, "state_when_copied") != digest.of_json(_state(db))


def _fact(db: Connection, name: str) -> str | None:
    value: str | None = db.scalar(sa.select(t.facts.c.value).filter_by(name=name))
    return value


def _state(db: Connection) -> list[Any]:
    """Return a value that changes whenever something is added that an update of the copy would overwrite."""
    counted = (t.attempts, t.consumers, t.retrains, t.erasures)
    tags = sorted(map(list, db.execute(sa.select(t.tags))))
    return [*(db.scalar(sa.select(sa.func.count()).select_from(table)) for table in counted), tags]


def _remember_state(db: Connection) -> None:
    db.execute(sa.delete(t.facts).filter_by(name="state_when_copied"))
    db.execute(sa.insert(t.facts).values(name="state_when_copied", value=digest.of_json(_state(db))))
