"""Each decision whether to retrain a model, and how its training ended."""

from __future__ import annotations

import uuid
import zlib
from collections.abc import Collection
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sa

from mdh_assets.core.errors import NotFound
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


def lock_name(db: Connection, name: str) -> None:
    """Make others who would number or start a training of this model wait until the transaction ends."""
    # SQLite has only one writer at a time.
    if db.dialect.name == "postgresql":
        db.execute(sa.select(sa.func.pg_advisory_xact_lock(zlib.crc32(f"retrain {name}".encode()))))


def add(
    db: Connection, name: str, version: Version, rule: str, new_rows: int, reason: str, fire: bool
) -> StoredDecision:
    """Record a decision, unless another process has just recorded one under the same rule, and return the one kept.

    A decision that fires takes the model's next number for good, so the caller must hold `lock_name`.
    """
    model = f"{name}:{_last_number(db, name) + 1}" if fire else None
    facts = {"new_rows": new_rows, "reason": reason, "model": model, "status": "due" if fire else "skipped"}
    which = {"name": name, "version_id": version.id, "rule": rule}
    insert_missing(db, t.retrains, **which, **facts, key=uuid.uuid4().hex, decided_at=datetime.now(UTC))
    return _load(db, sa.select(t.retrains).filter_by(**which))[0]


def _last_number(db: Connection, name: str) -> int:
    """Return the highest number that a training has had, or that a user has given in `used_by`."""
    prefix = f"{name}:"
    trained = sa.select(t.retrains.c.model).where(t.retrains.c.name == name, t.retrains.c.model.is_not(None))
    used = sa.select(t.consumers.c.name).where(t.consumers.c.name.startswith(prefix, autoescape=True))
    numbers = (model.removeprefix(prefix) for model in db.scalars(sa.union(trained, used)))
    return max((int(number) for number in numbers if number.isdecimal()), default=0)


def under_rule(db: Connection, name: str, version: Version, rule: str) -> StoredDecision | None:
    return next(iter(_load(db, sa.select(t.retrains).filter_by(name=name, version_id=version.id, rule=rule))), None)


def lock(db: Connection, key: str) -> StoredDecision:
    """Return a decision, and make others who would carry it out wait until the transaction ends."""
    for found in _load(db, sa.select(t.retrains).filter_by(key=key).with_for_update()):
        return found
    raise NotFound(f"This hub has no training with the key {key}. Check that the run uses the hub that launched it.")


def successor(db: Connection, decision: StoredDecision) -> StoredDecision | None:
    """Return the training that has taken a decision's place: a later one that is under way or has succeeded."""
    r = t.retrains.c
    query = sa.select(t.retrains).where(r.name == decision.name, r.id > decision.id, r.model.is_not(None))
    later = _load(db, query.order_by(r.id.desc()))
    started = (other for other in later if other.status in ("launched", "running", "succeeded"))
    return next(started, None) or _owner_of_number(db, decision)


def _owner_of_number(db: Connection, decision: StoredDecision) -> StoredDecision | None:
    """Return the training on other rows that has this one's number. Format 0001 used a failed one's number again."""
    r = t.retrains.c
    same_number = (r.model == decision.model) & (r.version_id != decision.version.id)
    return _last(db, decision.name, same_number & ((r.id > decision.id) | (r.status == "succeeded")))


def last_success(db: Connection, name: str) -> StoredDecision | None:
    return _last(db, name, t.retrains.c.status == "succeeded")


def last_fired(db: Connection, name: str) -> StoredDecision | None:
    return _last(db, name, t.retrains.c.status != "skipped")


def unfinished(db: Connection, name: str) -> list[StoredDecision]:
    """Return the decisions that have fired and not succeeded."""
    query = sa.select(t.retrains).filter_by(name=name)
    return _load(db, query.where(t.retrains.c.status.not_in(("skipped", "succeeded"))))


def of_dataset(db: Connection, dataset: int, limit: int | None) -> list[StoredDecision]:
    """Return the decisions about versions of this dataset, newest first."""
    query = sa.select(t.retrains).join(t.versions).filter_by(dataset_id=dataset)
    return _load(db, query.order_by(t.retrains.c.id.desc()).limit(limit))


def failed_since(db: Connection, names: Collection[str], since: datetime) -> list[StoredDecision]:
    r = t.retrains.c
    return _load(db, sa.select(t.retrains).where(r.name.in_(names), r.status == "failed", r.decided_at >= since))


def set_status(db: Connection, key: str, status: str, error: str | None = None, run_id: str | None = None) -> None:
    """Record how a training stands, unless it has succeeded.

    The model is a consumer from its first try, so that its rows are kept. It stays one after a failure, because a
    server that did not answer in time may have trained it all the same.
    """
    decision = lock(db, key)
    if decision.status == "succeeded":
        return
    facts: dict[str, Any] = {"status": status, "error": error}
    if status == "running":
        facts |= liveness.this_process()
    if status == "running" or run_id:
        facts["run_id"] = run_id
    db.execute(sa.update(t.retrains).filter_by(key=key).values(**facts))
    if decision.model is None or _owner_of_number(db, decision):
        return
    # In format 0001, an earlier try under this number may have failed on another version.
    r = t.retrains.c
    tried = sa.select(r.version_id).where(r.model == decision.model, r.version_id != decision.version.id)
    db.execute(sa.delete(t.consumers).filter_by(name=decision.model).where(t.consumers.c.version_id.in_(tried)))
    # A training that has ended is recorded even if its rows have expired meanwhile.
    if status == "running" or not decision.version.expired_at:
        pins.add_consumer(db, decision.version, decision.model)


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
