"""What a profile keeps of one column, and how that is shown."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

Kind = Literal["number", "time", "text", "code", "bool", "sized", "opaque"]
"""A code is text that spells an id, a date or a long number. Bytes and lists are sized."""

Labels = Mapping[str, Collection[str]]
"""The labels that a contract declares, by column."""

STEPS = 60
"""Quantiles are kept at every 1/STEPS of the values."""
MAX_LABELS = 200
TOPS = (1, 4, 16, 64, 256)
_PERCENTILES = {"p05": 5, "p25": 25, "p50": 50, "p75": 75, "p95": 95}


@dataclass(frozen=True)
class ColumnProfile:
    """`low`, `high`, `mean` and `quantiles` are of a number's or time's values, and of the lengths of anything else."""

    name: str
    type: str
    kind: Kind
    count: int = 0  # values that are not null
    sampled: int = 0  # how many of them the estimates rest on
    distinct: int | None = None
    low: float | None = None
    high: float | None = None
    mean: float | None = None
    quantiles: Sequence[float] = field(default=(), hash=False)
    labels: Mapping[str, float] | None = field(default=None, hash=False)  # shares of `count`
    hidden: float = 0.0  # the most that leaving out rare labels can have taken from one label's share
    tops: Sequence[float] = field(default=(), hash=False)  # the share that the TOPS commonest values hold, unnamed
    whole: bool = False
    rising: bool = False
    merged: bool = False

    def percentile(self, percent: int) -> float:
        return self.quantiles[percent * STEPS // 100]

    def may_name(self, label: str, declared: Labels | None) -> bool:
        """Any other label is a cell, which logs must not hold. None is for text that is not logged."""
        return declared is None or self.kind == "bool" or label in declared.get(self.name, ())

    def summary(self, rows: int) -> dict[str, Any]:
        spread = {"min": self.low, "max": self.high, "mean": self.mean}
        values = spread | {key: self.percentile(at) if self.quantiles else None for key, at in _PERCENTILES.items()}
        lengths = {f"length_{key}": spread[key] for key in ("min", "mean", "max")}
        if self.kind in ("number", "time"):
            lengths = dict.fromkeys(lengths)
        else:
            values = dict.fromkeys(values)
        shown = {
            "column": self.name,
            "type": self.type,
            "nulls": rows - self.count,
            "null_rate": (rows - self.count) / rows if rows else 0.0,
            "distinct": self.distinct,
            **{key: self._iso(value) if self.kind == "time" else value for key, value in values.items()},
            **lengths,
            "labels": None if self.labels is None else commonest_first(self.labels),
        }
        guessed = []
        if self.sampled < self.count:
            guessed = ["distinct", *_PERCENTILES, *lengths, "labels"]
        elif self.merged and self.count:
            guessed = ["distinct", *_PERCENTILES, "labels"] if self.hidden or not self.labels else [*_PERCENTILES]
        return shown | {"estimates": [key for key in guessed if shown[key] is not None]}

    def _iso(self, ticks: float | None) -> str | None:
        if ticks is None:
            return None
        unit: Any = self.type.partition("[")[2].rstrip("]").partition(",")[0] or "D"
        # The mean of the largest times can round to beyond them.
        moment = np.datetime64(int(min(max(round(ticks), self.low or 0), self.high or 0)), unit)
        text = str(np.datetime_as_string(moment, "s" if unit != "D" and moment == moment.astype("M8[s]") else unit))
        return text.partition("T")[2] if self.type.startswith("time[") else text + "Z" * ("," in self.type)


def commonest_first(shares: Mapping[str, float]) -> dict[str, float]:
    return dict(sorted(((label, round(share, 6)) for label, share in shares.items()), key=lambda x: (-x[1], x[0])))
