"""The catalog's record of attempts: what each one read, found and made."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sa

from mdh_assets.core.errors import UsageError
from mdh_assets.core.records import Attempt, CheckResult, Counts, Origin, Version
from mdh_assets.core.refs import STAGES, Ref, Stage
from mdh_assets.store.catalog import history, liveness
from mdh_assets.store.catalog import tables as t
from mdh_assets.store.catalog.connection import insert_missing

SUCCESSES = ("published", "unchanged")


@dataclass(frozen=True)
class StageOutput:
    """What an attempt left at one stage, for the next stage to go on from."""

    attempt_id: int
    version: Version
    as_of: int
    structure: Mapping[str, Any]


def claim_dataset(db: sa.Connection, name: str, by_pipeline: bool) -> int:
    insert_missing(db, t.datasets, name=name, has_pipeline=by_pipeline)
    dataset = db.execute(sa.select(t.datasets).filter_by(name=name)).one()
    if dataset.has_pipeline and not by_pipeline:
        raise UsageError(
            f"{name} belongs to a pipeline, and writing to it would bypass that pipeline's checks. "
            f"Use `mdh run {name}`, or write under another name."
        )
    if by_pipeline and not dataset.has_pipeline:
        db.execute(sa.update(t.datasets).filter_by(id=dataset.id).values(has_pipeline=True))
    return int(dataset.id)


def start(db: sa.Connection, dataset: int, **fields: Any) -> int:
    now, process = datetime.now(UTC), {"host": liveness.host(), "pid": os.getpid()}
    new = sa.insert(t.attempts).values(
        dataset_id=dataset, status="running", started_at=now, alive_at=now, **process, **fields
    )
    return int(db.execute(new.returning(t.attempts.c.id)).scalar_one())


def update(db: sa.Connection, attempt_id: int, **fields: Any) -> None:
    db.execute(sa.update(t.attempts).filter_by(id=attempt_id).values(**fields))


def save_inputs(db: sa.Connection, attempt_id: int, inputs: Sequence[tuple[Stage, Version]]) -> None:
    for stage, version in inputs:
        insert_missing(db, t.inputs, attempt_id=attempt_id, stage=stage, version_id=version.id)


def save_checks(db: sa.Connection, attempt_id: int, checks: Sequence[CheckResult]) -> None:
    db.execute(sa.delete(t.checks).filter_by(attempt_id=attempt_id))
    rows = [asdict(check) | {"attempt_id": attempt_id, "position": at} for at, check in enumerate(checks)]
    if rows:
        db.execute(sa.insert(t.checks), rows)


def last_judged(dataset: int) -> sa.Select[int]:
    """The id of each partition's last attempt to publish."""
    a = t.attempts.alias().c
    return sa.select(sa.func.max(a.id)).where(a.dataset_id == dataset, a.judges).group_by(a.partition)


def attachment(db: sa.Connection, attempt_id: int, kind: str) -> int | None:
    found: int | None = db.scalar(sa.select(t.attachments.c.slice_id).filter_by(attempt_id=attempt_id, kind=kind))
    return found


def last_output(
    db: sa.Connection, dataset: int, stage: Stage, *conditions: sa.ColumnElement[bool]
) -> StageOutput | None:
    """The output of this stage, among those of matching attempts, that rests on the newest read of the source."""
    o = t.outputs.c
    query = (
        sa.select(o.attempt_id, o.version_id, o.as_of, o.structure)
        .join_from(t.attempts, t.outputs)
        .where(t.attempts.c.dataset_id == dataset, o.stage == stage, *conditions)
        .order_by(o.as_of.desc(), o.attempt_id.desc())
    )
    row = db.execute(query.limit(1)).first()
    return row and StageOutput(row.attempt_id, history.by_id(db, row.version_id), row.as_of, row.structure)


def find(db: sa.Connection, *conditions: sa.ColumnElement[bool], limit: int | None = None) -> list[Attempt]:
    """Attempts, newest first."""
    query = sa.select(t.attempts, t.datasets.c.name).join(t.datasets).where(*conditions)
    rows = db.execute(query.order_by(t.attempts.c.id.desc()).limit(limit)).all()
    ids = [row.id for row in rows]
    inputs, outputs = _refs(db, t.inputs, ids), _refs(db, t.outputs, ids)
    checks = defaultdict(list)
    found = sa.select(t.checks).where(history.among(t.checks.c.attempt_id, ids)).order_by(t.checks.c.position)
    for c in db.execute(found):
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
            counts=Counts.from_json(row.counts) if row.counts else None,
            origins=tuple(Origin(**origin) for origin in row.origins or ()),
            inputs=tuple(inputs[row.id]),
            outputs=tuple(outputs[row.id]),
            checks=tuple(checks[row.id]),
        )
        for row in rows
    ]


def _refs(db: sa.Connection, link: sa.Table, attempt_ids: Sequence[int]) -> dict[int, list[str]]:
    v = t.versions.c
    query = (
        sa.select(link.c.attempt_id, t.datasets.c.name, v.stage, v.major, v.minor)
        .join_from(link, t.versions, link.c.version_id == v.id)
        .join(t.datasets)
        .where(history.among(link.c.attempt_id, attempt_ids))
    )
    refs = defaultdict(list)
    for row in sorted(db.execute(query), key=lambda row: (row.name, STAGES.index(row.stage))):
        refs[row.attempt_id].append(f"{Ref(row.name, row.stage).path}@{row.major}.{row.minor}")
    return refs
