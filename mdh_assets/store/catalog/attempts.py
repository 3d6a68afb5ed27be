"""Attempts: when each one ran, how it ended, the results of its checks, and the tables that it keeps."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, replace
from datetime import UTC, datetime
from typing import Any, Literal, NamedTuple

import sqlalchemy as sa

from mdh_assets.core.errors import MdhError, NotFound
from mdh_assets.core.provenance import GitState
from mdh_assets.core.records import (
    Attempt,
    AttemptSpec,
    CheckResult,
    Counts,
    Origin,
    Status,
)
from mdh_assets.core.refs import STAGES, Ref
from mdh_assets.store.catalog import erasures, liveness
from mdh_assets.store.catalog import tables as t
from mdh_assets.store.catalog.connection import Connection, among, insert_missing

SUCCESSES = ("published", "unchanged")
AttachmentKind = Literal["rejects", "untyped", "trace"]
"""An attempt keeps its rejects. For a later run of the validated stage alone, it also keeps the rows that could not
be typed, and the position in raw of each cleaned row."""


class AttemptState(NamedTuple):
    """What automation needs to know of an attempt. `error` is only the public part, which quotes no cell."""

    id: int
    dataset_id: int
    partition: str
    validates: bool
    status: Status
    ended_at: datetime | None
    run_id: str | None
    token: str | None
    code: str | None
    error: str | None
    transient: bool | None


def start(db: Connection, dataset: int, spec: AttemptSpec, git: GitState) -> int:
    new = sa.insert(t.attempts).values(
        dataset_id=dataset,
        partition=spec.partition,
        validates=spec.validates,
        status="running",
        started_at=datetime.now(UTC),
        run_id=spec.run_id,
        token=spec.token,
        code=spec.code,
        git_commit=git.commit,
        git_dirty=git.dirty,
        **liveness.this_process(),
    )
    return int(db.execute(new.returning(t.attempts.c.id)).scalar_one())


def save_progress(
    db: Connection, attempt_id: int, token: str | None, counts: Counts | None, origins: Sequence[Origin]
) -> None:
    facts: dict[str, Any] = {"token": token}
    if counts:
        facts["counts"] = asdict(counts)
    if origins:
        facts["origins"] = [asdict(origin) for origin in origins]
    db.execute(sa.update(t.attempts).filter_by(id=attempt_id).values(**facts))


def end(db: Connection, attempt_id: int, status: Status, checks: Sequence[CheckResult], error: MdhError | None) -> None:
    facts: dict[str, Any] = {"status": status, "ended_at": datetime.now(UTC)}
    if error:
        facts |= {"error": error.public, "private": error.private, "transient": error.retry_can_help}
    dataset = db.execute(sa.select(t.attempts.c.dataset_id).filter_by(id=attempt_id)).scalar_one()
    if is_overtaken := erasures.is_overtaken(db, dataset, attempt_id):
        # The private texts may quote the rows that were erased meanwhile.
        facts["private"], checks = None, [replace(check, private="") for check in checks]
    db.execute(sa.update(t.attempts).filter_by(id=attempt_id).values(**facts))
    db.execute(sa.delete(t.checks).filter_by(attempt_id=attempt_id))
    if rows := [asdict(check) | {"attempt_id": attempt_id, "position": at} for at, check in enumerate(checks)]:
        db.execute(sa.insert(t.checks), rows)
    if is_overtaken:
        erasures.clear_gate_messages(db, t.attempts.c.id == attempt_id)


def has_ended(db: Connection, attempt_id: int) -> bool:
    return bool(db.scalar(sa.select(t.attempts.c.status).filter_by(id=attempt_id)) != "running")


def attach(db: Connection, attempt_id: int, kind: AttachmentKind, manifest_id: int) -> None:
    insert_missing(db, t.attachments, attempt_id=attempt_id, kind=kind, manifest_id=manifest_id)


def attachments(db: Connection, attempt_ids: Collection[int], kind: AttachmentKind) -> dict[int, int]:
    """Return the manifest of this kind, by attempt, for those of the attempts that keep one."""
    kept = t.attachments.c
    query = sa.select(kept.attempt_id, kept.manifest_id).where(kept.kind == kind, among(kept.attempt_id, attempt_ids))
    return dict(db.execute(query).all())


def by_id(db: Connection, attempt_id: int) -> Attempt:
    if found := _find(db, t.attempts.c.id == attempt_id):
        return found[0]
    raise NotFound(f"There is no attempt {attempt_id}. `mdh log NAME --attempts` lists them.")


def of_dataset(db: Connection, dataset: int, partition: str | None, limit: int | None) -> list[Attempt]:
    """Return the attempts on a dataset, or on one of its partitions, newest first."""
    which = [] if partition is None else [t.attempts.c.partition == partition]
    return _find(db, t.attempts.c.dataset_id == dataset, *which, limit=limit)


def last_of_run(db: Connection, run_id: str) -> Attempt | None:
    """Return the last attempt that a Dagster run made, if it made any."""
    return next(iter(_find(db, t.attempts.c.run_id == run_id, limit=1)), None)


def every(db: Connection) -> list[Attempt]:
    """Return every attempt in the hub, oldest first."""
    return _find(db)[::-1]


def failures(db: Connection, dataset: int) -> list[Attempt]:
    """Return each partition's last attempt to publish, where that has ended without success."""
    found = _find(db, _is_last_to_validate(dataset), t.attempts.c.status.not_in(SUCCESSES))
    return [attempt for attempt in found if attempt.status != "running"]


