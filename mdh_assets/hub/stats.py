"""What stored profiles say: a version's statistics, and its drift from another."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import sqlalchemy as sa

from mdh_assets.core.records import Version
from mdh_assets.hub import reading
from mdh_assets.profiling import drift as drifting
from mdh_assets.profiling import profile as profiling
from mdh_assets.store.catalog import manifests
from mdh_assets.store.catalog.history import Member
from mdh_assets.store.storage import Storage


def of_members(db: sa.Connection, members: Iterable[Member]) -> profiling.Profile:
    """Each partition was profiled when it was written, so no rows are read."""
    ids = [member.slice_id for member in members]
    saved = manifests.profiles(db, ids)
    return profiling.merge([profiling.Profile.from_json(saved[slice_id]) for slice_id in ids])


def profile(storage: Storage, version: Version, partitions: str | Sequence[str] | None = None) -> profiling.Profile:
    with storage.catalog.reading() as db:
        return of_members(db, reading.chosen(db, version, partitions))


def drift(storage: Storage, a: Version, b: Version) -> drifting.Drift:
    return drifting.compare(profile(storage, a), profile(storage, b), ignore=b.key)
