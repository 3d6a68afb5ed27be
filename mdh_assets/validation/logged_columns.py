"""The columns of a stored version, as logs may show them.

Only a run sees the contract and the header as it arrived, so its `contract` check records the names that may be logged.
"""

from __future__ import annotations

from collections.abc import Collection

from mdh_assets.core.records import Column, Version
from mdh_assets.profiling import loggable
from mdh_assets.store.catalog import Connection, attempts, versions

FIGURE = "loggable_columns"
# An attempt that failed before its checks has recorded no names, and neither has a rollback.
_RECENT_ATTEMPTS = 10


def names(db: Connection, version: Version) -> set[str]:
    """Return the names that the version's attempt, or a recent one on its dataset, found fit to be logged."""
    found = [
        attempts.by_id(db, version.attempt_id),
        *attempts.of_dataset(db, version.dataset_id, None, _RECENT_ATTEMPTS),
    ]
    recorded = (name for attempt in found for check in attempt.checks for name in check.figures.get(FIGURE, ()))
    return {*version.key, *version.declared.get("descriptions", ()), *recorded}


def of(db: Connection, version: Version, declared: Collection[str] = ()) -> dict[str, Column]:
    """Return each column as logs may show it, by its real name. `declared` are further names that may be logged."""
    columns = versions.columns(db, version)
    shown = loggable.shown((column.name for column in columns), {*declared, *names(db, version)})
    return {
        column.name: Column(shown[column.name], loggable.type_name(column.type), column.description)
        for column in columns
    }
