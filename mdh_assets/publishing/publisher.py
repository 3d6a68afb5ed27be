"""The one door: every attempt, from Dagster, a pipeline or `Hub.write`, is recorded and published here."""

from __future__ import annotations

import json
import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from datetime import UTC, date, datetime
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import sqlalchemy as sa

from mdh_assets.core import functions, provenance
from mdh_assets.core.errors import MdhError, Rejected, UsageError
from mdh_assets.core.records import AttemptSpec, CheckResult, Counts, Origin, Status, Version
from mdh_assets.core.refs import Stage
from mdh_assets.publishing import baseline, openlineage
from mdh_assets.publishing import erasures as erased
from mdh_assets.publishing.baseline import AnalyzedTable
from mdh_assets.steps.row_tracker import RowTracker
from mdh_assets.store.catalog import attempts, commit, liveness, manifests
from mdh_assets.store.catalog import tables as t
from mdh_assets.store.catalog.commit import Change, CommitConflict
from mdh_assets.store.catalog.connection import insert_missing
from mdh_assets.store.catalog.manifests import Manifest
from mdh_assets.store.parts import files as parts
from mdh_assets.store.storage import Storage
from mdh_assets.validation import validator
from mdh_assets.validation.gates import Gate

log = logging.getLogger(__name__)

# Dagster shows a check without a result as failed, which would point people at the wrong cause.
NOT_REACHED = CheckResult("fits_history", True, "not needed, as other checks refused the rows")


@dataclass(frozen=True)
class VersionSpec:
    """What a stage's version rests on. `as_of` is the attempt that read the source, if there is a source."""

    structure: Mapping[str, Any]
    declared: Mapping[str, Any] = field(default_factory=dict)
    inputs: Sequence[Version] = ()
    as_of: int | None = None


@dataclass(frozen=True)
class StageResult:
    """One stage's result. `digest` and `rows` are the partition's, where there is one."""

    attempt_id: int
    version: Version
    digest: str
    rows: int
    profile: Any
    terms: VersionSpec
    counts: Counts | None
    labels: Mapping[str, frozenset[str]]

    @property
    def is_new(self) -> bool:
        return self.version.attempt_id == self.attempt_id


class OpenAttempt:
    def __init__(self, storage: Storage, job: AttemptSpec, dataset_id: int, attempt_id: int) -> None:
        self.storage, self.job, self.dataset_id, self.id = storage, job, dataset_id, attempt_id
        self.outcomes: dict[Stage, StageResult] = {}
        self.counts: Counts | None = None
        self.origins: Sequence[Origin] = ()
        self.token = job.token
        self._source_checks: tuple[CheckResult, ...] = ()
        self._verdict: tuple[CheckResult, ...] = ()
        self._cleaned: Manifest | None = None
        self._labels: Mapping[str, frozenset[str]] = {}

    @property
    def checks(self) -> tuple[CheckResult, ...]:
        return (*self._source_checks, *self._verdict)

    def store(self, stage: Stage, rows: AnalyzedTable, terms: VersionSpec) -> StageResult:
        """Stores the raw or cleaned stage, which readers never get as `latest`."""
        assert stage != "validated"
        if stage == "raw":
            self._source_checks = (baseline.judge_source_schema(self.storage, self.job, rows.table),)
        content = self._write(rows)
        if stage == "cleaned":
            self._cleaned = content
        return self._commit(stage, content, terms)

    def publish(
        self,
        tracker: RowTracker,
        gates: Sequence[Gate],
        terms: Callable[[], VersionSpec],
        cleaned: AnalyzedTable | None = None,
    ) -> StageResult:
        """Checks first and commits second. `terms` may wait for the stages before this one to be stored."""
        judged, valid = judge(self.storage, self.job, tracker, gates, cleaned)
        settled = terms()
        self._labels = tracker.coercer.contract.labels(valid.table.column_names)
        self._verdict, self.counts = (*judged.checks, NOT_REACHED), judged.counts
        if judged.rejects is not None:
            self.attach("rejects", judged.rejects)
        refuse_unless_passed(self.job, self.checks)
        content = self._cleaned if self._cleaned and valid is cleaned else self._write(valid)
        try:
            self._verdict = (*judged.checks, fits_history())
            return self._commit("validated", content, settled)
        except CommitConflict as misfit:
            self._verdict = (*judged.checks, fits_history(misfit))
            raise refusal(self.job, self.checks) from None

    def note_inputs(self, stage: Stage, inputs: Sequence[Version]) -> None:
        """Records what was read before it is used, so that a failure has its inputs too."""
        if inputs:
            with self.storage.catalog.writing() as db:
                attempts.save_inputs(db, self.id, [(stage, source) for source in inputs])

    def attach(self, kind: str, table: pa.Table) -> None:
        if self.job.only_meta:
            return
        content = self.storage.parts.write(self.dataset_id, self.job.name, parts.chunk(table, in_one_part=True))

        def save(db: sa.Connection) -> None:
            erased.refuse_if_overtaken(db, self.dataset_id, self.id)
            slice_id, _ = manifests.save(db, self.dataset_id, content)
            insert_missing(db, t.attachments, attempt_id=self.id, kind=kind, slice_id=slice_id)

        self.storage.catalog.write(save)

    def _write(self, rows: AnalyzedTable) -> Manifest:
        if self.job.only_meta:
            return rows.profiled(rows.measured.without_rows())
        log.info("%s: storing %s rows", self.job, f"{rows.table.num_rows:,}")
        return rows.profiled(self.storage.parts.write(self.dataset_id, self.job.name, rows.measured))

    def _commit(self, stage: Stage, content: Manifest, terms: VersionSpec) -> StageResult:
        change = Change(self.dataset_id, stage, self.id, terms.structure, terms.declared, self.job.message)

        def save(db: sa.Connection) -> Version:
            erased.refuse_if_overtaken(db, self.dataset_id, self.id)
            version = commit.commit(db, change, self.job.partition, content, terms.as_of, self.job.force)
            attempts.save_inputs(db, self.id, [(stage, source) for source in terms.inputs])
            ending: Status = "published" if version.attempt_id == self.id else "unchanged"
            self.record(db, ending if stage == "validated" else "running")
            return version

        version = self.storage.catalog.write(save)
        self.outcomes[stage] = StageResult(
            self.id, version, content.digest, content.rows, content.profile, terms, self.counts, self._labels
        )
        return self.outcomes[stage]

    def record(self, db: sa.Connection, status: Status, error: BaseException | None = None) -> None:
        facts: dict[str, Any] = {"status": status, "token": self.token}
        if self.counts:
            facts["counts"] = asdict(self.counts)
        if self.origins:
            facts["origins"] = [asdict(origin) for origin in self.origins]
        if isinstance(error, MdhError):
            facts |= {"error": error.public, "private": error.private, "transient": error.retry_can_help}
        elif error:
            facts |= {"error": f"{self.job} {functions.describe_failure(error)}.", "private": str(error)}
        if status != "running":
            facts["ended_at"] = datetime.now(UTC)
            attempts.save_checks(db, self.id, self.checks)
        attempts.update(db, self.id, **facts)


