"""Looks versions up: which one a ref means, its columns and tags, and the partitions that it is made of."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection
from datetime import datetime
from typing import Any, NamedTuple

import sqlalchemy as sa

from mdh_assets.core.errors import NotFound
from mdh_assets.core.records import (
    Column,
    Version,
)
from mdh_assets.core.refs import Ref, Stage
from mdh_assets.store.catalog import datasets, dating
from mdh_assets.store.catalog import tables as t
from mdh_assets.store.catalog.connection import Connection, among


class Member(NamedTuple):
    """One partition of a version: the manifest that holds its rows, and the attempt that stored them.

    `read_by` is the attempt that read those rows from the source.
    """

    partition: str
    manifest_id: int
    digest: str
    schema_id: str
    rows: int
    attempt_id: int
    read_by: int


def resolve(db: Connection, ref: Ref) -> Version:
    """Return the version that a ref means, or raise `NotFound`."""
    dataset = datasets.id_of(db, ref.name)
    pin: sa.ColumnElement[bool]
    match ref.at:
        case (major, minor):
            pin = (t.versions.c.major == major) & (t.versions.c.minor == minor)
            wanted = f"version {major}.{minor}"
        case datetime():
            pin = t.versions.c.number == dating.number_at(db, ref, dataset, ref.at)
            wanted = f"version as early as {ref.at.isoformat()}"
        case str():
            tagged = sa.select(t.tags.c.version_id).filter_by(dataset_id=dataset, stage=ref.stage, tag=ref.at)
            pin, wanted = t.versions.c.id == tagged.scalar_subquery(), f"tag {ref.at!r}"
        case _:
            pin, wanted = sa.true(), "version"
    if found := _find(db, _of_stage(dataset, ref.stage), pin, limit=1):
        return found[0]
    if latest := head(db, dataset, ref.stage):
        raise NotFound(f"{ref.path} has no {wanted}. The latest is {latest.label}; `mdh log {ref.path}` lists all.")
    raise NotFound(f"{ref.name} has no {ref.stage} version yet. `mdh log {ref.name} --attempts` shows what was tried.")


def head(db: Connection, dataset: int, stage: Stage) -> Version | None:
    """Return the stage's newest version, if it has any."""
    return next(iter(_find(db, _of_stage(dataset, stage), limit=1)), None)


def log(db: Connection, ref: Ref, limit: int | None = None) -> list[Version]:
    """Return the versions of the ref's stage, newest first. A pinned ref gives those up to its own."""
    earlier = [t.versions.c.number <= resolve(db, ref).number] if ref.at else []
    return _find(db, _of_stage(datasets.id_of(db, ref.name), ref.stage), *earlier, limit=limit)


def by_id(db: Connection, version_id: int) -> Version:
    return _find(db, t.versions.c.id == version_id)[0]


def by_ids(db: Connection, ids: Collection[int]) -> dict[int, Version]:
    return {version.id: version for version in _find(db, among(t.versions.c.id, ids))}


def every(db: Connection) -> list[Version]:
    """Return every version in the hub, oldest first."""
    return sorted(_find(db), key=lambda version: version.id)


def amended_since(db: Connection, dataset: int, time: datetime) -> list[Version]:
    return _find(db, t.versions.c.dataset_id == dataset, t.versions.c.amended_at >= time)


def holding(db: Connection, manifest_ids: Collection[int]) -> list[Version]:
    """Return the versions that have one of these manifests as a partition."""
    m, v = t.members.c, t.versions.c
    within = (v.dataset_id == m.dataset_id) & (v.stage == m.stage) & (v.number >= m.since) & (v.number < m.until)
    ids = sa.select(v.id).join_from(t.members, t.versions, within).where(among(m.manifest_id, manifest_ids))
    return _find(db, v.id.in_(ids))


def numbers(db: Connection, dataset: int, stage: Stage, first: int = 1) -> list[tuple[int, int]]:
    """Return the id and the number of each version of a stage from number `first` on, in order."""
    v = t.versions.c
    query = sa.select(v.id, v.number).where(_of_stage(dataset, stage), v.number >= first).order_by(v.number)
    return [(id_, number) for id_, number in db.execute(query)]


class Label(NamedTuple):
    """As much of a version as is needed to name it."""

    dataset_id: int
    stage: Stage
    ref: str


def labels(db: Connection, ids: Collection[int]) -> dict[int, Label]:
    """Return the labels of these versions, oldest first. Over a long history this is far quicker than `by_ids`."""
    v = t.versions.c
    query = sa.select(v.id, t.datasets.c.name, v.dataset_id, v.stage, v.major, v.minor).join(t.datasets)
    return {
        id_: Label(dataset, stage, f"{Ref(name, stage).path}@{major}.{minor}")
        for id_, name, dataset, stage, major, minor in db.execute(query.where(among(v.id, ids)).order_by(v.id))
    }


