"""Each decision whether to retrain a model, and how its training ended."""

from __future__ import annotations

import uuid
from collections.abc import Collection
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sa

from mdh_assets.core.records import (
    Version,
)
from mdh_assets.store.catalog import liveness, pins, versions
from mdh_assets.store.catalog import tables as t
from mdh_assets.store.catalog.connection import Connection, insert_missing


@dataclass(frozen=True)
class StoredDecision:
    """`key` identifies the decision to the action. `model` is the consumer's name, and None if nothing was trained."""

    id: int
    name: str
    version: Version
    key: str
    decided_at: datetime
    new_rows: int
    reason: str
    status: str
    model: str | None
    error: str | None
    run_id: str | None


def add(
    db: Connection, name: str, version: Version, rule: str, new_rows: int, reason: str, model: str | None
) -> StoredDecision:
    """Record a decision, unless another process has just recorded one under the same rule, and return the one kept."""
    facts = {"new_rows": new_rows, "reason": reason, "model": model, "status": "due" if model else "skipped"}
    which = {"name": name, "version_id": version.id, "rule": rule}
    insert_missing(db, t.retrains, **which, **facts, key=uuid.uuid4().hex, decided_at=datetime.now(UTC))
    return _load(db, sa.select(t.retrains).filter_by(**which))[0]


def under_rule(db: Connection, name: str, version: Version, rule: str) -> StoredDecision | None:
    return next(iter(_load(db, sa.select(t.retrains).filter_by(name=name, version_id=version.id, rule=rule))), None)


def lock(db: Connection, key: str) -> StoredDecision:
    """Return a decision, and make others who would carry it out wait until the transaction ends."""
    (found,) = _load(db, sa.select(t.retrains).filter_by(key=key).with_for_update())
    return found


def last_success(db: Connection, name: str) -> StoredDecision | None:
    return _last(db, name, t.retrains.c.status == "succeeded")


def last_fired(db: Connection, name: str) -> StoredDecision | None:
    return _last(db, name, t.retrains.c.status != "skipped")


def count_successes(db: Connection, name: str) -> int:
    return db.scalar(sa.select(sa.func.count()).select_from(t.retrains).filter_by(name=name, status="succeeded")) or 0


def of_dataset(db: Connection, dataset: int, limit: int | None) -> list[StoredDecision]:
    """Return the decisions about versions of this dataset, newest first."""
    query = sa.select(t.retrains).join(t.versions).filter_by(dataset_id=dataset)
    return _load(db, query.order_by(t.retrains.c.id.desc()).limit(limit))


def failed_since(db: Connection, names: Collection[str], since: datetime) -> list[StoredDecision]:
    r = t.retrains.c
    return _load(db, sa.select(t.retrains).where(r.name.in_(names), r.status == "failed", r.decided_at >= since))


def set_status(db: Connection, key: str, status: str, error: str | None = None, run_id: str | None = None) -> None:
    """Record how a training stands. The model is a consumer from its first try, so that its rows are kept."""
    facts: dict[str, Any] = {"status": status, "error": error}
    if status == "running":
        facts |= liveness.this_process()
    if status == "running" or run_id:
        facts["run_id"] = run_id
    r = t.retrains.c
    model, version_id = db.execute(
        sa.update(t.retrains).filter_by(key=key).values(**facts).returning(r.model, r.version_id)
    ).one()
    # An earlier try at this model may have failed on another version, which the model then never used.
    tried = sa.select(r.version_id).where(r.model == model, r.key != key)
    db.execute(sa.delete(t.consumers).filter_by(name=model).where(t.consumers.c.version_id.in_(tried)))
    pins.add_consumer(db, versions.by_id(db, version_id), model)


def _last(db: Connection, name: str, condition: sa.ColumnElement[bool]) -> StoredDecision | None:
    query = sa.select(t.retrains).filter_by(name=name).where(condition).order_by(t.retrains.c.id.desc())
    return next(iter(_load(db, query.limit(1))), None)


def _load(db: Connection, query: sa.Select[*tuple[Any, ...]]) -> list[StoredDecision]:
    rows = db.execute(query).all()
    known = versions.by_ids(db, {row.version_id for row in rows})
    plain = ("id", "name", "key", "decided_at", "new_rows", "reason", "model", "error", "run_id")
    return [
        StoredDecision(
            **{name: getattr(row, name) for name in plain}, version=known[row.version_id], status=liveness.status(row)
        )
        for row in rows
    ]
