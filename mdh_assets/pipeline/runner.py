"""Carries out any of a pipeline's three stages. Dagster and `Pipeline.run` both come here."""

from __future__ import annotations

import logging
from collections.abc import Callable, Collection
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import sqlalchemy as sa

from mdh_assets.core.errors import NotFound
from mdh_assets.core.records import SOURCE_CHECK, Attempt, AttemptSpec, CheckResult, Version
from mdh_assets.core.refs import STAGES, Ref, Stage
from mdh_assets.hub import reading
from mdh_assets.parsing.coercer import Coercer
from mdh_assets.publishing import erasures as erased
from mdh_assets.publishing import publisher
from mdh_assets.publishing.baseline import AnalyzedTable, judge_source_schema
from mdh_assets.publishing.dry_run import DryRunResult, rehearse
from mdh_assets.publishing.publisher import OpenAttempt, StageResult, VersionSpec
from mdh_assets.sources.base import Extract, ReadRequest
from mdh_assets.steps.row_tracker import RowTracker
from mdh_assets.store.catalog import attempts, history, manifests
from mdh_assets.store.catalog import tables as t
from mdh_assets.store.catalog.attempts import StageOutput
from mdh_assets.store.storage import Storage

if TYPE_CHECKING:
    from mdh_assets.pipeline.declaration import Pipeline

log = logging.getLogger(__name__)

# The stage before, as a call that waits until it is stored.
Upstream = Callable[[], StageOutput]


