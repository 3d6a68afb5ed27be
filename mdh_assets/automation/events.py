"""The events that call for an alert, found in the catalog. They hold no cells."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sa

from mdh_assets.core.records import SOURCE_CHECK, Attempt, AttemptSpec
from mdh_assets.pipeline.declaration import Pipeline
from mdh_assets.store.catalog import attempts, history
from mdh_assets.store.catalog import tables as t

KINDS = ("failed", "rejected", "schema", "drift", "stale")
_WARNINGS = {SOURCE_CHECK: ("schema", "its source's columns changed"), "drift": ("drift", "it has drifted")}


@dataclass(frozen=True)
class Event:
    """`key` is the same for as long as the event is the same."""

    key: str
    kinds: frozenset[str]
    title: str
    cause: str
    dataset: str | None
    run_id: str | None


def key_of(*facts: Any) -> str:
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:32]


def of_attempts(
    db: sa.Connection, names: Collection[str], since: datetime, is_over: Callable[[str], bool]
) -> Iterator[Event]:
    """One event an attempt, whatever is wrong with it. `is_over` says whether a Dagster run has ended."""
    a = t.attempts.c
    warned = sa.exists().where(t.checks.c.attempt_id == a.id, ~t.checks.c.passed)
    troubled = a.status.not_in([*attempts.SUCCESSES, "stored"]) | warned
    for attempt in reversed(attempts.find(db, t.datasets.c.name.in_(names), a.started_at >= since, troubled)):
        row = db.execute(
            sa.select(a.dataset_id, a.partition, a.token, a.error, a.transient).filter_by(id=attempt.id)
        ).one()
        same = (a.dataset_id == row.dataset_id, a.partition == row.partition)
        if attempt.status == "running":
            continue
        if row.transient and attempt.run_id:
            # A fault that its run is still retrying, or has retried, is not yet the run's result.
            retried = db.scalar(sa.select(sa.exists().where(*same, a.run_id == attempt.run_id, a.id > attempt.id)))
            if retried or not is_over(attempt.run_id):
                continue
        # The same fault on the same data is one event, until a run succeeds.
        success = db.scalar(
            sa.select(sa.func.max(a.id)).where(*same, a.id < attempt.id, a.status.in_(attempts.SUCCESSES))
        )
        fault = (
            (success, row.token, row.error) if attempt.status in ("rejected", "failed", "killed") else attempt.outputs
        )
        if event := _event(attempt, row.error, key_of(attempt.name, attempt.partition, fault)):
            yield event


def _event(attempt: Attempt, error: str | None, key: str) -> Event | None:
    endings = {
        "rejected": ("rejected", "its data was rejected"),
        "failed": ("failed", "its run failed"),
        "killed": ("failed", "its run was killed"),
    }
    warnings = [check for check in attempt.checks if not check.passed and check.name in _WARNINGS]
    found = [*filter(None, [endings.get(attempt.status)]), *(_WARNINGS[check.name] for check in warnings)]
    if not found:
        return None
    causes = [*filter(None, [error]), *(f"{check.name}: {check.summary}" for check in warnings if not check.blocks)]
    title = f"{AttemptSpec(attempt.name, attempt.partition or '')}: {', and '.join(words for _, words in found)}"
    cause = "\n".join(causes) or "Its process ended without a result."
    return Event(key, frozenset(kind for kind, _ in found), title, cause, attempt.name, attempt.run_id)


def of_age(db: sa.Connection, pipelines: Sequence[Pipeline], watching_since: datetime) -> Iterator[Event]:
    a = t.attempts.c
    for pipeline in pipelines:
        if pipeline.max_age is None:
            continue
        good = sa.select(a.id, a.ended_at, a.run_id).join(t.datasets).where(t.datasets.c.name == pipeline.name)
        last = db.execute(good.where(a.status.in_(attempts.SUCCESSES)).order_by(a.id.desc()).limit(1)).first()
        if datetime.now(UTC) - (last.ended_at if last else watching_since) > pipeline.max_age:
            when = f"last succeeded at {last.ended_at:%Y-%m-%d %H:%M} UTC" if last else "has never succeeded"
            cause = f"It {when}, and may be at most {pipeline.max_age} old."
            key = key_of("stale", pipeline.name, last and last.id)
            yield Event(
                key,
                frozenset(["stale"]),
                f"{pipeline.name}: its data is stale",
                cause,
                pipeline.name,
                last and last.run_id,
            )


def of_retrains(db: sa.Connection, names: Collection[str], since: datetime) -> Iterator[Event]:
    r = t.retrains.c
    for row in db.execute(
        sa.select(t.retrains).where(r.name.in_(names), r.status == "failed", r.decided_at >= since)
    ).all():
        version = history.by_id(db, row.version_id)
        cause = f"{row.error} It is tried again on {version.ref}."
        yield Event(
            key_of("retrain", row.key),
            frozenset(["failed"]),
            f"{row.model}: its retrain failed",
            cause,
            None,
            row.run_id,
        )