@contextmanager
def attempt(storage: Storage, job: AttemptSpec) -> Iterator[OpenAttempt]:
    """Records an attempt from its start, and what came of it however it ends."""
    code = {"code": job.code, "git_commit": provenance.git_commit(), "run_id": job.run_id, "token": job.token}
    emits = openlineage.wanted()
    with storage.catalog.writing() as db:
        dataset_id = attempts.claim_dataset(db, job.name, job.by_pipeline)
        attempt_id = attempts.start(db, dataset_id, partition=job.partition, judges=job.judges, **code)
    opened = OpenAttempt(storage, job, dataset_id, attempt_id)
    try:
        with liveness.beating(storage.catalog, t.attempts, attempt_id):
            yield opened
    except BaseException as error:
        status: Status = (
            "rejected" if isinstance(error, Rejected) else "failed" if isinstance(error, Exception) else "killed"
        )
        # If the catalog is what failed, the first error is the one to report.
        with suppress(MdhError), storage.catalog.writing() as db:
            # A commit whose reply was lost has happened all the same.
            if db.scalar(sa.select(t.attempts.c.status).filter_by(id=attempt_id)) == "running":
                opened.record(db, status, error)
        raise
    else:
        if not job.judges:
            with storage.catalog.writing() as db:
                opened.record(db, "stored")
    finally:
        if emits:
            openlineage.emit(storage, attempt_id)


def judge(
    storage: Storage, job: AttemptSpec, tracker: RowTracker, gates: Sequence[Gate], cleaned: AnalyzedTable | None = None
) -> tuple[validator.Verdict, AnalyzedTable]:
    """The verdict, and the valid rows. Those are `cleaned` itself if none was rejected."""
    log.info("%s: checking %s rows", job, f"{tracker.table.num_rows:,}")
    sifted = validator.sift(tracker)
    valid = cleaned if cleaned and cleaned.table is sifted.tracker.table else AnalyzedTable(sifted.tracker.table)
    drift = partial(baseline.judge_drift, storage, job, valid, tracker.coercer.contract)
    return validator.judge(sifted, gates, drift, job.force), valid


def fits_history(misfit: CommitConflict | None = None) -> CheckResult:
    return CheckResult("fits_history", misfit is None, str(misfit or "not rolled back, and of the dataset's types"))


def refuse_unless_passed(job: AttemptSpec, checks: Sequence[CheckResult]) -> None:
    if any(check.blocks for check in checks):
        raise refusal(job, checks)


def refusal(job: AttemptSpec, checks: Sequence[CheckResult]) -> Rejected:
    failed = [check for check in checks if check.blocks]
    lines = [
        f"{job} was rejected, and `latest` has not moved.",
        *(f"  {check.name}: {check.summary}" for check in failed),
    ]
    if not job.only_meta and any(check.figures.get("rejected") for check in checks):
        lines.append(f"`mdh rejects {job.name}` shows the rejected rows, with their rules.")
    return Rejected("\n".join(lines), "\n".join(check.private for check in failed if check.private), checks)


def declare(**declared: Any) -> dict[str, Any]:
    """Declared metadata as the catalog holds it: JSON, with nothing empty."""

    def plain(value: Any) -> Any:
        if isinstance(value, date):
            return value.isoformat()
        if isinstance(value, set | frozenset):
            return sorted(value)
        if isinstance(value, np.generic):
            return value.item()
        raise TypeError(f"{type(value).__name__} is not supported")

    if not isinstance(declared.get("meta") or {}, Mapping):
        raise UsageError('meta is a dict, as in meta={"batch": 7}.')
    try:
        return dict(json.loads(json.dumps({k: v for k, v in declared.items() if v}, default=plain, allow_nan=False)))
    except (TypeError, ValueError) as error:
        raise UsageError(f"meta holds text, finite numbers, booleans, times, lists and dicts: {error}.") from None
