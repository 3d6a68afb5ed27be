"""Queries about versions: which one a ref means, and what it is made of."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Sequence
from datetime import UTC, datetime
from typing import Any, NamedTuple

import sqlalchemy as sa

from mdh_assets.core.errors import NotFound, suggest
from mdh_assets.core.records import Column, Part, Version
from mdh_assets.core.refs import Ref, Stage
from mdh_assets.store.catalog import tables as t
from mdh_assets.store.catalog.connection import insert_missing


class Member(NamedTuple):
    """The slice that holds one partition of a version."""

    partition: str
    slice_id: int
    digest: str
    schema_id: str
    rows: int
    attempt_id: int
    as_of: int


def dataset_id(db: sa.Connection, name: str) -> int:
    found = db.scalar(sa.select(t.datasets.c.id).where(t.datasets.c.name == name))
    if found is None:
        hint = suggest(name, names(db)) or " `mdh ls` lists the datasets."
        raise NotFound(f"There is no dataset named {name!r} in this hub.{hint}")
    return int(found)


def names(db: sa.Connection) -> list[str]:
    return sorted(db.scalars(sa.select(t.datasets.c.name)))


def find(db: sa.Connection, *conditions: sa.ColumnElement[bool], limit: int | None = None) -> list[Version]:
    """Versions, newest first."""
    query = (
        sa.select(t.versions, t.datasets.c.name)
        .join(t.datasets)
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


def of_stage(dataset: int, stage: Stage) -> sa.ColumnElement[bool]:
    return (t.versions.c.dataset_id == dataset) & (t.versions.c.stage == stage)


def head(db: sa.Connection, dataset: int, stage: Stage) -> Version | None:
    return next(iter(find(db, of_stage(dataset, stage), limit=1)), None)


def by_id(db: sa.Connection, version_id: int) -> Version:
    return find(db, t.versions.c.id == version_id)[0]


def resolve(db: sa.Connection, ref: Ref) -> Version:
    dataset = dataset_id(db, ref.name)
    pin: sa.ColumnElement[bool]
    match ref.at:
        case (major, minor):
            pin = (t.versions.c.major == major) & (t.versions.c.minor == minor)
            wanted = f"version {major}.{minor}"
        case datetime():
            pin, wanted = t.versions.c.created_at <= ref.at, f"version as early as {ref.at.isoformat()}"
        case str():
            tagged = sa.select(t.tags.c.version_id).filter_by(dataset_id=dataset, stage=ref.stage, tag=ref.at)
            pin, wanted = t.versions.c.id == tagged.scalar_subquery(), f"tag {ref.at!r}"
        case _:
            pin, wanted = sa.true(), "version"
    if found := find(db, of_stage(dataset, ref.stage), pin, limit=1):
        return found[0]
    if latest := head(db, dataset, ref.stage):
        raise NotFound(f"{ref.path} has no {wanted}. The latest is {latest.label}; `mdh log {ref.path}` lists all.")
    raise NotFound(f"{ref.name} has no {ref.stage} version yet. `mdh log {ref.name} --attempts` shows what was tried.")


def members(db: sa.Connection, version: Version, only: str | None = None) -> dict[str, Member]:
    """By partition key, in the order in which the version's rows are read."""
    query = _members(version) if only is None else _members(version).where(t.members.c.partition == only)
    return {member.partition: member for member in sorted(map(Member._make, db.execute(query).all()))}


def members_up_to(db: sa.Connection, version: Version, key: str, count: int) -> list[Member]:
    """The last `count` members whose keys are no later than this one, in order."""
    query = _members(version).where(t.members.c.partition <= key).order_by(t.members.c.partition.desc()).limit(count)
    return sorted(map(Member._make, db.execute(query).all()))


def _members(version: Version) -> sa.Select[*tuple[Any, ...]]:
    m, s = t.members.c, t.slices.c
    return (
        sa.select(m.partition, m.slice_id, s.digest, s.schema_id, s.rows, m.attempt_id, m.as_of)
        .join_from(t.members, t.slices)
        .where(m.dataset_id == version.dataset_id, m.stage == version.stage)
        .where(m.until > version.number, m.since <= version.number)
    )


def parts(db: sa.Connection, slice_ids: Sequence[int]) -> list[Part]:
    p, sp = t.parts.c, t.slice_parts.c
    if db.scalar(sa.select(sa.exists().where(among(t.slices.c.id, slice_ids), ~t.slices.c.has_rows))):
        raise NotFound(
            "The rows of this version are not stored, only its digest and profile: it was made with only_meta, "
            "or has expired. `mdh show` has what is known of it."
        )
    query = sa.select(sp.slice_id, p.id, p.path, p.digest, p.rows, p.size).join_from(t.slice_parts, t.parts)
    by_slice = defaultdict(list)
    for slice_id, *part in db.execute(query.where(among(sp.slice_id, slice_ids)).order_by(sp.position)):
        by_slice[slice_id].append(Part(*part))
    return [part for slice_id in slice_ids for part in by_slice[slice_id]]


def among(column: sa.Column[Any], values: Collection[Any]) -> sa.ColumnElement[bool]:
    """IN with its values inlined, since databases limit the number of bound parameters."""
    return column.in_(sa.bindparam(None, list(values), column.type, expanding=True, literal_execute=True))


def columns(db: sa.Connection, version: Version) -> list[Column]:
    saved = db.execute(sa.select(t.schemas.c["columns"]).filter_by(id=version.schema_id)).scalar_one()
    descriptions = version.declared.get("descriptions", {})
    return [Column(name, type_, descriptions.get(name)) for name, type_ in saved]


def holding(db: sa.Connection, slice_ids: Collection[int]) -> list[Version]:
    """The versions that have one of these slices."""
    m, v = t.members.c, t.versions.c
    within = (v.dataset_id == m.dataset_id) & (v.stage == m.stage) & (v.number >= m.since) & (v.number < m.until)
    return find(
        db, v.id.in_(sa.select(v.id).join_from(t.members, t.versions, within).where(among(m.slice_id, slice_ids)))
    )


def lock(db: sa.Connection, dataset: int) -> None:
    """Makes other writers of this dataset wait until the transaction ends."""
    db.execute(sa.select(t.datasets.c.id).filter_by(id=dataset).with_for_update(key_share=True))


def add_consumer(db: sa.Connection, version: Version, name: str, columns: Sequence[str] | None = None) -> None:
    lock(db, version.dataset_id)
    insert_missing(db, t.consumers, name=name, version_id=version.id, columns=columns, first_used_at=datetime.now(UTC))


def set_tag(db: sa.Connection, version: Version, tag: str) -> None:
    lock(db, version.dataset_id)
    which = {"dataset_id": version.dataset_id, "stage": version.stage, "tag": tag}
    db.execute(sa.delete(t.tags).filter_by(**which))
    db.execute(sa.insert(t.tags).values(**which, version_id=version.id))
