"""Loads what earlier attempts stored, for a run that starts at the cleaned or the validated stage."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa

from mdh_assets.core.errors import NotFound
from mdh_assets.core.records import (
    SOURCE_CHECK,
    Attempt,
    AttemptSpec,
    CheckResult,
    Version,
)
from mdh_assets.core.refs import Ref, Stage
from mdh_assets.hub import reading
from mdh_assets.parsing.coercer import Coercer
from mdh_assets.publishing import erased
from mdh_assets.sources.base import Extract
from mdh_assets.steps import tracing
from mdh_assets.steps.row_tracker import RowTracker
from mdh_assets.store.catalog import attempts, datasets, edges, manifests, versions
from mdh_assets.store.catalog.edges import StageOutput
from mdh_assets.store.storage import Storage


@dataclass(frozen=True)
class StoredStages:
    """The stored stages of the dataset and the partition that an attempt is for."""

    storage: Storage
    spec: AttemptSpec

    @cached_property
    def erasures(self) -> list[erased.Erasure]:
        return erased.of_dataset(self.storage, self.spec.name)

    def raw(self) -> tuple[Extract, StageOutput]:
        output, made_by = self._last_output("raw")
        origins = made_by.origins
        if self._was_amended(made_by):
            origins = tuple(replace(origin, rows=0, numbering=()) for origin in origins)
        return Extract(self._rows(output.version), origins), output

    def raw_if_any(self) -> Extract | None:
        with suppress(NotFound):
            return self.raw()[0]
        return None

    def cleaned(self, coercer: Coercer) -> tuple[RowTracker, StageOutput]:
        """Return the cleaned rows as the attempt that made them had them, with their trace and their rejects so far."""
        output, made_by = self._last_output("cleaned")
        if self._was_amended(made_by):
            raise NotFound(
                f"Rows were erased since {self.spec} was cleaned. Materialize {self.spec.name}/cleaned again."
            )
        with self.storage.catalog.reading() as db:
            (raw_id,) = edges.inputs(db, [made_by.id])[made_by.id, "cleaned"]
            raw = versions.by_id(db, raw_id)
        table = self._rows(output.version)
        untyped = reading.attachment(self.storage, made_by.id, "untyped")
        trace = reading.attachment(self.storage, made_by.id, "trace")
        assert made_by.counts is not None
        rows = replace(
            RowTracker.open(coercer, self._rows(raw), made_by.origins),
            table=table,
            trace=np.arange(table.num_rows) if trace is None else tracing.from_table(trace),
            counts=replace(made_by.counts, rejected=0 if untyped is None else untyped.num_rows),
            rejects=() if untyped is None else (untyped,),
        )
        return rows, output

    def source_check(self) -> CheckResult:
        """Return how the stored raw stage compared with the one before it."""
        recorded = (check for check in self._last_output("raw")[1].checks if check.name == SOURCE_CHECK)
        return next(recorded, CheckResult(SOURCE_CHECK, True, "no result was recorded", blocking=False))

    def published_schema(self) -> pa.Schema:
        """Return the schema of the partitions that are published, which is empty if none is."""
        with suppress(NotFound), self.storage.catalog.reading() as db:
            head = versions.resolve(db, Ref(self.spec.name))
            if head.partitioning:
                return manifests.load_schema(db, head.schema_id)
        return pa.schema([])

    def _last_output(self, stage: Stage) -> tuple[StageOutput, Attempt]:
        """Return the stage's output from this Dagster run, or else its newest output, and the attempt that made it."""
        with self.storage.catalog.reading() as db:
            dataset_id = datasets.id_of(db, self.spec.name)
            for run_id in dict.fromkeys([self.spec.run_id, None]):
                if output := edges.last_output(db, dataset_id, stage, partition=self.spec.partition, run_id=run_id):
                    return output, attempts.by_id(db, output.attempt_id)
        raise NotFound(f"{self.spec} has no {stage} version to go on from. Materialize {self.spec.name}/{stage} first.")

    def _was_amended(self, attempt: Attempt) -> bool:
        """Return whether a later erasure has moved the rows that this attempt numbered."""
        return any(erasure.after_attempt >= attempt.id for erasure in self.erasures)

    def _rows(self, version: Version) -> pa.Table:
        with self.storage.catalog.reading() as db:
            member = versions.members(db, version, self.spec.partition)[self.spec.partition]
        return reading.of_manifest(self.storage, member.manifest_id, version.ref)
