"""A table's profile: a small, deterministic description that is stored with each version and compared for drift."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from itertools import chain, islice, zip_longest
from typing import Any

import pyarrow as pa

from mdh_assets.profiling.column_profile import ColumnProfile, Labels
from mdh_assets.profiling.merging import join
from mdh_assets.profiling.scanning import scan

_SAMPLED_CELLS, _SMALLEST_SAMPLE, _LARGEST_SAMPLE = 1_000_000, 4096, 32_768
_PLOTTED_LABELS = 10
_DEFAULTS = {field.name: field.default for field in fields(ColumnProfile)}


@dataclass(frozen=True)
class Profile:
    rows: int
    columns: tuple[ColumnProfile, ...]

    def to_json(self) -> dict[str, Any]:
        """Plain dicts, lists and finite numbers, for `json.dumps` or a JSON column."""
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
        """One flat dict a column, all with the same keys."""
        return [column.summary(self.rows) for column in self.columns]

    def figures(self, limit: int = 60, declared: Labels | None = None) -> dict[str, int | float]:
        """Numbers to plot over time. Columns take turns, so that one with many labels crowds out no other.

        They are logged, so only booleans and `declared` labels have their shares among them.
        """
        turns = zip_longest(*(_figures(column, self.rows, declared or {}) for column in self.columns[:limit]))
        return dict(islice(filter(None, chain.from_iterable(turns)), limit))


def _figures(column: ColumnProfile, rows: int, declared: Labels) -> Iterator[tuple[str, int | float]]:
    shown = column.summary(rows)
    named = [label for label in shown["labels"] or () if column.may_name(label, declared)]
    shares = {f"share.{label}": shown["labels"][label] for label in named[:_PLOTTED_LABELS]}
    first, last = ("null_rate", "mean"), ("length_mean", "distinct", "p50", "min", "max")
    for key, value in ({key: shown[key] for key in first} | shares | {key: shown[key] for key in last}).items():
        if isinstance(value, int | float):
            # Dagster stores an int in 64 bits.
            yield f"{shown['column']}.{key}", value if abs(value) < 2**63 else float(value)


def of(table: pa.Table) -> Profile:
    size = min(max(_SAMPLED_CELLS // max(table.num_columns, 1), _SMALLEST_SAMPLE), _LARGEST_SAMPLE)
    named = zip(table.column_names, table.columns, strict=True)
    return Profile(table.num_rows, tuple(scan(name, column, size) for name, column in named))


def merge(profiles: Sequence[Profile]) -> Profile:
    """The profile of these partitions together. A column is null in the partitions that lack it."""
    by_name: dict[str, list[ColumnProfile]] = {}
    for profile in profiles:
        for column in profile.columns:
            by_name.setdefault(column.name, []).append(column)
    return Profile(sum(profile.rows for profile in profiles), tuple(map(join, by_name.values())))
