"""Turns raw rows into cleaned ones: types them, runs the steps, and leaves out the people who were erased."""

from __future__ import annotations

import logging

from mdh_assets.hub.maintenance.erasure import doubts, screen
from mdh_assets.parsing.coercer import Coercer
from mdh_assets.pipeline.spec import PipelineSpec
from mdh_assets.pipeline.stored_stages import StoredStages
from mdh_assets.publishing import erased
from mdh_assets.sources.base import Extract
from mdh_assets.steps.row_tracker import RowTracker

log = logging.getLogger(__name__)


class Cleaner:
    """Cleans the rows of one run."""

    def __init__(self, pipeline: PipelineSpec, stored: StoredStages) -> None:
        self._pipeline, self._stored = pipeline, stored
        # What came of the steps, if `without_erased` has had to run them already.
        self._outcome: RowTracker | Exception | None = None

    def coercer(self) -> Coercer:
        pipeline = self._pipeline
        other_partitions = self._stored.published_schema() if pipeline.partitioning else None
        return Coercer(pipeline.contract, pipeline.source.parse_options, other_partitions)

    def clean(self, raw: Extract) -> RowTracker:
        """Return the cleaned rows."""
        outcome, self._outcome = self._outcome, None
        if isinstance(outcome, Exception):
            raise outcome
        return outcome or screen.after_steps(self._stored.erasures, self._type_and_transform(raw))

    def without_erased(self, source_rows: Extract) -> Extract:
        """Return the rows to store as raw. A step may rename or compute a person's id, so this may run the steps."""
        if not (erasures := self._stored.erasures):
            return source_rows
        raw = self._without_named(source_rows)
        cleaned = self._outcome.table if isinstance(self._outcome, RowTracker) else None
        doubts.refuse(self._stored.storage, self._stored.spec, erasures, raw.table, cleaned)
        return raw

    def _without_named(self, source_rows: Extract) -> Extract:
        erasures, steps = self._stored.erasures, self._pipeline.steps
        applying = erased.before_steps(erasures) if steps else erased.after_steps(erasures)
        by_name = erased.remove_from_source(applying, source_rows)
        if not steps:
            return by_name
        try:
            raw, self._outcome = screen.through_steps(erasures, source_rows, by_name, self._type_and_transform)
        except Exception as error:
            # Raw shows why the steps failed, but it is kept only if it is known to be free of erased people.
            if not screen.names_are_enough(erasures, source_rows) or screen.may_be_continued(
                erasures, source_rows, by_name
            ):
                raise screen.without_cells(error) from error.__cause__
            raw, self._outcome = by_name, error
        return raw

    def _type_and_transform(self, raw: Extract) -> RowTracker:
        log.info("%s: cleaning %s rows", self._stored.spec, f"{raw.table.num_rows:,}")
        return RowTracker.open(self.coercer(), raw.table, raw.origins).typed().transformed(self._pipeline.steps)
