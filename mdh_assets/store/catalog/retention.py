"""Which manifests clean-up must keep, and the expiry of the others."""

from __future__ import annotations

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Collection
from datetime import datetime, timedelta
from typing import Any

import sqlalchemy as sa

from mdh_assets.store.catalog import connection, edges, rollbacks, versions
from mdh_assets.store.catalog import tables as t
from mdh_assets.store.catalog.connection import Connection, among


def unneeded(db: Connection, dataset_ids: Collection[int], keep: int, keep_for: timedelta) -> set[int]:
    """Return the manifests whose rows may expire, if each stage keeps `keep` versions and all recent ones."""
    m, young = t.manifests.c, connection.now(db) - keep_for
    stored = set(db.scalars(sa.select(m.id).where(m.has_rows, among(m.dataset_id, dataset_ids))))
    return stored - _needed(db, keep, young) - set(db.scalars(rollbacks.barred_manifests()))


def expire(db: Connection, manifest_ids: set[int], now: datetime) -> list[str]:
    """Take the parts out of these manifests, and return the refs of the versions that expire with them."""
    expiring = [version for version in versions.holding(db, manifest_ids) if not version.expired_at]
    db.execute(sa.update(t.versions).where(among(t.versions.c.id, [v.id for v in expiring])).values(expired_at=now))
    listed = among(t.manifest_parts.c.manifest_id, manifest_ids)
    # The grace for readers starts now.
    their_parts = sa.select(t.manifest_parts.c.part_id).where(listed)
    db.execute(sa.update(t.parts).where(t.parts.c.id.in_(their_parts)).values(claimed_at=now))
    db.execute(sa.delete(t.manifest_parts).where(listed))
    db.execute(sa.update(t.manifests).where(among(t.manifests.c.id, manifest_ids)).values(has_rows=False))
    return [version.ref for version in sorted(expiring, key=lambda version: version.id)]


class _History:
    """Every version and partition in the hub, read once."""

    def __init__(self, db: Connection) -> None:
        fields = t.versions.c["id", "dataset_id", "stage", "number", "created_at", "attempt_id"]
        self.versions = {row.id: row for row in db.execute(sa.select(*fields))}
        newest: dict[tuple[int, str], int] = defaultdict(int)
        for row in self.versions.values():
            newest[row.dataset_id, row.stage] = max(newest[row.dataset_id, row.stage], row.number)
        self.behind_head = {id_: newest[row.dataset_id, row.stage] - row.number for id_, row in self.versions.items()}
        self._members = db.execute(sa.select(t.members)).all()

    def members(self, version_ids: set[int]) -> list[sa.Row[Any]]:
        """Return the partitions that belong to any of these versions."""
        numbers = defaultdict(list)
        for version in (self.versions[id_] for id_ in sorted(version_ids)):
            numbers[version.dataset_id, version.stage].append(version.number)
        return [
            member
            for member in self._members
            if bisect_left(wanted := numbers[member.dataset_id, member.stage], member.since)
            < bisect_left(wanted, member.until)
        ]

    def makers(self, version_ids: set[int]) -> set[edges.AttemptStage]:
        """Return the attempts that made these versions or any of their partitions."""
        made = (*self.members(version_ids), *(self.versions[id_] for id_ in version_ids))
        return {(row.attempt_id, row.stage) for row in made}


def _needed(db: Connection, keep: int, young: datetime) -> set[int]:
    """Return the manifests of protected versions and all their inputs, of recent versions, and of recent attempts."""
    history, inputs = _History(db), edges.inputs(db)
    tagged_or_used = db.scalars(sa.union(sa.select(t.tags.c.version_id), sa.select(t.consumers.c.version_id)))
    frontier = protected = {id_ for id_, behind in history.behind_head.items() if behind == 0} | set(tagged_or_used)
    while frontier := {source for maker in history.makers(frontier) for source in inputs[maker]} - protected:
        protected = protected | frontier
    kept = protected | {
        id_ for id_, row in history.versions.items() if history.behind_head[id_] < keep or row.created_at >= young
    }
    kept_attempts = _recent_attempts(db, young) | {attempt_id for attempt_id, _ in history.makers(kept)}
    attached = {row.manifest_id for row in db.execute(sa.select(t.attachments)) if row.attempt_id in kept_attempts}
    return {member.manifest_id for member in history.members(kept)} | attached


def _recent_attempts(db: Connection, young: datetime) -> set[int]:
    a = t.attempts.c
    last = sa.select(sa.func.max(a.id)).group_by(a.dataset_id, a.partition, a.validates)
    recent = set(db.scalars(sa.select(a.id).where(a.id.in_(last) | (a.started_at >= young) | (a.status == "running"))))
    # A validated stage that runs by itself goes on from what the last attempt at the cleaned stage left.
    cleaning = sa.select(sa.func.max(a.id)).join(t.outputs).where(t.outputs.c.stage == "cleaned")
    return recent | set(db.scalars(cleaning.group_by(a.dataset_id, a.partition)))
