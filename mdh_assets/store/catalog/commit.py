"""The transaction that makes a version. `commit` is the only function that gives a label or moves a stage's head.

A commit has a `CommitSpec`, which says who commits and what the version will record, and a `Change`, which says how
its partitions differ from the head's.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import pyarrow as pa
import sqlalchemy as sa

from mdh_assets.core.errors import Superseded
from mdh_assets.core.records import (
    UNPARTITIONED,
    Version,
    stable_metadata,
)
from mdh_assets.core.refs import Stage
from mdh_assets.store.catalog import datasets, dating, edges, manifests, parts, rollbacks, versions
from mdh_assets.store.catalog import tables as t
from mdh_assets.store.catalog.connection import Connection, among
from mdh_assets.store.catalog.manifests import Manifest
from mdh_assets.store.catalog.versions import Member
from mdh_assets.tables import arrow, concatenation, digest

FIRST_LABEL = "0.1"


@dataclass(frozen=True)
class CommitSpec:
    """Which attempt changes which stage, and what the new version will say of itself."""

    dataset_id: int
    stage: Stage
    attempt_id: int
    structure: Mapping[str, Any]
    declared: Mapping[str, Any]
    inputs: Sequence[Version]
    author: str
    message: str | None


@dataclass(frozen=True)
class ReplacePartition:
    """New rows for one partition, or for the whole of a dataset that has none.

    `read_by` is the attempt that read the source. Rows that a caller handed over have none, and are never out of date.
    """

    partition: str
    content: Manifest
    read_by: int | None
    force: bool


@dataclass(frozen=True)
class Restore:
    """A rollback: the partitions of an earlier version, in place of the head's."""

    target: Version


Change = ReplacePartition | Restore


class CommitConflict(Exception):
    """Rows that passed their own checks were rolled back before, or have other types than the other partitions."""


class _Content(NamedTuple):
    """What a change leads to. `cause` is set where the usual list of differences would not explain the version."""

    members: dict[str, Member]
    read_by: int
    cause: str | None


def commit(db: Connection, spec: CommitSpec, change: Change) -> Version:
    """Apply a change to a stage, and return its head. The head is a new version only if something differs."""
    datasets.lock(db, spec.dataset_id)
    # A commit that is tried again after its reply was lost finds its own result.
    if done := edges.outputs(db, [spec.attempt_id]).get((spec.attempt_id, spec.stage)):
        return versions.by_id(db, done)
    head = versions.head(db, spec.dataset_id, spec.stage)
    before = versions.members(db, head) if head else {}
    if isinstance(change, Restore):
        after = _restored(db, spec, change.target)
    else:
        after = _replaced(db, spec, change, head, before)
    version = _advance(db, spec, head, before, after)
    edges.save_inputs(db, spec.attempt_id, spec.stage, spec.inputs)
    made = {"attempt_id": spec.attempt_id, "stage": spec.stage, "version_id": version.id}
    db.execute(sa.insert(t.outputs).values(**made, read_by=after.read_by, structure=spec.structure))
    return version


def _replaced(
    db: Connection, spec: CommitSpec, change: ReplacePartition, head: Version | None, before: dict[str, Member]
) -> _Content:
    partition, content, current = change.partition, change.content, before.get(change.partition)
    manifest_id, schema_id = manifests.save(db, spec.dataset_id, content, current.manifest_id if current else None)
    read_by = change.read_by or spec.attempt_id
    member = Member(partition, manifest_id, content.digest, schema_id, content.rows, spec.attempt_id, read_by)
    cause = None
    same_partitioning = head is not None and head.partitioning == spec.structure.get("partitions")
    others = {key: other for key, other in before.items() if key != partition} if same_partitioning else {}
    if spec.stage == "validated":
        if change.force:
            rollbacks.allow_again(db, spec.dataset_id, member, forced=True)
        elif reason := rollbacks.objection(db, spec.dataset_id, member, current):
            raise CommitConflict(reason)
        fitting = _fitting(db, others, content.schema, change.force)
        if evicted := sorted(others.keys() - fitting.keys()):
            cause = (
                f"a column was retyped by force, so {len(evicted):,} partitions from {evicted[0]} on have left `latest`"
            )
        others = fitting
    if head and current:
        if current.manifest_id == manifest_id:
            db.execute(
                _current_members(head).filter_by(partition=partition).values(read_by=max(read_by, current.read_by))
            )
        elif change.read_by is not None and not change.force and current.read_by > read_by:
            raise Superseded(
                f"{head.ref} holds data that was read after this run's, so this run's was not stored over it. "
                "Run all three stages again to read the source afresh."
            )
    return _Content(others | {partition: member}, read_by, cause)


