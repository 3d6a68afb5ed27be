"""Runs a pipeline: read, type, transform, validate, publish. Dagster and `Pipeline.run` both come here."""

from __future__ import annotations

import logging
from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from mdh_assets.core.records import (
    AttemptSpec,
    Version,
)
from mdh_assets.core.refs import STAGES, Stage
from mdh_assets.hub import reading
from mdh_assets.hub.maintenance import erase_guard, erase_screen
from mdh_assets.parsing.coercer import Coercer
from mdh_assets.pipeline import source_check
from mdh_assets.pipeline.spec import PipelineSpec
from mdh_assets.pipeline.stage_writer import StageWriter, version_spec_after
from mdh_assets.pipeline.stored_stages import StoredStages
from mdh_assets.publishing import erased
from mdh_assets.publishing.dry_run import DryRun, DryRunResult
from mdh_assets.publishing.publisher import Publisher
from mdh_assets.publishing.version_spec import VersionSpec
from mdh_assets.sources.base import Extract, ReadRequest
from mdh_assets.steps.row_tracker import RowTracker
from mdh_assets.store.storage import Storage

log = logging.getLogger(__name__)


class Runner:
    """One run of one pipeline. `attempt` and `column_sources` stay readable after `run` has raised."""

    def __init__(self, pipeline: PipelineSpec, storage: Storage, spec: AttemptSpec) -> None:
        pipeline.partitioning.check(spec.partition)
        self._pipeline, self._storage, self._spec = pipeline, storage, spec
        self.stored = StoredStages(storage, spec)
        self.attempt: Publisher | None = None
        self.column_sources: dict[str, str] = {}

    def run(self, stages: Collection[Stage] = STAGES) -> Publisher:
        """Run these stages. Rows pass between them in memory, and a stage that is left out is loaded from the hub."""
        pipeline, spec = self._pipeline, replace(self._spec, validates="validated" in stages)
        with erase_guard.begin(self._storage, spec) as attempt, ThreadPoolExecutor(1) as thread:
            self.attempt = attempt
            writer, cleaned, rows = StageWriter(pipeline, attempt, thread), None, None
            if "raw" not in stages or {"cleaned", "validated"}.intersection(stages) == {"validated"}:
                erase_guard.refuse_stored_rows(attempt)

            if "raw" in stages:
                inputs = self._inputs()
                erase_guard.note_inputs(attempt, "raw", inputs)
                raw, rows = self._store_raw(attempt, writer, inputs, "cleaned" in stages)
            elif "cleaned" in stages:
                raw, output = self.stored.raw()
                attempt.origins = raw.origins
                writer.continue_from(output)

            if "cleaned" in stages:
                rows = rows or erase_screen.after_steps(self.stored.erasures, self._clean(raw))
                attempt.counts, self.column_sources = rows.counts, rows.column_sources()
                cleaned = writer.store_cleaned(rows)
            elif "validated" in stages:
                rows, output = self.stored.cleaned(self._coercer())
                attempt.origins = attempt.origins or rows.origins
                writer.continue_from(output)

            if "validated" in stages:
                assert rows is not None
                validated = attempt.validate(rows, pipeline.contract, pipeline.gates, cleaned)
                attempt.publish(validated, version_spec_after(pipeline, "validated", writer.wait()))
            writer.wait()
        return attempt

    def dry_run(self) -> DryRunResult:
        """Check the source's rows, and store nothing."""
        pipeline, attempt = self._pipeline, DryRun(self._storage, self._spec)
        raw, rows = self._screen(self._read(attempt, self._inputs()))
        attempt.origins = raw.origins
        attempt.source_checks = (source_check.compare_with_last(self._storage, self._spec, raw.table),)
        rows = rows or erase_screen.after_steps(self.stored.erasures, self._clean(raw))
        structure = {name: value for stage in STAGES for name, value in pipeline.structure(stage).items()}
        validated = attempt.validate(rows, pipeline.contract, pipeline.gates)
        return attempt.try_publishing(validated, VersionSpec(structure, pipeline.declared))

    def check_stored(self) -> DryRunResult:
        """Check the stored cleaned stage, and store nothing. Dagster asks for this when only checks are selected."""
        pipeline, attempt = self._pipeline, DryRun(self._storage, self._spec)
        rows, output = self.stored.cleaned(self._coercer())
        validated = attempt.validate(rows, pipeline.contract, pipeline.gates)
        return attempt.try_publishing(validated, version_spec_after(pipeline, "validated", output))

    def _inputs(self) -> list[Version]:
        wanted = self._pipeline.source.inputs.values()
        return [reading.for_run(self._storage, each.ref, self._spec.run_id) for each in wanted]

    def _store_raw(
        self, attempt: Publisher, writer: StageWriter, inputs: Sequence[Version], will_clean: bool
    ) -> tuple[Extract, RowTracker | None]:
        """Store the source's rows, less those of erased people. Return them, and the cleaned rows if they were made."""
        erasures, source_rows = self.stored.erasures, self._read(attempt, inputs)
        named = self._by_name(source_rows)
        attempt.origins = named.origins
        is_enough = not self._pipeline.steps or erase_screen.names_are_enough(erasures, source_rows)
        raw, rows = named, None
        try:
            if will_clean or not is_enough or any(erasure.stage for erasure in erasures):
                raw, rows = self._screen(source_rows, named)
        except Exception:
            # Raw shows why the steps failed, but it is kept only if it is known to be free of erased people.
            if is_enough:
                writer.store_raw(named.table, inputs)
            raise
        attempt.origins = raw.origins
        writer.store_raw(raw.table, inputs)
        return raw, rows

    def _screen(self, source_rows: Extract, named: Extract | None = None) -> tuple[Extract, RowTracker | None]:
        """Leave out erased people. Steps may rename or compute the column, so any steps are run to recognise them."""
        erasures = self.stored.erasures
        named = named or self._by_name(source_rows)
        if erasures and self._pipeline.steps:
            return erase_screen.through_steps(erasures, source_rows, named, self._clean)
        return named, None

    def _by_name(self, source_rows: Extract) -> Extract:
        """Leave out the erased people that the source's own columns show. Without steps, no column is renamed."""
        applying = erased.before_steps if self._pipeline.steps else erased.after_steps
        return erased.remove_from_source(applying(self.stored.erasures), source_rows)

    def _read(self, attempt: Publisher, inputs: Sequence[Version]) -> Extract:
        """Return the source's rows, given the versions of the datasets that it reads."""
        source, partitioning, spec = self._pipeline.source, self._pipeline.partitioning, self._spec
        log.info("%s: reading %s", spec, source.describe())
        tables = {}
        for argument, version in zip(source.inputs, inputs, strict=True):
            same_partitioning = partitioning and version.partitioning == partitioning.recorded
            tables[argument] = reading.table(
                self._storage, version, partitions=spec.partition if same_partitioning else None
            )
        if inputs:
            (attempt.token,) = reading.content_tokens(self._storage, inputs, partitioning.recorded, [spec.partition])
        partition = partitioning.partition(spec.partition)
        if spec.token:
            # A sensor launched this run, and its token says what the source held then.
            source.await_arrival(ReadRequest(partition=partition), spec.token, self._pipeline.poll_seconds)
        raw = source.read(ReadRequest(self._pipeline.contract.names, partition, tables, self.stored.raw_if_any))
        # The attempt records the token of what was really read, which staleness compares with the next probe's.
        attempt.token = raw.token or attempt.token
        return raw

    def _clean(self, raw: Extract) -> RowTracker:
        log.info("%s: cleaning %s rows", self._spec, f"{raw.table.num_rows:,}")
        return RowTracker.open(self._coercer(), raw.table, raw.origins).typed().transformed(self._pipeline.steps)

    def _coercer(self) -> Coercer:
        pipeline = self._pipeline
        other_partitions = self.stored.published_schema() if pipeline.partitioning else None
        return Coercer(pipeline.contract, pipeline.source.parse_options, other_partitions)
