"""Keeps erased people out of a later run's raw stage and rejects, even if only the steps show who they are."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from mdh_assets.core.records import StepCount
from mdh_assets.hub.maintenance.erasure import sources as sources
from mdh_assets.publishing import erased
from mdh_assets.publishing.erased import Erasure
from mdh_assets.sources.base import Extract
from mdh_assets.steps import tracing
from mdh_assets.steps.row_tracker import RowTracker
from mdh_assets.tables.masks import Mask


def names_are_enough(erasures: Sequence[Erasure], source_rows: Extract) -> bool:
    """Return whether each erased value is known under a column that the source has."""
    found = {each.hash for each in erased.before_steps(erasures) if each.columns_in(source_rows.table.schema)}
    return all(each.hash in found for each in erasures)


def through_steps(
    erasures: Sequence[Erasure], source_rows: Extract, raw: Extract, clean: Callable[[Extract], RowTracker]
) -> tuple[Extract, RowTracker]:
    """Return the raw and the cleaned rows without erased people. `raw` lacks those that the recorded columns show.

    The source or the steps may have changed since the erasure. If this run shows that an erased column comes from
    another raw column than the recorded one, the steps run again on the rows that this column leaves.
    """
    rows, recorded = clean(raw), erased.before_steps(erasures)
    if set(shown := _shown_by(rows, erasures)) != set(recorded):
        other = erased.remove_from_source(shown, source_rows)
        if not other.table.equals(raw.table):
            raw, rows = other, clean(other)
    named = erased.after_steps(erasures)
    gone, rejected = np.zeros(raw.table.num_rows, bool), []
    for name in {each.column_name for each in named}:
        theirs = erased.rows([each for each in named if each.column_name == name], rows.table)
        if theirs.any():
            gone |= sources.traced_back(name, theirs, rows.table, rows.trace, len(gone))[0]
    for rejects in rows.rejects:
        rejected.append(sources.in_rejects(named, [], rejects, raw.table.schema))
        gone |= sources.equal_rows(raw.table, rejects.filter(rejected[-1]), raw.table.column_names)
    if not gone.any():
        return raw, after_steps(erasures, rows)
    raw = erased.remove_from_source(shown, raw, gone)
    return raw, _as_if_skipped(after_steps(erasures, rows), raw, gone)


def after_steps(erasures: Sequence[Erasure], rows: RowTracker) -> RowTracker:
    """Drop the erased people that the steps' columns show from the cleaned rows, and from the rejects so far."""
    if not (named := erased.after_steps(erasures)):
        return rows
    masks = [sources.in_rejects(named, [], rejects, rows.raw.schema) for rejects in rows.rejects]
    if count := sum(int(mask.sum()) for mask in masks):
        kept = (erased.without(named, rejects, mask) for rejects, mask in zip(rows.rejects, masks, strict=True))
        dropped = StepCount("erased", rows.table.num_rows + count, count, 0)
        counts = replace(rows.counts, rejected=rows.counts.rejected - count, steps=(*rows.counts.steps, dropped))
        rows = replace(rows, rejects=tuple(rejects for rejects in kept if rejects.num_rows), counts=counts)
    return erased.remove_after_steps(named, rows)


def _shown_by(rows: RowTracker, erasures: Sequence[Erasure]) -> list[Erasure]:
    """Return the erasures that apply to this run's raw rows, going by what its steps did."""
    named, shown = erased.after_steps(erasures), []
    renamed = [each for each in erasures if each.stage == "raw"]
    for name in dict.fromkeys(each.column_name for each in named):
        own = [each for each in named if each.column_name == name]
        hashes = {each.hash for each in own}
        recorded = [each for each in renamed if each.hash in hashes]
        comparison = sources.Comparison(name, rows.raw, rows.table, rows.trace)
        if not comparison.has_rows:
            shown += erased.before_steps([*own, *recorded])
        elif (source := comparison.source({each.column_name for each in recorded})) is None:
            shown += erased.before_steps(own)
        else:
            shown += [each if source == name and not each.stage else each.in_raw(source) for each in own]
    return shown


def _as_if_skipped(rows: RowTracker, raw: Extract, gone: Mask) -> RowTracker:
    """Return the rows as if those that `gone` marks had never been in raw, so that they are counted only once."""
    left, steps = int(gone.sum()), []
    for step in rows.counts.steps:
        dropped = min(left, step.dropped) if step.name == "erased" else 0
        steps.append(replace(step, rows_in=max(step.rows_in - left, 0), dropped=step.dropped - dropped))
        left -= dropped
    # Any rows that are left over were dropped by an ordinary step, or rejected, and stay counted so.
    kept = tuple(step for step in steps if step.name != "erased" or step.dropped)
    counts = replace(rows.counts, rows_in=raw.table.num_rows + left, steps=kept)
    trace = tracing.without_raw_rows(rows.trace, gone)
    return replace(rows, raw=raw.table, origins=raw.origins, trace=trace, counts=counts)