def _restored(db: Connection, spec: CommitSpec, target: Version) -> _Content:
    """Return the target's partitions, and bar the content that came after it from coming back unforced."""
    rollbacks.bar_later_content(db, target)
    restored = versions.members(db, target)
    # This raises if clean-up has taken the rows meanwhile.
    parts.of_manifests(db, [member.manifest_id for member in restored.values()])
    for member in restored.values():
        rollbacks.allow_again(db, target.dataset_id, member)
    return _Content(restored, spec.attempt_id, f"rollback to {target.label}")


def _fitting(db: Connection, others: dict[str, Member], schema: pa.Schema, force: bool) -> dict[str, Member]:
    """Return the other partitions that can be read as one table with the new one. Only `force` leaves any out."""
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
    db: Connection, spec: CommitSpec, head: Version | None, before: dict[str, Member], new: _Content
) -> Version:
    """Make the next version if the new content or its metadata differs from the head's, and return the head."""
    after = dict(sorted(new.members.items()))
    schema, content = totals(db, after)
    moved = {
        key
        for key in before.keys() | after.keys()
        if key not in before or key not in after or before[key].manifest_id != after[key].manifest_id
    }
    structural, minor = _differences(db, spec, head, schema, bool(moved))
    if head and not structural and not minor:
        return head
    number = head.number + 1 if head else 1
    major, last = map(int, (head.label if head else FIRST_LABEL).split("."))
    version_id = db.scalar(
        sa.insert(t.versions).returning(t.versions.c.id),
        {
            "dataset_id": spec.dataset_id,
            "stage": spec.stage,
            "number": number,
            "major": major + 1 if structural else major,
            "minor": 0 if structural else last + bool(minor),
            **content,
            "schema_id": manifests.save_schema(db, schema),
            "structure": spec.structure,
            "declared": spec.declared,
            "cause": new.cause or ", ".join(structural + minor) or "first version",
            "message": spec.message,
            "author": spec.author,
            "created_at": dating.date_after(db, head),
            "attempt_id": spec.attempt_id,
        },
    )
    if head:
        db.execute(_current_members(head).where(among(t.members.c.partition, moved)).values(until=number))
    span = {"dataset_id": spec.dataset_id, "stage": spec.stage, "since": number, "until": t.STILL_CURRENT}
    for member in (after[key] for key in moved & after.keys()):
        source = {"manifest_id": member.manifest_id, "attempt_id": member.attempt_id, "read_by": member.read_by}
        db.execute(sa.insert(t.members).values(**span, **source, partition=member.partition))
    return versions.by_id(db, version_id)


def totals(db: Connection, members: Mapping[str, Member]) -> tuple[pa.Schema, dict[str, Any]]:
    """Return the schema of a version with these partitions, and its digest and row count."""
    schema_ids = dict.fromkeys(member.schema_id for member in members.values())
    schema, _ = concatenation.merge_schemas([manifests.load_schema(db, schema_id) for schema_id in schema_ids])
    digests = {key: member.digest for key, member in members.items()}
    rows = sum(member.rows for member in members.values())
    return schema, {"digest": digests.get(UNPARTITIONED) or digest.of_partitions(digests), "rows": rows}


def _current_members(head: Version) -> sa.Update:
    return sa.update(t.members).filter_by(dataset_id=head.dataset_id, stage=head.stage, until=t.STILL_CURRENT)


def _differences(
    db: Connection, spec: CommitSpec, head: Version | None, schema: pa.Schema, data_changed: bool
) -> tuple[list[str], list[str]]:
    """Return the differences from the head that call for a major version, and those that call for a minor one."""
    if head is None:
        return [], []
    aspects = sorted(head.structure.keys() | spec.structure.keys())
    structural = [name for name in aspects if head.structure.get(name) != spec.structure.get(name)]
    if digest.logical(schema) != [[column.name, column.type] for column in versions.columns(db, head)]:
        structural.append("schema")
    minor = ["data"] if data_changed else []
    if stable_metadata(head.declared) != stable_metadata(spec.declared):
        minor.append("metadata")
    return structural, minor
