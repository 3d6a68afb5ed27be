"""A dry run takes the same path as a real one. It writes no part, and its transaction is rolled back."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from mdh_assets.core.errors import NotFound, Rejected
from mdh_assets.core.provenance import GitState
from mdh_assets.core.records import (
    AttemptSpec,
    CheckResult,
    Counts,
    Version,
)
from mdh_assets.core.refs import Stage
from mdh_assets.publishing.publisher import Publisher, ValidatedRows
from mdh_assets.publishing.version_spec import VersionSpec
from mdh_assets.store.catalog import Connection
from mdh_assets.store.catalog.commit import FIRST_LABEL
from mdh_assets.store.storage import Storage

T = TypeVar("T")


@dataclass(frozen=True)
class DryRunResult:
    """What a run would do.

    Attributes:
        counts: How many rows came in, and what became of them.
        checks: The result of every check.
        label: The label that `latest` would have, or None if the rows would be rejected.
        is_new: Whether the run would make a version.
    """

    counts: Counts
    checks: tuple[CheckResult, ...]
    label: str | None = None
    is_new: bool = False


class DryRun(Publisher):
    def __init__(self, storage: Storage, spec: AttemptSpec) -> None:
        storage.check(for_writing=True)
        super().__init__(storage, spec)

    def try_publishing(self, rows: ValidatedRows, version_spec: VersionSpec) -> DryRunResult:
        counts = rows.checked.rows.counts
        try:
            result = self.publish(rows, replace(version_spec, read_by=None))
        except Rejected:
            return DryRunResult(counts, self.checks)
        except NotFound:
            # There is no hub yet, and a dry run must not make one.
            return DryRunResult(counts, self.checks, FIRST_LABEL, True)
        return DryRunResult(counts, self.checks, result.version.label, result.is_new)

    def note_inputs(self, stage: Stage, inputs: Sequence[Version]) -> None:
        """Record nothing, since the attempt itself is not recorded."""

    @property
    def _keeps_rows(self) -> bool:
        return False

    def _transact(self, work: Callable[[Connection], T]) -> T:
        def with_attempt(db: Connection) -> T:
            self._start(db, GitState())
            return work(db)

        return self.storage.catalog.write(with_attempt, dry_run=True)