def troubled(db: Connection, names: Collection[str], since: datetime) -> list[Attempt]:
    """Return the attempts on these datasets that have not succeeded or that gave a warning, oldest first."""
    a = t.attempts.c
    warned = sa.exists().where(t.checks.c.attempt_id == a.id, ~t.checks.c.passed)
    unwell = a.status.not_in([*SUCCESSES, "stored"]) | warned
    return _find(db, t.datasets.c.name.in_(names), a.started_at >= since, unwell)[::-1]


def origins(db: Connection, attempt_ids: Collection[int]) -> dict[int, tuple[Origin, ...]]:
    a = t.attempts.c
    return {
        id_: _origins(saved) for id_, saved in db.execute(sa.select(a.id, a.origins).where(among(a.id, attempt_ids)))
    }


def state(db: Connection, attempt_id: int) -> AttemptState:
    return _states(db, t.attempts.c.id == attempt_id)[0]


def last_states(db: Connection, dataset: int) -> dict[str, AttemptState]:
    """Return each partition's last attempt to publish."""
    return {found.partition: found for found in _states(db, _is_last_to_validate(dataset))}


def last_success(db: Connection, name: str) -> AttemptState | None:
    """Return the dataset's last successful attempt, on any partition."""
    a = t.attempts.alias().c
    last = sa.select(sa.func.max(a.id)).where(a.dataset_id == t.datasets.c.id, t.datasets.c.name == name)
    return next(iter(_states(db, t.attempts.c.id.in_(last.where(a.status.in_(SUCCESSES))))), None)


def last_successes(db: Connection, dataset: int) -> dict[str, int]:
    """Return the id of each partition's last successful attempt."""
    a = t.attempts.c
    query = sa.select(a.partition, sa.func.max(a.id)).where(a.dataset_id == dataset, a.status.in_(SUCCESSES))
    return dict(db.execute(query.group_by(a.partition)).all())


def success_before(db: Connection, attempt: AttemptState) -> int | None:
    """Return the id of the last successful attempt on the same partition before this one."""
    a = t.attempts.c
    earlier = sa.select(sa.func.max(a.id)).where(_same_partition(attempt), a.id < attempt.id, a.status.in_(SUCCESSES))
    found: int | None = db.scalar(earlier)
    return found