class Run:
    """One run of one pipeline. What it achieved stays readable after `execute` has raised."""

    def __init__(self, pipeline: Pipeline, storage: Storage, job: AttemptSpec) -> None:
        self.pipeline, self.storage, self.job = pipeline, storage, job
        self.partition = pipeline.partition(job.partition)
        self.column_sources: dict[str, str] = {}
        self._inputs: list[Version] = []
        self.attempt: OpenAttempt | None = None

    @property
    def outcomes(self) -> dict[Stage, StageResult]:
        return self.attempt.outcomes if self.attempt else {}

    def execute(self, stages: Collection[Stage]) -> None:
        """Frames pass from stage to stage in memory, and each is stored while the next is worked out."""
        job = replace(self.job, judges="validated" in stages)
        with publisher.attempt(self.storage, job) as attempt, ThreadPoolExecutor(1) as background:
            self.attempt = attempt
            storing: list[Future[StageOutput]] = []
            cleaned = None
            if "raw" in stages:
                extract = self._extract()
                attempt.origins, attempt.token = extract.origins, extract.token or attempt.token
                storing.append(background.submit(self._store, attempt, "raw", AnalyzedTable(extract.table), None))
                upstream: Upstream = storing[-1].result
            elif "cleaned" in stages:
                extract, upstream = self._stored_raw()
                attempt.origins = extract.origins

            if "cleaned" in stages:
                tracker = self._clean(extract)
                attempt.counts = tracker.counts
                cleaned, self.column_sources = AnalyzedTable(tracker.table), tracker.column_sources()
                storing.append(background.submit(self._store_cleaned, attempt, tracker, cleaned, upstream))
                upstream = storing[-1].result
            elif "validated" in stages:
                tracker, upstream = self._stored_cleaned()
                attempt.origins = attempt.origins or tracker.origins

            def terms() -> VersionSpec:
                for stage in storing:
                    stage.result()
                return self._terms("validated", upstream)

            if "validated" in stages:
                attempt.publish(tracker, self.pipeline.gates, terms, cleaned)
            else:
                terms()

    def rehearse(self, from_source: bool) -> DryRunResult:
        """Judges the source's rows, or else the stored cleaned stage, and stores nothing."""
        if from_source:
            tracker = self._clean(self._extract())
            structure = {name: value for stage in STAGES for name, value in self.pipeline.structure(stage).items()}
            terms = VersionSpec(structure, self.pipeline.declared)
        else:
            tracker, upstream = self._stored_cleaned()
            terms = self._terms("validated", upstream)
        result = rehearse(self.storage, self.job, tracker, self.pipeline.gates, terms)
        source_checks = [judge_source_schema(self.storage, self.job, tracker.raw)] if from_source else []
        return replace(result, checks=(*source_checks, *result.checks))

    def last_source_check(self) -> CheckResult:
        """How the stored raw stage compared with the one before it."""
        recorded = (check for check in self._last_output("raw")[1].checks if check.name == SOURCE_CHECK)
        return next(recorded, CheckResult(SOURCE_CHECK, True, "no result was recorded", blocking=False))

    def _extract(self) -> Extract:
        log.info("%s: reading %s", self.job, self.pipeline.source.describe())
        source, layout = self.pipeline.source, self.pipeline.layout
        tables = {}
        for argument, wanted in source.inputs.items():
            version = reading.for_run(self.storage, wanted.ref, self.job.run_id)
            alike = layout and version.structure.get("partitions") == layout
            tables[argument] = reading.table(self.storage, version, partitions=self.job.partition if alike else None)
            self._inputs.append(version)
        if self.attempt:
            self.attempt.note_inputs("raw", self._inputs)
            if self._inputs:
                (self.attempt.token,) = reading.content_tokens(self.storage, self._inputs, layout, [self.job.partition])
        if self.job.token:
            source.await_arrival(ReadRequest(partition=self.partition), self.job.token, self.pipeline.poll_seconds)
        extract = source.read(ReadRequest(self.pipeline.contract.names, self.partition, tables, self._previous_raw))
        return erased.left_out(self._erasures, extract)

    def _previous_raw(self) -> Extract | None:
        try:
            return self._stored_raw()[0]
        except NotFound:
            return None

    def _ledger(self, raw: Extract) -> RowTracker:
        coercer = Coercer(self.pipeline.contract, self.pipeline.source.parse_options, self._siblings())
        return RowTracker.open(coercer, raw.table, raw.origins)

    def _siblings(self) -> pa.Schema | None:
        if self.partition is None:
            return None
        with suppress(NotFound), self.storage.catalog.reading() as db:
            head = history.resolve(db, Ref(self.job.name))
            if head.structure.get("partitions"):
                return manifests.load_schema(db, head.schema_id)
        return pa.schema([])

    def _clean(self, raw: Extract) -> RowTracker:
        log.info("%s: cleaning %s rows", self.job, f"{raw.table.num_rows:,}")
        return erased.dropped(self._erasures, self._ledger(raw).cleaned(self.pipeline.steps))

    @cached_property
    def _erasures(self) -> list[erased.Erasure]:
        return erased.of_dataset(self.storage, self.job.name)

    def _is_amended(self, attempt: Attempt) -> bool:
        """An erasure has since moved the rows that this attempt numbered."""
        return any(erasure.after_attempt >= attempt.id for erasure in self._erasures)

    def _terms(self, stage: Stage, upstream: Upstream | None) -> VersionSpec:
        declared = self.pipeline.declared if stage == "validated" else {}
        if upstream is None:
            return VersionSpec(
                self.pipeline.structure(stage), declared, self._inputs, self.attempt.id if self.attempt else None
            )
        before = upstream()
        return VersionSpec(
            {**before.structure, **self.pipeline.structure(stage)}, declared, [before.version], before.as_of
        )

    def _store(self, attempt: OpenAttempt, stage: Stage, rows: AnalyzedTable, upstream: Upstream | None) -> StageOutput:
        terms = self._terms(stage, upstream)
        return StageOutput(
            attempt.id, attempt.store(stage, rows, terms).version, terms.as_of or attempt.id, terms.structure
        )

    def _store_cleaned(
        self, attempt: OpenAttempt, tracker: RowTracker, rows: AnalyzedTable, upstream: Upstream
    ) -> StageOutput:
        """With all that the validated stage needs to account for every row, should it run by itself later."""
        if (untyped := tracker.all_rejects()) is not None:
            attempt.attach("untyped", untyped)
        increments = np.diff(tracker.trace, prepend=-1)
        if (increments != 1).any():
            attempt.attach("trace", pa.table({"increment": increments}))
        return self._store(attempt, "cleaned", rows, upstream)

    def _stored_raw(self) -> tuple[Extract, Upstream]:
        output, made_by = self._last_output("raw")
        unplaced = [replace(origin, rows=0, numbering=()) for origin in made_by.origins]
        return Extract(
            self._rows(output.version), unplaced if self._is_amended(made_by) else made_by.origins
        ), lambda: output

    def _stored_cleaned(self) -> tuple[RowTracker, Upstream]:
        output, made_by = self._last_output("cleaned")
        if self._is_amended(made_by):
            raise NotFound(f"Rows were erased since {self.job} was cleaned. Materialize {self.job.name}/cleaned again.")
        with self.storage.catalog.reading() as db:
            read = sa.select(t.inputs.c.version_id).filter_by(attempt_id=made_by.id, stage="cleaned")
            raw = history.by_id(db, db.execute(read).scalar_one())
        table = self._rows(output.version)
        untyped, trace = (reading.attached(self.storage, made_by.id, kind) for kind in ("untyped", "trace"))
        assert made_by.counts is not None
        tracker = replace(
            self._ledger(Extract(self._rows(raw), made_by.origins)),
            table=table,
            trace=np.arange(table.num_rows) if trace is None else trace[0].to_numpy().cumsum() - 1,
            counts=replace(made_by.counts, rejected=0 if untyped is None else untyped.num_rows),
            rejects=() if untyped is None else (untyped,),
        )
        return tracker, lambda: output

    def _last_output(self, stage: Stage) -> tuple[StageOutput, Attempt]:
        """That of this Dagster run, if it has one; else the newest."""
        a = t.attempts.c
        own: list[list[Any]] = [[a.run_id == self.job.run_id]] if self.job.run_id else []
        with self.storage.catalog.reading() as db:
            dataset_id = history.dataset_id(db, self.job.name)
            for conditions in (*own, []):
                if output := attempts.last_output(
                    db, dataset_id, stage, a.partition == self.job.partition, *conditions
                ):
                    return output, attempts.find(db, a.id == output.attempt_id)[0]
        raise NotFound(f"{self.job} has no {stage} version to go on from. Materialize {self.job.name}/{stage} first.")

    def _rows(self, version: Version) -> pa.Table:
        with self.storage.catalog.reading() as db:
            member = history.members(db, version, self.job.partition)[self.job.partition]
        return reading.of_slice(self.storage, member.slice_id, version.ref)
