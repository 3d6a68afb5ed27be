"""Accounts for a run's rows: which are left, where each came from, and which were rejected for what."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from mdh_assets.core.names import fold
from mdh_assets.core.records import FILE, PARTITION, ROW, RULES, Counts, Origin
from mdh_assets.parsing.coercer import AmbiguousCell, Coercer
from mdh_assets.steps import execution, tracing
from mdh_assets.steps.tracing import UNKNOWN
from mdh_assets.tables import arrow, categories, concatenation, frames
from mdh_assets.tables.masks import Mask

RULE_SEPARATOR = "; "
_ROWS_COMPARED = 200


@dataclass(frozen=True)
class RowTracker:
    """A run's rows at one point on their way. Each method returns the tracker for the next point.

    Attributes:
        raw: The rows as they arrived.
        table: The rows that are left.
        trace: The position in `raw` of each row of `table`, or -1 where that is not known.
        rejects: The rows that were rejected so far, with their rules.
        touched: The columns that the steps made or changed.
    """

    coercer: Coercer
    raw: pa.Table
    origins: Sequence[Origin]
    table: pa.Table
    trace: Mask
    counts: Counts
    rejects: tuple[pa.Table, ...] = ()
    touched: frozenset[str] = frozenset()

    @classmethod
    def open(cls, coercer: Coercer, raw: pa.Table, origins: Sequence[Origin] = ()) -> RowTracker:
        return cls(coercer, raw, origins, raw, np.arange(raw.num_rows), Counts(raw.num_rows))

    def typed(self) -> RowTracker:
        """Give the raw columns their types. A row with a cell that cannot be typed is rejected."""
        return self._coerced(self.coercer.before_steps)

    def transformed(self, steps: Sequence[execution.Step]) -> RowTracker:
        """Run the steps on typed rows, and then type the columns that the steps made."""
        stepped = self._stepped(steps) if steps else self
        return stepped._coerced(self.coercer.after_steps)

    def cleaned(self) -> RowTracker:
        """Type rows that pass through no steps."""
        return self.typed().transformed(())

    def _coerced(self, typing: Callable[[pa.Table], tuple[pa.Table, dict[str, Mask]]]) -> RowTracker:
        try:
            table, failures = typing(self.table)
        except AmbiguousCell as cell:
            file, row = (
                column[0].as_py()
                for column in tracing.places(self.raw, self.origins, self.trace[[cell.doubt.position]])
            )
            raise cell.error(f"row {row} of {file}" if file and row else f"row {cell.doubt.position + 1}") from None
        return self.reject(failures, table)

    def _stepped(self, steps: Sequence[execution.Step]) -> RowTracker:
        table, trace, counts = execution.run(steps, self.table, self.trace, self.coercer.contract.key)
        counted = replace(self.counts, steps=counts)
        return replace(self, table=table, trace=trace, counts=counted, touched=self._touched(table, trace))

    def _touched(self, table: pa.Table, trace: Mask) -> frozenset[str]:
        """Return the columns that the steps changed, going by the first rows. If those are untraced, all count."""
        first = trace[:_ROWS_COMPARED]
        if not len(first) or (first == UNKNOWN).any():
            return frozenset(table.column_names)
        positions = np.searchsorted(self.trace, first)
        if np.ptp(positions) > 100 * _ROWS_COMPARED:
            positions = positions[:1]
        before = self.table.slice(positions.min(), np.ptp(positions) + 1).take(positions - positions.min())
        after, known = table.slice(0, len(positions)), set(before.column_names)
        return frozenset(
            name for name in table.column_names if name not in known or not before[name].equals(after[name])
        )

    def column_sources(self) -> dict[str, str]:
        """Return the raw column behind each column that the steps passed on as it was."""
        arrived = self._raw_names(self.table.column_names)
        known = set(self.raw.column_names)
        return {name: raw for name, raw in arrived.items() if raw in known and name not in self.touched}

    def _raw_names(self, names: Sequence[str]) -> dict[str, str]:
        exact, folded = set(self.raw.column_names), {fold(name): name for name in self.raw.column_names}
        return {name: name if name in exact else folded.get(fold(name), name) for name in names}

    def reject(self, failures: dict[str, Mask], table: pa.Table | None = None) -> RowTracker:
        """Move the rows that broke each rule to the rejects. `table`, if given, is the present rows newly typed."""
        table = self.table if table is None else table
        if not failures:
            return replace(self, table=table)
        failed = np.logical_or.reduce(list(failures.values()))
        broken = np.array([mask[failed] for mask in failures.values()])
        which = np.zeros(broken.shape[1], np.int64)
        for row in broken:
            which = pd.factorize(2 * which + row)[0]
        rules = np.array(list(failures))
        spelt = [RULE_SEPARATOR.join(rules[broken[:, first]]) for first in np.unique(which, return_index=True)[1]]
        rejects = self._as_rejects(self.table.filter(failed), self.trace[failed], pa.array(spelt).take(which))
        return replace(
            self,
            table=_without(table, failed, self.coercer),
            trace=self.trace[~failed],
            counts=replace(self.counts, rejected=self.counts.rejected + int(failed.sum())),
            rejects=(*self.rejects, *rejects),
        )

    def _as_rejects(self, rows: pa.Table, trace: Mask, rules: pa.Array) -> list[pa.Table]:
        """Return rejects: traced rows as they arrived, with the columns that steps added, and others as they are."""
        if (lost := trace == UNKNOWN).any():
            typed, _ = self.coercer.before_steps(self.raw)
            trace[lost] = tracing.found_again(rows.filter(lost), typed, self.coercer.contract.key)
        names = list(self._raw_names(rows.column_names).values())
        if len(set(names)) == len(names):
            rows = rows.rename_columns(names)
        groups = []
        for group, traced in ((trace != UNKNOWN, True), (trace == UNKNOWN, False)):
            if not group.any():
                continue
            values = dict(zip(rows.column_names, rows.filter(group).columns, strict=True))
            if traced:
                original = dict(zip(self.raw.column_names, _taken(self.raw, trace[group]).columns, strict=True))
                values = original | {name: column for name, column in values.items() if name not in original}
            values = {
                f"_{name}" if name in (RULES, FILE, ROW, PARTITION) else name: column for name, column in values.items()
            }
            file, row = tracing.places(self.raw, self.origins, trace[group])
            groups.append(frames.to_table(pa.table(values | {RULES: rules.filter(group), FILE: file, ROW: row})))
        return groups

    def all_rejects(self) -> pa.Table | None:
        if not self.rejects:
            return None
        table = concatenation.concatenate(self.rejects)
        table = table.select(
            [name for name in table.column_names if name not in (RULES, FILE, ROW)] + [RULES, FILE, ROW]
        )
        return table.sort_by([(FILE, "ascending"), (ROW, "ascending")])


def rows_by_rule(rejects: pa.Table | None) -> dict[str, int]:
    """Return how many rows broke each rule, the most broken rule first."""
    if rejects is None:
        return {}
    counted = pc.list_flatten(pc.split_pattern(rejects[RULES], RULE_SEPARATOR)).value_counts().to_pylist()
    return {item["values"]: item["counts"] for item in sorted(counted, key=lambda item: -item["counts"])}


def _taken(table: pa.Table, positions: Mask) -> pa.Table:
    """Return the rows at these positions. It filters first, as `take` would copy each whole column."""
    wanted = np.zeros(table.num_rows, bool)
    wanted[positions] = True
    return table.filter(wanted).take(np.searchsorted(np.flatnonzero(wanted), positions))


def _without(table: pa.Table, failed: Mask, coercer: Coercer) -> pa.Table:
    """Return the table as it would have been if the failed rows had never arrived."""
    declared = {name: type_ for name in table.column_names if (type_ := coercer.contract.declared_type(name))}
    kept = categories.drop_rows(
        table, failed, fixed=[name for name in declared if declared[name].categories is not None]
    )
    # The null of a cell that failed gave its column a nullable dtype, which the contract does not ask for.
    plain = {name for name, type_ in declared.items() if type_.dtype is None and type_.type is not None}
    fields = [
        arrow.annotate(field, dtype=None)
        if field.name in plain and not pa.types.is_nested(field.type) and categories.of_field(field) is None
        else field
        for field in kept.schema
    ]
    return arrow.with_fields(kept, fields, table.schema)
