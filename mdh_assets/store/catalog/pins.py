"""Tags and consumers, which pin a version so that clean-up keeps it."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import UTC, datetime

import sqlalchemy as sa

from mdh_assets.core.errors import NotFound
from mdh_assets.core.records import Version
from mdh_assets.store.catalog import datasets, journal
from mdh_assets.store.catalog import tables as t
from mdh_assets.store.catalog.connection import Connection, insert_missing


def set_tag(db: Connection, version: Version, tag: str) -> None:
    _lock_unless_expired(db, version)
    which = {"dataset_id": version.dataset_id, "stage": version.stage, "tag": tag}
    db.execute(sa.delete(t.tags).filter_by(**which))
    db.execute(sa.insert(t.tags).values(**which, version_id=version.id))
    journal.record_tags(db, version.dataset_id)


def add_consumer(db: Connection, version: Version, name: str, columns: Sequence[str] = ()) -> None:
    """Record that a model read a version. The columns that it names are added to those of its earlier reads."""
    _lock_unless_expired(db, version)
    which = {"name": name, "version_id": version.id}
    insert_missing(db, t.consumers, **which, first_used_at=datetime.now(UTC))
    if columns:
        earlier = db.scalar(sa.select(t.consumers.c["columns"]).filter_by(**which)) or ()
        db.execute(sa.update(t.consumers).filter_by(**which).values(columns=list(dict.fromkeys([*earlier, *columns]))))
    journal.record_consumer(db, name)


def _lock_unless_expired(db: Connection, version: Version) -> None:
    """Clean-up takes the same lock, so a version that has not expired by now will be kept."""
    datasets.lock(db, version.dataset_id)
    if db.scalar(sa.select(t.versions.c.expired_at).filter_by(id=version.id)):
        raise NotFound(
            f"{version.ref} has expired, so its rows are gone and cannot be kept. "
            f"`mdh log {version.name}` shows which versions still have theirs."
        )
