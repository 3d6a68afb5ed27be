"""Reads the rows of a version, and the tables that attempts keep."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from mdh_assets.core.errors import NotFound, UsageError, suggest
from mdh_assets.core.names import Names, as_names
from mdh_assets.core.records import FILE, PARTITION, ROW, RULES, UNPARTITIONED, Part, Version
from mdh_assets.core.refs import Ref
from mdh_assets.store.catalog import Connection, attempts, datasets, edges, manifests, parts, versions
from mdh_assets.store.catalog.versions import Member
from mdh_assets.store.storage import Storage
from mdh_assets.tables import arrow, concatenation, digest


def for_run(storage: Storage, ref: Ref, run_id: str | None) -> Version:
    """Resolve a ref. Unpinned, it means the version that this Dagster run made, even if a newer one has come since."""
    with storage.catalog.reading() as db:
        own = (
            run_id and ref.at is None and edges.last_output(db, datasets.id_of(db, ref.name), ref.stage, run_id=run_id)
        )
        return own.version if own else versions.resolve(db, ref)


def content_tokens(
    storage: Storage, inputs: Sequence[Version], partitioning: Any, keys: Sequence[str]
) -> list[str | None]:
    """Return, for each partition, a token of the rows that it reads from these inputs, or None if one lacks them."""
    with storage.catalog.reading() as db:
        alike = [versions.members(db, v) if partitioning and v.partitioning == partitioning else None for v in inputs]
    return [
        digest.of_json([v.digest if own is None else own[key].digest for v, own in zip(inputs, alike, strict=True)])
        if all(own is None or key in own for own in alike)
        else None
        for key in keys
    ]


def chosen(db: Connection, version: Version, partitions: Names) -> list[Member]:
    """Return these partitions of a version, or all of them for None."""
    if partitions is None:
        return list(versions.members(db, version).values())
    if not version.partitioning:
        raise UsageError(f"{version.ref} has no partitions. Read it without naming any.")
    wanted = set(as_names(partitions))
    members = versions.members(db, version, only=min(wanted) if len(wanted) == 1 else None)
    if absent := sorted(wanted - members.keys()):
        raise NotFound(
            f"{version.ref} has no partition {absent[0]!r}. `mdh show {version.ref}` lists those that it has."
        )
    return [member for key, member in members.items() if key in wanted]


def locate(storage: Storage, version: Version, partitions: Names = None) -> tuple[pa.Schema, list[Part]]:
    """Return the version's schema, and its parts in row order."""
    storage.check()
    with storage.catalog.reading() as db:
        found = parts.of_manifests(db, [member.manifest_id for member in chosen(db, version, partitions)])
        return manifests.load_schema(db, version.schema_id), found


def table(
    storage: Storage, version: Version, columns: Names = None, filters: Any = None, partitions: Names = None
) -> pa.Table:
    schema, located = locate(storage, version, partitions)
    wanted = None
    if columns is not None:
        wanted = list(dict.fromkeys([*arrow.index_names(schema), *as_names(columns)]))
        for name in wanted:
            if name not in schema.names:
                hint = suggest(name, schema.names) or f" `mdh show {version.ref}` lists its columns."
                raise NotFound(f"{version.ref} has no column {name!r}.{hint}")
    return storage.parts.read(schema, located, version.ref, wanted, _expression(filters, schema))


def _expression(filters: Any, schema: pa.Schema) -> Any:
    if filters is None or (isinstance(filters, list) and not filters):
        return None
    try:
        expression = pq.filters_to_expression(_in_utc(filters))
        schema.empty_table().filter(expression)
    except (pa.ArrowException, TypeError, ValueError) as error:
        raise UsageError(
            f"The filters do not fit the columns: {str(error).splitlines()[0]}. "
            'Give a list such as [("score", ">", 0)], with values of each column\'s type.'
        ) from None
    return expression


def _in_utc(value: Any) -> Any:
    """Return filters with their times in UTC.

    Importing Pandera sets PYARROW_IGNORE_TIMEZONE, which makes Arrow take a time's wall clock for UTC.
    """
    if isinstance(value, list | tuple | set):
        return type(value)(map(_in_utc, value))
    return value.astimezone(UTC) if isinstance(value, datetime) and value.tzinfo else value


def of_manifest(storage: Storage, manifest_id: int, what: str) -> pa.Table:
    with storage.catalog.reading() as db:
        content = manifests.load(db, manifest_id)
    return storage.parts.read(content.schema, content.parts, what)


def attachment(storage: Storage, attempt_id: int, kind: attempts.AttachmentKind) -> pa.Table | None:
    with storage.catalog.reading() as db:
        kept = attempts.attachments(db, [attempt_id], kind)
    return of_manifest(storage, kept[attempt_id], f"The {kind} of attempt {attempt_id}") if kept else None


def rejects(storage: Storage, text: str | Version, partition: str | None) -> pa.Table:
    """Return a version's rejects or else those of each partition's last attempt, so that no failure is hidden."""
    ref = Ref.parse(text)
    storage.check()
    with storage.catalog.reading() as db:
        if ref.names_a_version:
            version = versions.resolve(db, ref)
            by_partition = {member.partition: member.attempt_id for member in chosen(db, version, partition)}
            # The attempt that made the version may have changed only its metadata, and written none of its partitions.
            maker = attempts.by_id(db, version.attempt_id)
            if maker.counts and (maker.partition or UNPARTITIONED) in by_partition:
                by_partition[maker.partition or UNPARTITIONED] = maker.id
        else:
            last = attempts.last_states(db, datasets.id_of(db, ref.name))
            by_partition = {key: state.id for key, state in last.items() if partition in (None, key)}
        kept = attempts.attachments(db, by_partition.values(), "rejects")
    found = []
    for key, attempt_id in sorted(by_partition.items()):
        if attempt_id in kept:
            rows = of_manifest(storage, kept[attempt_id], f"The rejects of {ref.name}")
            found.append(rows.append_column(PARTITION, pa.repeat(key, rows.num_rows)) if key else rows)
    if not found:
        return pa.schema({RULES: pa.large_string(), FILE: pa.large_string(), ROW: pa.int64()}).empty_table()
    return concatenation.concatenate(found)
