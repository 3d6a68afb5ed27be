"""Clean-up: expires the rows of versions that nothing needs, and deletes the parts that no version has."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from mdh_assets.core.records import (
    Part,
)
from mdh_assets.store.catalog import attempts, datasets, journal, parts, retention
from mdh_assets.store.catalog.dating import CLOCK_SKEW
from mdh_assets.store.storage import Storage


@dataclass(frozen=True)
class Cleanup:
    """What clean-up did, or would do.

    Attributes:
        expired: The refs of the versions whose rows expire.
        freed_bytes: The size of the parts that are deleted.
        waiting_bytes: The size of the parts that no version has, but that a reader or writer may still be using.
    """

    expired: list[str]
    freed_bytes: int
    waiting_bytes: int


def collect(storage: Storage, keep: int, keep_for: timedelta, grace: timedelta, apply: bool) -> Cleanup:
    """Clean up. Without `apply`, do the same work in the catalog and then roll it back."""
    storage.catalog.check_exists()
    if apply:
        storage.prepare_to_write()
    else:
        storage.check(for_writing=True)
    with storage.catalog.writing(dry_run=not apply) as db:
        dataset_ids, now = datasets.lock_all(db), datetime.now(UTC)
        expired = retention.expire(db, retention.unneeded(db, dataset_ids, max(keep, 1), keep_for), now)
        # A writer that is at work may have claimed any part since it started.
        busy_since = {dataset: started - CLOCK_SKEW for dataset, started in attempts.running_since(db).items()}
        unused = parts.unused(db, dataset_ids)
        doomed = [
            part for part, dataset, claimed_at in unused if claimed_at <= min(now - grace, busy_since.get(dataset, now))
        ]
        parts.mark_for_deletion(db, doomed)
        journal.require_checkpoint(db)
    if apply:
        storage.flush_journal()
        delete_parts(storage, doomed)
    freed = sum(part.size or 0 for part in doomed)
    return Cleanup(expired, freed + sweep(storage, apply), sum(each.part.size or 0 for each in unused) - freed)


def delete_parts(storage: Storage, doomed: Collection[Part]) -> None:
    """Delete the files and then their rows, so that a crash leaves no file that the catalog does not know."""
    if not doomed:
        return
    storage.checkpoint()
    storage.parts.delete(part.path for part in doomed)
    with storage.catalog.writing() as db:
        parts.forget(db, doomed)


def sweep(storage: Storage, apply: bool = True) -> int:
    """Delete the parts' files that the catalog does not know, and return their size.

    A run that an erasure overtook leaves those, and so does a recovery. The lock keeps a copy's new files safe.
    """
    pairing, _ = storage.pairing()
    if not (unknown := pairing.unknown_files()) or not apply:
        return sum(unknown.values())
    with storage.catalog.exclusively():
        storage.files.delete(unknown := pairing.unknown_files())
    return sum(unknown.values())
