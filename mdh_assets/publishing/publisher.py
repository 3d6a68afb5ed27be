"""The one commit path. Every version is made by `Publisher._commit`, whoever asks for it.

Dagster, `Pipeline.run`, `Hub.write` and a rollback each `begin` an attempt, and a dry run uses a subclass:

    with publisher.begin(storage, spec) as attempt:
        validated = attempt.validate(rows, contract, gates)
        attempt.publish(validated, version_spec)
"""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Literal, TypeVar

import pyarrow as pa

from mdh_assets.core import functions, provenance
from mdh_assets.core.errors import MdhError, Rejected
from mdh_assets.core.records import (
    AttemptSpec,
    CheckResult,
    Counts,
    Origin,
    Status,
    Version,
)
from mdh_assets.core.refs import Stage
from mdh_assets.profiling import loggable
from mdh_assets.publishing import openlineage
from mdh_assets.publishing.analysis import AnalyzedTable
from mdh_assets.publishing.baseline import PublishedHistory
from mdh_assets.publishing.version_spec import VersionSpec
from mdh_assets.steps.row_tracker import RowTracker
from mdh_assets.store.catalog import (
    Connection,
    attempts,
    commit,
    datasets,
    edges,
    erasures,
    journal,
    liveness,
    manifests,
)
from mdh_assets.store.catalog.commit import CommitConflict, CommitSpec, ReplacePartition, Restore
from mdh_assets.store.catalog.manifests import Manifest
from mdh_assets.store.parts.chunked import ChunkedTable, chunk
from mdh_assets.store.storage import Storage
from mdh_assets.validation import validator
from mdh_assets.validation.contract import Contract
from mdh_assets.validation.gates import Gate

log = logging.getLogger(__name__)
T = TypeVar("T")
_FITS_HISTORY = CheckResult(
    "fits_history", True, "These rows were not rolled back, and their types match any other partitions."
)
_FORCED = replace(_FITS_HISTORY, summary="The run was forced, so rolled-back rows and new column types are allowed.")
# Dagster shows a check without a result as failed, which would point people at the wrong cause.
_NOT_REACHED = replace(_FITS_HISTORY, summary="This check was not needed, as other checks refused the rows.")


@dataclass(frozen=True)
class ValidatedRows:
    """The rows that met the contract, and the results of the checks that decide whether they may be published."""

    valid: AnalyzedTable
    checked: validator.ContractResult
    checks: tuple[CheckResult, ...]


@dataclass(frozen=True)
class StageResult:
    """What an attempt left at one stage. `content` is just the partition that it wrote, where there are partitions."""

    attempt_id: int
    version: Version
    content: Manifest
    spec: VersionSpec
    counts: Counts | None
    labels: Mapping[str, frozenset[str]]

    @property
    def is_new(self) -> bool:
        return self.version.attempt_id == self.attempt_id