def ids_after(db: Connection, floor: int, skipped: Collection[int], limit: int) -> list[int]:
    """Return the ids of the next versions for a sensor to look at: above `floor`, and not among the `skipped`."""
    v = t.versions.c
    return list(db.scalars(sa.select(v.id).where(v.id > floor, ~among(v.id, skipped)).order_by(v.id).limit(limit)))


def head_ids(db: Connection) -> list[int]:
    """Return the id of the newest version of each stage of each dataset."""
    v = t.versions.c
    return list(db.scalars(sa.select(sa.func.max(v.id)).group_by(v.dataset_id, v.stage)))


def made_outside_dagster(db: Connection, ids: Collection[int]) -> list[Version]:
    """Return those of these versions that no Dagster run made, oldest first."""
    found = _find(db, among(t.versions.c.id, ids), t.attempts.c.run_id.is_(None))
    return sorted(found, key=lambda version: version.id)


def _of_stage(dataset: int, stage: Stage) -> sa.ColumnElement[bool]:
    return (t.versions.c.dataset_id == dataset) & (t.versions.c.stage == stage)


def _find(db: Connection, *conditions: sa.ColumnElement[bool], limit: int | None = None) -> list[Version]:
    """Return the matching versions, newest first."""
    # Only a rollback makes a validated version without validating rows.
    is_rollback = ((t.versions.c.stage == "validated") & ~t.attempts.c.validates).label("is_rollback")
    query = (
        sa.select(t.versions, t.datasets.c.name, is_rollback)
        .join_from(t.versions, t.datasets)
        .join(t.attempts, t.attempts.c.id == t.versions.c.attempt_id)
        .where(*conditions)
        .order_by(t.versions.c.number.desc())
        .limit(limit)
    )
    rows = db.execute(query).all()
    tags = defaultdict(list)
    tagged = sa.select(t.tags).where(t.tags.c.dataset_id.in_({row.dataset_id for row in rows}))
    for row in db.execute(tagged.order_by(t.tags.c.tag)):
        tags[row.version_id].append(row.tag)
    return [_version(row._asdict(), tags[row.id]) for row in rows]


def _version(row: dict[str, Any], tags: list[str]) -> Version:
    label = f"{row.pop('major')}.{row.pop('minor')}"
    return Version(label=label, tags=tuple(tags), **row)


def columns(db: Connection, version: Version) -> list[Column]:
    saved = db.execute(sa.select(t.schemas.c["columns"]).filter_by(id=version.schema_id)).scalar_one()
    descriptions = version.declared.get("descriptions", {})
    return [Column(name, type_, descriptions.get(name)) for name, type_ in saved]


def members(db: Connection, version: Version, only: str | None = None) -> dict[str, Member]:
    """Return the version's partitions by key, in the order in which its rows are read."""
    query = _members(version) if only is None else _members(version).where(t.members.c.partition == only)
    return {member.partition: member for member in _sorted(db, query)}


def members_up_to(db: Connection, version: Version, key: str, count: int) -> list[Member]:
    """Return the last `count` partitions whose keys are no later than this one, in order."""
    partition = t.members.c.partition
    return _sorted(db, _members(version).where(partition <= key).order_by(partition.desc()).limit(count))


def changed_members(db: Connection, version: Version) -> list[Member]:
    """Return the partitions that this version added or replaced."""
    return _sorted(db, _members(version).where(t.members.c.since == version.number))


def evicted_partitions(db: Connection, version: Version) -> list[str]:
    """Return the partitions that left `latest` with this version, because a forced run changed a column's type."""
    before = _find(db, _of_stage(version.dataset_id, version.stage), t.versions.c.number == version.number - 1)
    if not before or version.is_rollback or before[0].partitioning != version.partitioning:
        return []
    ended = _sorted(db, _members(before[0]).where(t.members.c.until == version.number))
    return sorted(
        {member.partition for member in ended} - {member.partition for member in changed_members(db, version)}
    )


def _members(version: Version) -> sa.Select[*tuple[Any, ...]]:
    m, manifest = t.members.c, t.manifests.c
    return (
        sa.select(
            m.partition, m.manifest_id, manifest.digest, manifest.schema_id, manifest.rows, m.attempt_id, m.read_by
        )
        .join_from(t.members, t.manifests)
        .where(m.dataset_id == version.dataset_id, m.stage == version.stage)
        .where(m.until > version.number, m.since <= version.number)
    )


def _sorted(db: Connection, query: sa.Select[*tuple[Any, ...]]) -> list[Member]:
    return sorted(map(Member._make, db.execute(query).all()))
