"""The transaction that gives stored rows a label and moves the head of their stage."""

from __future__ import annotations

import getpass
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

import pyarrow as pa
import sqlalchemy as sa

from mdh_assets.core.errors import Superseded
from mdh_assets.core.records import UNPARTITIONED, Version, stable_metadata
from mdh_assets.core.refs import Stage
from mdh_assets.store.catalog import history, manifests
from mdh_assets.store.catalog import tables as t
from mdh_assets.store.catalog.connection import insert_missing
from mdh_assets.store.catalog.history import Member
from mdh_assets.store.catalog.manifests import Manifest
from mdh_assets.tables import arrow, concatenation, digest

FIRST_LABEL = "0.1"


@dataclass(frozen=True)
class Change:
    """Who changes which stage, and what the version will say of itself."""

    dataset_id: int
    stage: Stage
    attempt_id: int
    structure: Mapping[str, Any]
    declared: Mapping[str, Any] = field(default_factory=dict)
    message: str | None = None


class CommitConflict(Exception):
    """Rows that passed their own checks do not fit the dataset's history or its other partitions."""


def commit(
    db: sa.Connection, change: Change, partition: str, content: Manifest, as_of: int | None, force: bool
) -> Version:
    """Replaces one partition. Returns the head, which is new only if something changed.

    `as_of` is the attempt that read the source. Rows that were handed to us have none, and are never stale.
    """
    history.lock(db, change.dataset_id)
    if done := _already_committed(db, change):
        return done
    head = history.head(db, change.dataset_id, change.stage)
    before = history.members(db, head) if head else {}
    slice_id, schema_id = manifests.save(
        db, change.dataset_id, content, before[partition].slice_id if partition in before else None
    )
    may_be_stale, as_of = as_of is not None and not force, as_of or change.attempt_id
    member = Member(partition, slice_id, content.digest, schema_id, content.rows, change.attempt_id, as_of)

    cause = None
    same_layout = head is not None and head.structure.get("partitions") == change.structure.get("partitions")
    others = {key: other for key, other in before.items() if key != partition} if same_layout else {}
    if change.stage == "validated":
        _refuse_rolled_back(db, change.dataset_id, member, force)
        fitting = _fitting(db, others, content.schema, force)
        if evicted := sorted(others.keys() - fitting.keys()):
            cause = f"a column was retyped by force, so {len(evicted):,} partitions from {evicted[0]} on have left"
        others = fitting
    if head and (current := before.get(partition)):
        if current.slice_id == slice_id:
            this = _current_members(head).filter_by(partition=partition)
            db.execute(this.values(as_of=max(as_of, current.as_of)))
        elif may_be_stale and current.as_of > as_of:
            raise Superseded(
                f"{head.ref} holds data that was read after this run's, so this run's was not stored over it. "
                "Run all three stages again to read the source afresh."
            )
    return _advance(db, change, head, before, others | {partition: member}, as_of, cause)


def roll_back(db: sa.Connection, change: Change, target: Version) -> Version:
    """Makes the target's content the head again, and bars the content that came after it."""
    history.lock(db, change.dataset_id)
    if done := _already_committed(db, change):
        return done
    head = history.head(db, change.dataset_id, change.stage)
    assert head is not None
    m, v = t.members.c, t.versions.c
    later = (
        sa.select(m.partition, t.slices.c.digest, v.major, v.minor)
        .join_from(t.members, t.slices)
        .join(t.versions, history.of_stage(target.dataset_id, target.stage) & (v.number == m.since))
        .where(m.dataset_id == target.dataset_id, m.stage == target.stage, m.since > target.number)
    )
    for partition, content, major, minor in db.execute(later).all():
        barred = {"partition": partition, "digest": content, "label": f"{major}.{minor}"}
        insert_missing(db, t.rolled_back, dataset_id=target.dataset_id, **barred)
    restored = history.members(db, target)
    # Raises if clean-up has taken the rows meanwhile.
    history.parts(db, [member.slice_id for member in restored.values()])
    for member in restored.values():
        _refuse_rolled_back(db, target.dataset_id, member, force=True)
    cause = f"rollback to {target.label}"
    return _advance(db, change, head, history.members(db, head), restored, change.attempt_id, cause)


def _already_committed(db: sa.Connection, change: Change) -> Version | None:
    """A commit that is tried again after its reply was lost finds its own result."""
    made = sa.select(t.outputs.c.version_id).filter_by(attempt_id=change.attempt_id, stage=change.stage)
    version_id = db.scalar(made)
    return None if version_id is None else history.by_id(db, version_id)


def _refuse_rolled_back(db: sa.Connection, dataset: int, member: Member, force: bool) -> None:
    which = {"dataset_id": dataset, "partition": member.partition, "digest": member.digest}
    if force:
        db.execute(sa.delete(t.rolled_back).filter_by(**which))
    elif label := db.scalar(sa.select(t.rolled_back.c.label).filter_by(**which)):
        raise CommitConflict(
            f"These are the rows of version {label}, which was rolled back. "
            "Fix the source, or force the run (--force, force=True) to publish them again."
        )


