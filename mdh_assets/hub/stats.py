"""A version's statistics, and its drift from another version, both from stored profiles."""

from __future__ import annotations

from collections.abc import Sequence

from mdh_assets.core.records import Version
from mdh_assets.hub import reading
from mdh_assets.profiling import drift as drifting
from mdh_assets.profiling import profile as profiling
from mdh_assets.publishing import baseline
from mdh_assets.store.storage import Storage


def profile(storage: Storage, version: Version, partitions: str | Sequence[str] | None = None) -> profiling.Profile:
    with storage.catalog.reading() as db:
        return baseline.stored_profile(db, reading.chosen(db, version, partitions))


def drift(storage: Storage, a: Version, b: Version) -> drifting.Drift:
    return drifting.compare(profile(storage, a), profile(storage, b), ignore=b.key)
