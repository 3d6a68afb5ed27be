"""Retention: expires the rows of versions that nothing needs, and deletes parts that no version has."""

from __future__ import annotations

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any

import sqlalchemy as sa

from mdh_assets.store.catalog import history, liveness
from mdh_assets.store.catalog import tables as t
from mdh_assets.store.catalog.history import among
from mdh_assets.store.storage import Storage

# How far writers' clocks may differ.
_SKEW = timedelta(minutes=5)
UNUSED = ~sa.exists().where(t.slice_parts.c.part_id == t.parts.c.id)


@dataclass(frozen=True)
class Cleanup:
    """`waiting_bytes` are in parts that no version has, but that a reader or writer may still be using."""

    expired: list[str]
    freed_bytes: int
    waiting_bytes: int


def collect(storage: Storage, keep: int, keep_for: timedelta, grace: timedelta, apply: bool) -> Cleanup:
    """A dry run does the same work in the catalog, and then rolls it back."""
    with storage.catalog.reading() as db:
        datasets = sorted(db.scalars(sa.select(t.datasets.c.id)))
    with (storage.catalog.writing if apply else storage.catalog.rehearsing)() as db:
        for dataset in datasets:
            history.lock(db, dataset)
        now = datetime.now(UTC)
        stored = sa.select(t.slices.c.id).where(t.slices.c.has_rows, among(t.slices.c.dataset_id, datasets))
        unneeded = set(db.scalars(stored)) - _needed(db, max(keep, 1), now - keep_for)
        expired = _expire(db, unneeded, now)

        p, busy_since = t.parts.c, _busy_since(db)
        unused = db.execute(sa.select(t.parts).where(UNUSED, among(p.dataset_id, datasets))).all()
        doomed = [part for part in unused if part.claimed_at <= min(now - grace, busy_since.get(part.dataset_id, now))]
        condemn(db, [part.id for part in doomed])
    if apply:
        destroy(storage, doomed)
    freed = sum(part.size or 0 for part in doomed)
    return Cleanup(expired, freed, sum(part.size or 0 for part in unused) - freed)


def condemn(db: sa.Connection, part_ids: Collection[int]) -> None:
    """A part without a size can no longer be reused or committed."""
    db.execute(sa.update(t.parts).where(among(t.parts.c.id, part_ids)).values(size=None))


def destroy(storage: Storage, parts: Collection[sa.Row[Any]]) -> None:
    """Files go before their rows, so that a crash leaves no file that the catalog does not know."""
    storage.parts.delete(part.path for part in parts)
    with storage.catalog.writing() as db:
        db.execute(sa.delete(t.parts).where(among(t.parts.c.id, [part.id for part in parts]), UNUSED))


def _busy_since(db: sa.Connection) -> dict[int, datetime]:
    """For each dataset with a writer at work, the time from which it may have claimed parts."""
    running = db.execute(sa.select(t.attempts).filter_by(status="running").order_by(t.attempts.c.started_at.desc()))
    return {row.dataset_id: row.started_at - _SKEW for row in running if liveness.status(row) == "running"}


def _expire(db: sa.Connection, slice_ids: set[int], now: datetime) -> list[str]:
    versions = [version for version in history.holding(db, slice_ids) if not version.expired_at]
    db.execute(sa.update(t.versions).where(among(t.versions.c.id, [v.id for v in versions])).values(expired_at=now))
    their_parts = sa.select(t.slice_parts.c.part_id).where(among(t.slice_parts.c.slice_id, slice_ids))
    # The grace for readers starts now.
    db.execute(sa.update(t.parts).where(t.parts.c.id.in_(their_parts)).values(claimed_at=now))
    db.execute(sa.delete(t.slice_parts).where(among(t.slice_parts.c.slice_id, slice_ids)))
    db.execute(sa.update(t.slices).where(among(t.slices.c.id, slice_ids)).values(has_rows=False))
    return [version.ref for version in sorted(versions, key=lambda version: version.id)]


def _needed(db: sa.Connection, keep: int, young: datetime) -> set[int]:
    """The slices to keep: those of protected versions and all their inputs, and those of recent versions."""
    v, a = t.versions.c, t.attempts.c
    versions = {
        row.id: row for row in db.execute(sa.select(v.id, v.dataset_id, v.stage, v.number, v.created_at, v.attempt_id))
    }
    newest: dict[tuple[int, str], int] = defaultdict(int)
    for row in versions.values():
        newest[row.dataset_id, row.stage] = max(newest[row.dataset_id, row.stage], row.number)
    behind = {id_: newest[row.dataset_id, row.stage] - row.number for id_, row in versions.items()}
    members = db.execute(sa.select(t.members)).all()
    inputs = defaultdict(set)
    for edge in db.execute(sa.select(t.inputs)):
        inputs[edge.attempt_id, edge.stage].add(edge.version_id)

    def members_of(ids: set[int]) -> list[sa.Row[Any]]:
        numbers = defaultdict(list)
        for id_ in sorted(ids):
            numbers[versions[id_].dataset_id, versions[id_].stage].append(versions[id_].number)
        return [
            m
            for m in members
            if bisect_left(line := numbers[m.dataset_id, m.stage], m.since) < bisect_left(line, m.until)
        ]

    def makers(ids: set[int]) -> set[tuple[int, str]]:
        return {(row.attempt_id, row.stage) for row in (*members_of(ids), *(versions[id_] for id_ in ids))}

    pinned = sa.union(sa.select(t.tags.c.version_id), sa.select(t.consumers.c.version_id))
    frontier = protected = {id_ for id_, count in behind.items() if count == 0} | set(db.scalars(pinned))
    while frontier := {source for step in makers(frontier) for source in inputs[step]} - protected:
        protected = protected | frontier
    kept = protected | {id_ for id_, row in versions.items() if behind[id_] < keep or row.created_at >= young}

    last = sa.select(sa.func.max(a.id)).group_by(a.dataset_id, a.partition, a.judges)
    recent = set(db.scalars(sa.select(a.id).where(a.id.in_(last) | (a.started_at >= young) | (a.status == "running"))))
    # A stage that runs by itself goes on from what the last attempt at the cleaned stage left.
    cleaning = sa.select(sa.func.max(a.id)).join(t.outputs).where(t.outputs.c.stage == "cleaned")
    recent |= set(db.scalars(cleaning.group_by(a.dataset_id, a.partition)))
    recent |= {attempt_id for attempt_id, _ in makers(kept)}
    attached = {row.slice_id for row in db.execute(sa.select(t.attachments)) if row.attempt_id in recent}
    return {member.slice_id for member in members_of(kept)} | attached