def _fitting(db: sa.Connection, others: dict[str, Member], schema: pa.Schema, force: bool) -> dict[str, Member]:
    """The other partitions that can be read as one table with the new one."""
    for schema_id in sorted({other.schema_id for other in others.values()}):
        theirs = manifests.load_schema(db, schema_id)
        if not (conflicts := concatenation.merge_schemas([theirs, schema])[1]):
            continue
        if not force:
            key = next(key for key, other in others.items() if other.schema_id == schema_id)
            here, there = (arrow.type_name(side.field(conflicts[0]).type) for side in (schema, theirs))
            raise CommitConflict(
                f"Column {conflicts[0]!r} is {here} here, but {there} in partition {key}. Fix the data or declare "
                "the column in the contract. To change its type for good, force the run (--force, force=True): "
                "partitions of the old type then leave `latest` until they are run again."
            )
        others = {key: other for key, other in others.items() if other.schema_id != schema_id}
    return others


def _advance(
    db: sa.Connection,
    change: Change,
    head: Version | None,
    before: dict[str, Member],
    after: dict[str, Member],
    as_of: int,
    cause: str | None = None,
) -> Version:
    after = dict(sorted(after.items()))
    schema, content = totals(db, after)
    moved = {
        key
        for key in before.keys() | after.keys()
        if key not in before or key not in after or before[key].slice_id != after[key].slice_id
    }
    structural, minor = _differences(db, change, head, schema, bool(moved))
    if head is None or structural or minor:
        number = head.number + 1 if head else 1
        major, last = map(int, (head.label if head else FIRST_LABEL).split("."))
        version_id = db.scalar(
            sa.insert(t.versions).returning(t.versions.c.id),
            {
                "dataset_id": change.dataset_id,
                "stage": change.stage,
                "number": number,
                "major": major + 1 if structural else major,
                "minor": 0 if structural else last + bool(minor),
                **content,
                "schema_id": manifests.save_schema(db, schema),
                "structure": change.structure,
                "declared": change.declared,
                "cause": cause or ", ".join(structural + minor) or "first version",
                "message": change.message,
                "author": _author(),
                # A ref by time relies on times that never fall, even if writers' clocks differ.
                "created_at": max(datetime.now(UTC), head.created_at) if head else datetime.now(UTC),
                "attempt_id": change.attempt_id,
            },
        )
        if head:
            db.execute(_current_members(head).where(history.among(t.members.c.partition, moved)).values(until=number))
        line = {"dataset_id": change.dataset_id, "stage": change.stage, "since": number, "until": t.STILL_CURRENT}
        for member in (after[key] for key in moved & after.keys()):
            source = {"slice_id": member.slice_id, "attempt_id": member.attempt_id, "as_of": member.as_of}
            db.execute(sa.insert(t.members).values(**line, **source, partition=member.partition))
        head = history.by_id(db, version_id)

    made = {"attempt_id": change.attempt_id, "stage": change.stage}
    db.execute(sa.insert(t.outputs).values(**made, version_id=head.id, as_of=as_of, structure=change.structure))
    return head


def totals(db: sa.Connection, members: Mapping[str, Member]) -> tuple[pa.Schema, dict[str, Any]]:
    """The schema, and the digest and row count, of a version with these members."""
    schema_ids = dict.fromkeys(member.schema_id for member in members.values())
    schema, _ = concatenation.merge_schemas([manifests.load_schema(db, schema_id) for schema_id in schema_ids])
    digests = {key: member.digest for key, member in members.items()}
    rows = sum(member.rows for member in members.values())
    return schema, {"digest": digests.get(UNPARTITIONED) or digest.of_partitions(digests), "rows": rows}


def _current_members(head: Version) -> sa.Update:
    return sa.update(t.members).filter_by(dataset_id=head.dataset_id, stage=head.stage, until=t.STILL_CURRENT)


def _differences(
    db: sa.Connection, change: Change, head: Version | None, schema: pa.Schema, data_changed: bool
) -> tuple[list[str], list[str]]:
    """What differs from the head: that which calls for a major version, and that which calls for a minor one."""
    if head is None:
        return [], []
    aspects = sorted(head.structure.keys() | change.structure.keys())
    structural = [name for name in aspects if head.structure.get(name) != change.structure.get(name)]
    if digest.logical(schema) != [[column.name, column.type] for column in history.columns(db, head)]:
        structural.append("schema")
    minor = ["data"] if data_changed else []
    if stable_metadata(head.declared) != stable_metadata(change.declared):
        minor.append("metadata")
    return structural, minor


def _author() -> str:
    try:
        return os.environ.get("MDH_AUTHOR") or getpass.getuser()
    except (KeyError, OSError):
        # Containers may run as a user id that has no name.
        return f"uid {os.getuid()}"
