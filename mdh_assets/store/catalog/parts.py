"""The catalog's list of Parquet parts. A part is registered before its file is written, and confirmed after."""

from __future__ import annotations

import uuid
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from datetime import UTC, datetime
from typing import NamedTuple

import sqlalchemy as sa

from mdh_assets.core.errors import NotFound
from mdh_assets.core.records import (
    Part,
)
from mdh_assets.store.catalog import datasets, journal
from mdh_assets.store.catalog import tables as t
from mdh_assets.store.catalog.connection import Connection, among

_FIELDS = t.parts.c["id", "path", "digest", "rows", "size", "checksum", "footer_checksum", "unchecked_by"]
IS_UNUSED = ~sa.exists().where(t.manifest_parts.c.part_id == t.parts.c.id)


def claim(db: Connection, dataset: int, digests: Sequence[str]) -> dict[str, Part]:
    """Return the written parts that have these digests, and mark them as in use so that clean-up leaves them."""
    p = t.parts.c
    datasets.lock(db, dataset)
    claiming = (
        sa.update(t.parts)
        .where(p.dataset_id == dataset, among(p.digest, digests), p.size.is_not(None))
        .values(claimed_at=datetime.now(UTC))
        .returning(*_FIELDS)
    )
    return {row[2]: Part(*row) for row in sorted(map(tuple, db.execute(claiming)))}


def register(db: Connection, dataset: int, folder: str, rows: Mapping[str, int]) -> list[Part]:
    """Record the parts that are about to be written. `rows` has the row count for each one's digest."""
    now = datetime.now(UTC)
    new = [
        {"dataset_id": dataset, "digest": content, "path": f"{folder}/{uuid.uuid4().hex}.parquet"}
        | {"rows": count, "claimed_at": now}
        for content, count in rows.items()
    ]
    return [Part(*row) for row in db.execute(sa.insert(t.parts).returning(*_FIELDS), new)] if new else []


def confirm(db: Connection, dataset: int, written: Sequence[Part], replacing: Mapping[str, Part]) -> None:
    """Record the sizes and checksums of synced parts. Manifests that listed a damaged part get its new copy."""
    datasets.lock(db, dataset)
    facts = [
        {"part": p.id, "size": p.size, "checksum": p.checksum, "footer_checksum": p.footer_checksum} for p in written
    ]
    db.execute(sa.update(t.parts).where(t.parts.c.id == sa.bindparam("part")), facts)
    for part in written:
        if part.digest in replacing:
            copies = sa.select(t.parts.c.id).filter_by(dataset_id=dataset, digest=part.digest)
            listing = sa.update(t.manifest_parts).where(t.manifest_parts.c.part_id.in_(copies))
            db.execute(listing.values(part_id=part.id))
    if replacing:
        journal.require_checkpoint(db)


def add_checksums(db: Connection, checked: Sequence[Part]) -> None:
    """Record the checksums of parts from format 0001, now that their values have matched their digests."""
    facts = [{"part": p.id, "checksum": p.checksum, "footer_checksum": p.footer_checksum} for p in checked]
    db.execute(sa.update(t.parts).where(t.parts.c.id == sa.bindparam("part")), facts)


def set_unchecked(db: Connection, hashes: Mapping[Part, Collection[str]]) -> None:
    """Record, for each part, the erasures that have yet to check it."""
    if facts := [{"part": part.id, "unchecked_by": " ".join(sorted(own)) or None} for part, own in hashes.items()]:
        db.execute(sa.update(t.parts).where(t.parts.c.id == sa.bindparam("part")), facts)
        journal.require_checkpoint(db)


def in_use(db: Connection) -> list[Part]:
    """Return every part that a manifest lists."""
    return [Part(*row) for row in db.execute(sa.select(*_FIELDS).where(~IS_UNUSED).order_by(t.parts.c.id))]


def paths(db: Connection) -> set[str]:
    """Return the path of every part that is registered, whether or not its file is written."""
    return set(db.scalars(sa.select(t.parts.c.path)))


def of_manifests(db: Connection, manifest_ids: Sequence[int]) -> list[Part]:
    """Return the parts of these manifests in row order, or raise `NotFound` if their rows are not stored."""
    if not are_stored(db, manifest_ids):
        raise NotFound(
            "The rows of this version are not stored, only its digest and profile: it was made with only_meta, "
            "or has expired. `mdh show` has what is known of it."
        )
    listed = t.manifest_parts.c
    query = sa.select(listed.manifest_id, *_FIELDS).join_from(t.manifest_parts, t.parts)
    by_manifest = defaultdict(list)
    for manifest_id, *part in db.execute(
        query.where(among(listed.manifest_id, manifest_ids)).order_by(listed.position)
    ):
        by_manifest[manifest_id].append(Part(*part))
    return [part for manifest_id in manifest_ids for part in by_manifest[manifest_id]]


def are_stored(db: Connection, manifest_ids: Collection[int]) -> bool:
    """Return whether all these manifests have their rows."""
    return not db.scalar(sa.select(sa.exists().where(among(t.manifests.c.id, manifest_ids), ~t.manifests.c.has_rows)))


class UnusedPart(NamedTuple):
    """A part that no manifest lists. `claimed_at` is when a writer last set out to use it, or when it expired."""

    part: Part
    dataset_id: int
    claimed_at: datetime


def unused(db: Connection, dataset_ids: Collection[int]) -> list[UnusedPart]:
    p = t.parts.c
    query = sa.select(p.dataset_id, p.claimed_at, *_FIELDS).where(IS_UNUSED, among(p.dataset_id, dataset_ids))
    return [UnusedPart(Part(*part), dataset, claimed_at) for dataset, claimed_at, *part in db.execute(query)]


def mark_for_deletion(db: Connection, doomed: Collection[Part]) -> None:
    """Take the sizes away, since a part without a size can no longer be reused or committed."""
    db.execute(sa.update(t.parts).where(among(t.parts.c.id, [part.id for part in doomed])).values(size=None))


def forget(db: Connection, deleted: Collection[Part]) -> None:
    """Remove the parts whose files have been deleted."""
    db.execute(sa.delete(t.parts).where(among(t.parts.c.id, [part.id for part in deleted]), IS_UNUSED))