class Publisher:
    """Stores and publishes for one attempt. Its caller fills in `origins`, `token`, `counts` and `source_checks`."""

    id: int
    dataset_id: int

    def __init__(self, storage: Storage, spec: AttemptSpec) -> None:
        self.storage, self.spec = storage, spec
        self.results: dict[Stage, StageResult] = {}
        self.origins: Sequence[Origin] = ()
        self.token = spec.token
        self.counts: Counts | None = None
        self.source_checks: tuple[CheckResult, ...] = ()
        self._validation_checks: tuple[CheckResult, ...] = ()
        self._last_written: tuple[AnalyzedTable, Manifest] | None = None

    @property
    def checks(self) -> tuple[CheckResult, ...]:
        return (*self.source_checks, *self._validation_checks)

    def note_inputs(self, stage: Stage, inputs: Sequence[Version]) -> None:
        """Record what was read before it is used, so that a failed attempt has its inputs too."""
        if inputs:
            self._transact(lambda db: edges.save_inputs(db, self.id, stage, inputs))

    def store(self, stage: Literal["raw", "cleaned"], rows: AnalyzedTable, version_spec: VersionSpec) -> StageResult:
        """Store the raw or the cleaned stage. They need no checks, since a dataset's bare name never means them."""
        return self._commit_rows(stage, rows, version_spec, {})

    def validate(
        self, rows: RowTracker, contract: Contract, gates: Sequence[Gate], cleaned: AnalyzedTable | None = None
    ) -> ValidatedRows:
        """Check rows against the contract and the gates. If none is rejected, the work done on `cleaned` is reused."""
        log.info("%s: checking %s rows", self.spec, f"{rows.table.num_rows:,}")
        checked = validator.apply_contract(rows, contract)
        valid = cleaned if cleaned and cleaned.table is checked.rows.table else AnalyzedTable(checked.rows.table)
        history = PublishedHistory(self.storage, self.spec, valid, contract)
        return ValidatedRows(valid, checked, validator.apply_gates(checked, gates, history, self.spec.force))

    def publish(self, rows: ValidatedRows, version_spec: VersionSpec) -> StageResult:
        """Make the valid rows `latest`, or raise `Rejected` if a blocking check has failed."""
        self._validation_checks, self.counts = (*rows.checks, _NOT_REACHED), rows.checked.rows.counts
        if rows.checked.rejects is not None:
            self.attach("rejects", rows.checked.rejects)
        refuse_unless_passed(self.spec, self.checks)
        # The parts are written first, so that a full disk is not recorded as a result of `fits_history`.
        self._write(rows.valid)
        try:
            self._validation_checks = (*rows.checks, _FORCED if self.spec.force else _FITS_HISTORY)
            return self._commit_rows("validated", rows.valid, version_spec, rows.checked.labels)
        except CommitConflict as conflict:
            self._validation_checks = (*rows.checks, _misfit(str(conflict), rows))
            raise _refusal(self.spec, self.checks) from None

    def restore(self, target: Version) -> Version:
        """Make an earlier version's rows `latest` again. They passed their checks when they were first published."""
        return self._commit(target.stage, Restore(target), VersionSpec(target.structure, target.declared, [target]))

    def attach(self, kind: attempts.AttachmentKind, table: pa.Table) -> None:
        """Keep a table with the attempt, rather than in a version."""
        if not self._keeps_rows:
            return
        content = self._write_parts(chunk(table, in_one_part=True))

        def save(db: Connection) -> None:
            erasures.refuse_if_overtaken(db, self.dataset_id, self.id)
            attempts.attach(db, self.id, kind, manifests.save(db, self.dataset_id, content)[0])

        self._transact(save)

    @property
    def _keeps_rows(self) -> bool:
        return not self.spec.only_meta

    def _write(self, rows: AnalyzedTable) -> Manifest:
        """Write and sync the parts, unless these same rows were the last to be written."""
        if self._last_written is None or self._last_written[0] is not rows:
            if self._keeps_rows:
                log.info("%s: storing %s rows", self.spec, f"{rows.table.num_rows:,}")
                content = self._write_parts(rows.chunked)
            else:
                content = replace(rows.chunked.without_rows(), has_rows=not self.spec.only_meta)
            self._last_written = rows, rows.with_profile(content)
        return self._last_written[1]

    def _write_parts(self, chunked: ChunkedTable) -> Manifest:
        with self.storage.catalog.writing() as db:
            erasures.refuse_if_overtaken(db, self.dataset_id, self.id)
        return self.storage.parts.write(self.dataset_id, self.spec.name, chunked)

    def _commit_rows(
        self, stage: Stage, rows: AnalyzedTable, version_spec: VersionSpec, labels: Mapping[str, frozenset[str]]
    ) -> StageResult:
        content = self._write(rows)
        change = ReplacePartition(self.spec.partition, content, version_spec.read_by, self.spec.force)
        version = self._commit(stage, change, version_spec)
        self.results[stage] = StageResult(self.id, version, content, version_spec, self.counts, labels)
        return self.results[stage]

    def _commit(self, stage: Stage, change: commit.Change, version_spec: VersionSpec) -> Version:
        """Number the version and record the attempt's progress, in one transaction."""

        def transaction(db: Connection) -> Version:
            erasures.refuse_if_overtaken(db, self.dataset_id, self.id)
            spec = CommitSpec(
                self.dataset_id,
                stage,
                self.id,
                version_spec.structure,
                version_spec.declared,
                version_spec.inputs,
                provenance.author(),
                self.spec.message,
            )
            version = commit.commit(db, spec, change)
            made = version if version.attempt_id == self.id else None
            if stage == "validated":
                self._end(db, "published" if made else "unchanged")
            else:
                attempts.save_progress(db, self.id, self.token, self.counts, self.origins)
            if made or stage == "validated":
                journal.record_attempt(db, self.id, made)
            return version

        return self._transact(transaction)

    def _transact(self, work: Callable[[Connection], T]) -> T:
        return self.storage.catalog.write(work)

    def _start(self, db: Connection, git: provenance.GitState) -> None:
        self.dataset_id = datasets.claim(db, self.spec)
        self.id = attempts.start(db, self.dataset_id, self.spec, git)

    def _end(self, db: Connection, status: Status, error: MdhError | None = None) -> None:
        attempts.save_progress(db, self.id, self.token, self.counts, self.origins)
        attempts.end(db, self.id, status, self.checks, error)

    def _end_unless_committed(self, status: Status, error: MdhError | None = None) -> None:
        with self.storage.catalog.writing() as db:
            # A commit whose reply was lost has happened all the same.
            if not attempts.has_ended(db, self.id):
                self._end(db, status, error)
                journal.record_attempt(db, self.id)


