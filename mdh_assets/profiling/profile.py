"""The profile of a table: a small description that is stored with each version, and compared to find drift.

The same rows in the same order always give the same profile.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from itertools import chain, islice, zip_longest
from typing import Any

import pyarrow as pa

from mdh_assets.profiling.column_profile import ColumnProfile, Labels
from mdh_assets.profiling.merging import join
from mdh_assets.profiling.scanning import scan

# The columns share a budget of sampled cells, so a wide table has a smaller sample of each column.
_SAMPLED_CELLS = 1_000_000
_SMALLEST_SAMPLE, _LARGEST_SAMPLE = 4096, 32_768
_PLOTTED_LABELS = 10
_DEFAULTS = {field.name: field.default for field in fields(ColumnProfile)}


@dataclass(frozen=True)
class Profile:
    """A table's number of rows, and the profile of each of its columns."""

    rows: int
    columns: tuple[ColumnProfile, ...]

    def to_json(self) -> dict[str, Any]:
        """Return the profile as plain dicts, lists and finite numbers. Fields at their default are left out."""
        columns = [
            {
                key: list(value) if isinstance(value, tuple) else value
                for key, value in vars(column).items()
                if value != _DEFAULTS[key]
            }
            for column in self.columns
        ]
        return {"rows": self.rows, "columns": columns}

    @classmethod
    def from_json(cls, saved: Mapping[str, Any]) -> Profile:
        columns: list[dict[str, Any]] = [
            {key: tuple(value) if isinstance(value, list) else value for key, value in column.items()}
            for column in saved["columns"]
        ]
        return cls(saved["rows"], tuple(ColumnProfile(**column) for column in columns))

    def summary(self) -> list[dict[str, Any]]:
        """Return one flat dict of figures for each column. All the dicts have the same keys."""
        return [column.summary(self.rows) for column in self.columns]

    def figures(self, limit: int = 60, declared: Labels | None = None) -> dict[str, int | float]:
        """Return at most `limit` numbers to plot over time, under names such as `price.mean`.

        The columns take turns, so that one with many labels does not crowd out the others. The figures are logged, so
        they include the shares of booleans and `declared` labels only, and no minimum, maximum or quantile.
        """
        turns = zip_longest(*(_figures(column, self.rows, declared or {}) for column in self.columns[:limit]))
        return dict(islice(filter(None, chain.from_iterable(turns)), limit))


def _figures(column: ColumnProfile, rows: int, declared: Labels) -> Iterator[tuple[str, int | float]]:
    """Yield the name and the value of each of a column's figures, the most useful first."""
    summary = column.summary(rows)
    if column.loggable_mean is None:
        summary["mean"] = None
    loggable_labels = [label for label in summary["labels"] or () if column.may_name(label, declared)]
    shares = {f"share.{label}": summary["labels"][label] for label in loggable_labels[:_PLOTTED_LABELS]}
    first, last = ("null_rate", "mean"), ("length_mean", "distinct")
    for key, value in ({key: summary[key] for key in first} | shares | {key: summary[key] for key in last}).items():
        if isinstance(value, int | float):
            # Dagster stores an int in 64 bits.
            yield f"{summary['column']}.{key}", value if abs(value) < 2**63 else float(value)


def of(table: pa.Table) -> Profile:
    sample_size = min(max(_SAMPLED_CELLS // max(table.num_columns, 1), _SMALLEST_SAMPLE), _LARGEST_SAMPLE)
    named = zip(table.column_names, table.columns, strict=True)
    return Profile(table.num_rows, tuple(scan(name, column, sample_size) for name, column in named))


def merge(profiles: Sequence[Profile]) -> Profile:
    """Return the profile of several partitions together. A column counts as null in the partitions that lack it."""
    by_name: dict[str, list[ColumnProfile]] = {}
    for profile in profiles:
        for column in profile.columns:
            by_name.setdefault(column.name, []).append(column)
    return Profile(sum(profile.rows for profile in profiles), tuple(map(join, by_name.values())))
