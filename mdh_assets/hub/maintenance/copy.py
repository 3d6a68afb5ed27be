"""A consistent copy of a hub: its parts first, and then one snapshot of its catalog in one transaction."""

from __future__ import annotations

import logging
import re
from dataclasses import dataclass

from mdh_assets.core.errors import Damaged, Unavailable, UsageError
from mdh_assets.store.catalog import Connection, snapshots
from mdh_assets.store.storage import Storage

log = logging.getLogger(__name__)
_PART = re.compile(r"[^/]+/[0-9a-f]{32}\.parquet")
_TRIES = 3


@dataclass(frozen=True)
class Copied:
    """What a copy did.

    Attributes:
        versions: How many versions the copy now has.
        parts: How many parts had to be copied.
    """

    versions: int
    parts: int


def copy(source: Storage, destination: Storage) -> Copied:
    if source.catalog.url == destination.catalog.url:
        raise UsageError("The destination is this hub itself. Name another folder or catalog.")
    shares_parts = source.parts.place == destination.parts.place
    snapshot = _snapshot(source)
    if snapshot.identity is None:
        raise UsageError(f"The hub at {source.catalog.place} is empty, so there is nothing to copy.")
    _claim(destination, snapshot.identity, shares_parts)
    for tries_left in reversed(range(_TRIES)):
        missing = destination.parts.lost(snapshot.parts)
        log.info("copying %s parts", f"{len(missing):,}")
        try:
            source.parts.check(missing, "This hub")
            destination.parts.copy_from(source.parts, missing)
            break
        except (Damaged, Unavailable):
            # Clean-up may have taken a part since the snapshot.
            if not tries_left:
                raise
            snapshot = _snapshot(source)
    with destination.catalog.writing() as db:
        _refuse_if_changed(db, destination)
        snapshots.put(db, snapshot)
    if not shares_parts:
        # What was expired or erased since an earlier copy must not live on in this one.
        kept = {part.path for part in snapshot.parts}
        destination.parts.delete(
            path for path in destination.parts.paths() if _PART.fullmatch(path) and path not in kept
        )
    if snapshot.has_erasures:
        destination.catalog.compact()
    return Copied(snapshot.version_count, len(missing))


def _snapshot(source: Storage) -> snapshots.Snapshot:
    with source.catalog.reading() as db:
        return snapshots.take(db)


def _claim(destination: Storage, identity: str, shares_parts: bool) -> None:
    """Mark an empty destination as a copy of this hub. Refuse one that holds anything but an untouched copy."""
    with destination.catalog.writing() as db:
        copy_of = snapshots.copy_of(db)
        is_empty = copy_of is None and snapshots.is_empty(db)
        if is_empty and (shares_parts or not any(map(_PART.fullmatch, destination.parts.paths()))):
            snapshots.mark_as_copy(db, identity)
        elif copy_of != identity:
            raise UsageError(f"{destination.catalog.place}, or its store, holds another hub. Copy to an empty place.")
        _refuse_if_changed(db, destination)


def _refuse_if_changed(db: Connection, destination: Storage) -> None:
    if snapshots.was_written_to(db):
        raise UsageError(
            f"The copy at {destination.catalog.place} has been written to, and updating it would lose that. "
            "Copy to an empty place."
        )
