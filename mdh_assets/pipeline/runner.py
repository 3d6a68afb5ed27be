"""Runs a pipeline: read, clean (type and transform), validate, publish. Dagster and `Pipeline.run` both come here."""

from __future__ import annotations

import logging
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from mdh_assets.core.records import (
    AttemptSpec,
    Version,
)
from mdh_assets.core.refs import STAGES, Stage
from mdh_assets.hub import reading
from mdh_assets.hub.maintenance.erasure import guard as erase_guard
from mdh_assets.pipeline import source_check
from mdh_assets.pipeline.cleaner import Cleaner
from mdh_assets.pipeline.spec import PipelineSpec
from mdh_assets.pipeline.stage_writer import StageWriter, version_spec_after
from mdh_assets.pipeline.stored_stages import StoredStages
from mdh_assets.publishing.dry_run import DryRun, DryRunResult
from mdh_assets.publishing.publisher import Publisher
from mdh_assets.publishing.version_spec import VersionSpec
from mdh_assets.sources.base import Extract, ReadRequest
from mdh_assets.store.storage import Storage

log = logging.getLogger(__name__)


class Runner:
    """One run of one pipeline. `attempt` and `column_sources` stay readable after `run` has raised."""

    def __init__(self, pipeline: PipelineSpec, storage: Storage, spec: AttemptSpec) -> None:
        pipeline.partitioning.check(spec.partition)
        self._pipeline, self._storage, self._spec = pipeline, storage, spec
        self.stored = StoredStages(storage, spec)
        self._cleaner = Cleaner(pipeline, self.stored)
        self.attempt: Publisher | None = None
        self.column_sources: dict[str, str] = {}

    def run(self, stages: Collection[Stage] = STAGES) -> Publisher:
        """Run these stages. Rows pass between them in memory, and a stage that is left out is loaded from the hub."""
        pipeline, spec = self._pipeline, replace(self._spec, validates="validated" in stages)
        with erase_guard.begin(self._storage, spec) as attempt, ThreadPoolExecutor(1) as thread:
            self.attempt = attempt
            writer, cleaned = StageWriter(pipeline, attempt, thread), None

            if "raw" in stages:
                raw, inputs = self._read(attempt)
                writer.store_raw(raw.table, inputs)
            elif "cleaned" in stages:
                erase_guard.refuse_stored_rows(attempt)
                raw, output = self.stored.raw()
                attempt.origins = raw.origins
                writer.continue_from(output)

            if "cleaned" in stages:
                rows = self._cleaner.clean(raw)
                attempt.counts, self.column_sources = rows.counts, rows.column_sources()
                cleaned = writer.store_cleaned(rows)
            elif "validated" in stages:
                erase_guard.refuse_stored_rows(attempt)
                rows, output = self.stored.cleaned(self._cleaner.coercer())
                attempt.origins = attempt.origins or rows.origins
                writer.continue_from(output)

            if "validated" in stages:
                validated = attempt.validate(rows, pipeline.contract, pipeline.gates, cleaned)
                attempt.publish(validated, version_spec_after(pipeline, "validated", writer.wait()))
            writer.wait()
        return attempt

    def dry_run(self) -> DryRunResult:
        """Check the source's rows, and store nothing."""
        pipeline, attempt = self._pipeline, DryRun(self._storage, self._spec)
        raw, _ = self._read(attempt)
        attempt.source_checks = (source_check.compare_with_last(self._storage, self._spec, raw.table),)
        rows = self._cleaner.clean(raw)
        structure = {name: value for stage in STAGES for name, value in pipeline.structure(stage).items()}
        validated = attempt.validate(rows, pipeline.contract, pipeline.gates)
        return attempt.try_publishing(validated, VersionSpec(structure, pipeline.declared))

    def check_stored(self) -> DryRunResult:
        """Check the stored cleaned stage, and store nothing. Dagster asks for this when only checks are selected."""
        pipeline, attempt = self._pipeline, DryRun(self._storage, self._spec)
        rows, output = self.stored.cleaned(self._cleaner.coercer())
        validated = attempt.validate(rows, pipeline.contract, pipeline.gates)
        return attempt.try_publishing(validated, version_spec_after(pipeline, "validated", output))

    def _read(self, attempt: Publisher) -> tuple[Extract, list[Version]]:
        """Return the source's rows, less those of erased people, and the versions of the datasets that it read."""
        source, partitioning, spec = self._pipeline.source, self._pipeline.partitioning, self._spec
        log.info("%s: reading %s", spec, source.describe())
        inputs = [reading.for_run(self._storage, wanted.ref, spec.run_id) for wanted in source.inputs.values()]
        if not isinstance(attempt, DryRun):
            erase_guard.note_inputs(attempt, "raw", inputs)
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
        raw = self._cleaner.without_erased(raw)
        attempt.origins = raw.origins
        return raw, inputs