def was_retried(db: Connection, attempt: AttemptState) -> bool:
    """Return whether the attempt's Dagster run has tried the same partition again."""
    a = t.attempts.c
    return bool(
        db.scalar(sa.select(sa.exists().where(_same_partition(attempt), a.run_id == attempt.run_id, a.id > attempt.id)))
    )


def running_since(db: Connection) -> dict[int, datetime]:
    """Return, for each dataset that has a running attempt, when the oldest of those started."""
    recorded = sa.select(t.attempts).filter_by(status="running").order_by(t.attempts.c.started_at.desc())
    return {row.dataset_id: row.started_at for row in db.execute(recorded) if liveness.status(row) == "running"}


def _same_partition(attempt: AttemptState) -> sa.ColumnElement[bool]:
    return (t.attempts.c.dataset_id == attempt.dataset_id) & (t.attempts.c.partition == attempt.partition)


def _is_last_to_validate(dataset: int) -> sa.ColumnElement[bool]:
    a = t.attempts.alias().c
    return t.attempts.c.id.in_(
        sa.select(sa.func.max(a.id)).where(a.dataset_id == dataset, a.validates).group_by(a.partition)
    )


def _states(db: Connection, condition: sa.ColumnElement[bool]) -> list[AttemptState]:
    fields = AttemptState._fields
    rows = db.execute(sa.select(*t.attempts.c[*fields, "host", "pid", "alive_at"]).where(condition))
    return [AttemptState._make(row[: len(fields)])._replace(status=liveness.status(row)) for row in rows]


def _origins(saved: Sequence[Mapping[str, Any]] | None) -> tuple[Origin, ...]:
    return tuple(Origin(**origin) for origin in saved or ())


def _find(db: Connection, *conditions: sa.ColumnElement[bool], limit: int | None = None) -> list[Attempt]:
    """Return the matching attempts, newest first."""
    query = sa.select(t.attempts, t.datasets.c.name).join(t.datasets).where(*conditions)
    rows = db.execute(query.order_by(t.attempts.c.id.desc()).limit(limit)).all()
    ids = [row.id for row in rows]
    inputs, outputs = _refs(db, t.inputs, ids), _refs(db, t.outputs, ids)
    checks = defaultdict(list)
    for c in db.execute(sa.select(t.checks).where(among(t.checks.c.attempt_id, ids)).order_by(t.checks.c.position)):
        checks[c.attempt_id].append(CheckResult(c.name, c.passed, c.summary, c.blocking, c.figures, c.private))
    return [
        Attempt(
            id=row.id,
            name=row.name,
            partition=row.partition or None,
            status=liveness.status(row),
            started_at=row.started_at,
            ended_at=row.ended_at,
            error="\n".join(filter(None, [row.error, row.private])) or None,
            run_id=row.run_id,
            code=row.code,
            git_commit=row.git_commit,
            git_dirty=row.git_dirty,
            counts=Counts.from_json(row.counts) if row.counts else None,
            origins=_origins(row.origins),
            inputs=tuple(inputs[row.id]),
            outputs=tuple(outputs[row.id]),
            checks=tuple(checks[row.id]),
        )
        for row in rows
    ]


def _refs(db: Connection, link: sa.Table, attempt_ids: Sequence[int]) -> dict[int, list[str]]:
    """Return the refs of each attempt's inputs, or of its outputs."""
    v = t.versions.c
    query = (
        sa.select(link.c.attempt_id, t.datasets.c.name, v.stage, v.major, v.minor)
        .join_from(link, t.versions, link.c.version_id == v.id)
        .join(t.datasets)
        .where(among(link.c.attempt_id, attempt_ids))
    )
    refs = defaultdict(list)
    for row in sorted(db.execute(query), key=lambda row: (row.name, STAGES.index(row.stage))):
        refs[row.attempt_id].append(f"{Ref(row.name, row.stage).path}@{row.major}.{row.minor}")
    return refs