@contextmanager
def begin(storage: Storage, spec: AttemptSpec) -> Iterator[Publisher]:
    """Record an attempt from its start, and record what came of it however it ends."""
    git, emits_lineage, attempt = provenance.git_state(), openlineage.is_set_up(), Publisher(storage, spec)
    storage.prepare_to_write()
    with storage.catalog.writing() as db:
        attempt._start(db, git)
    catalog_failed = False
    try:
        with liveness.heartbeat(storage.catalog, "attempts", attempt.id):
            yield attempt
    except BaseException as error:
        status: Status = (
            "rejected" if isinstance(error, Rejected) else "failed" if functions.is_failure(error) else "killed"
        )
        known = (
            error
            if isinstance(error, MdhError)
            else MdhError(f"{spec} {functions.describe_failure(error)}.", str(error))
        )
        # If the catalog is what failed, the first error is the one to report.
        try:
            attempt._end_unless_committed(status, known)
        except MdhError:
            catalog_failed = True
        raise
    else:
        if not spec.validates:
            attempt._end_unless_committed("stored")
    finally:
        if not catalog_failed:
            storage.flush_journal()
        if emits_lineage:
            openlineage.emit(storage, attempt.id)


def _misfit(reason: str, rows: ValidatedRows) -> CheckResult:
    """Return the failed `fits_history` check, whose summary names only the columns that may be logged."""
    summary = loggable.type_name(reason)
    for name, shown in loggable.shown(rows.valid.table.column_names, rows.checked.named).items():
        summary = summary.replace(f"Column {name!r}", f"Column {shown!r}")
    return replace(_FITS_HISTORY, passed=False, summary=summary, private="" if summary == reason else reason)


def refuse_unless_passed(spec: AttemptSpec, checks: Sequence[CheckResult]) -> None:
    if any(check.blocks for check in checks):
        raise _refusal(spec, checks)


def _refusal(spec: AttemptSpec, checks: Sequence[CheckResult]) -> Rejected:
    failed = [check for check in checks if check.blocks]
    lines = [
        f"{spec} was rejected, and `latest` has not moved.",
        *(f"  {check.name}: {check.summary}" for check in failed),
    ]
    if not spec.only_meta and any(check.figures.get("rejected") for check in checks):
        lines.append(f"`mdh rejects {spec.name}` shows the rejected rows, with their rules.")
    return Rejected("\n".join(lines), "\n".join(check.private for check in failed if check.private), checks)
