"""The events that call for an alert, found in the catalog. They hold no cells."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from mdh_assets.core.records import SOURCE_CHECK, Attempt, AttemptSpec
from mdh_assets.pipeline.declaration import Pipeline
from mdh_assets.store.catalog import Connection, attempts, retrains

KINDS = ("failed", "rejected", "schema", "drift", "stale")
_WARNINGS = {SOURCE_CHECK: ("schema", "its source's columns changed"), "drift": ("drift", "it has drifted")}


@dataclass(frozen=True)
class Event:
    """Something to alert about. Its `key` stays the same for as long as it is the same event."""

    key: str
    kinds: frozenset[str]
    title: str
    cause: str
    dataset: str | None
    run_id: str | None


def key_of(*facts: Any) -> str:
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:32]


def of_attempts(
    db: Connection, names: Collection[str], since: datetime, is_over: Callable[[str], bool]
) -> Iterator[Event]:
    """Yield one event for each attempt that has something wrong. `is_over` says whether a Dagster run has ended."""
    for attempt in attempts.troubled(db, names, since):
        if attempt.status == "running":
            continue
        state = attempts.state(db, attempt.id)
        # A fault that its run is still retrying, or has retried, is not yet the run's result.
        if state.transient and attempt.run_id and (attempts.was_retried(db, state) or not is_over(attempt.run_id)):
            continue
        # The same fault on the same data is one event, until a run succeeds.
        fault = (attempts.success_before(db, state), state.token, state.error)
        subject = fault if attempt.status in ("rejected", "failed", "killed") else attempt.outputs
        if event := _event(attempt, state.error, key_of(attempt.name, attempt.partition, subject)):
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


def of_age(db: Connection, pipelines: Sequence[Pipeline], watching_since: datetime) -> Iterator[Event]:
    """Yield an event for each pipeline that has not succeeded within its `max_age`."""
    for pipeline in pipelines:
        if pipeline.max_age is None:
            continue
        last = attempts.last_success(db, pipeline.name)
        succeeded_at, last_id, run_id = (last.ended_at, last.id, last.run_id) if last else (None, None, None)
        if datetime.now(UTC) - (succeeded_at or watching_since) > pipeline.max_age:
            when = f"last succeeded at {succeeded_at:%Y-%m-%d %H:%M} UTC" if succeeded_at else "has never succeeded"
            title, cause = (
                f"{pipeline.name}: its data is stale",
                f"It {when}, and may be at most {pipeline.max_age} old.",
            )
            yield Event(
                key_of("stale", pipeline.name, last_id), frozenset(["stale"]), title, cause, pipeline.name, run_id
            )


def of_retrains(db: Connection, names: Collection[str], since: datetime) -> Iterator[Event]:
    """Yield an event for each training that has failed."""
    for failed in retrains.failed_since(db, names, since):
        title, cause = (
            f"{failed.model}: its retrain failed",
            f"{failed.error} It is tried again on {failed.version.ref}.",
        )
        yield Event(key_of("retrain", failed.key), frozenset(["failed"]), title, cause, None, failed.run_id)
