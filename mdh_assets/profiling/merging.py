"""Joins the profiles that one column has in several partitions."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np

from mdh_assets.profiling.column_profile import MAX_LABELS, STEPS, ColumnProfile, commonest_first


def join(columns: Sequence[ColumnProfile]) -> ColumnProfile:
    typed = [column for column in columns if column.type != "null"] or columns
    filled = [column for column in columns if column.count]
    count = sum(column.count for column in filled)
    if len({column.type for column in typed}) > 1:
        return ColumnProfile(typed[0].name, "string", "opaque", count)
    if len(filled) < 2:
        return (filled or typed)[0]
    joined = ColumnProfile(filled[0].name, filled[0].type, "opaque", count, merged=True)
    if not all(column.sampled for column in filled):
        return joined
    weights = np.array([column.count for column in filled]) / count
    codes = sum(column.count for column in filled if column.kind == "code")
    kind = "code" if 2 * codes > count else next(column.kind for column in filled if column.kind != "code")
    labels = _labels(filled, count)
    return replace(
        joined,
        kind=kind,
        # Kish's effective size: a large partition's sample counts for more than its share of the sampled values.
        sampled=round(count**2 / sum(column.count**2 / column.sampled for column in filled)),
        distinct=len(labels["labels"]) if labels and not labels["hidden"] else _distinct(filled, count),
        tops=tuple((weights @ np.array([column.tops for column in filled])).tolist()) if filled[0].tops else (),
        whole=all(column.whole for column in filled),
        rising=all(column.rising for column in filled) and _in_order(filled),
        **labels,
        **(_spread(filled, weights) if filled[0].quantiles else {}),
    )


def _in_order(columns: Sequence[ColumnProfile]) -> bool:
    return all(first.quantiles[-1] <= second.quantiles[0] for first, second in pairwise(columns))


def _spread(columns: Sequence[Any], weights: np.ndarray[Any, Any]) -> dict[str, Any]:
    """Each partition's quantiles stand for its values, the two ends for half a step each."""
    points = [point for column in columns for point in column.quantiles]
    order = np.argsort(np.array(points, np.float64), kind="stable")
    reached = np.outer(weights, [0.5, *[1] * (STEPS - 1), 0.5]).ravel()[order].cumsum()
    inner = order[reached.searchsorted(np.arange(1, STEPS))]
    low, high = min(column.low for column in columns), max(column.high for column in columns)
    mean = sum(weight * column.mean for weight, column in zip(weights.tolist(), columns, strict=True))
    quantiles = (low, *(points[at] for at in inner), high)
    return {"low": low, "high": high, "mean": min(max(mean, low), high), "quantiles": quantiles}


def _labels(columns: Sequence[ColumnProfile], count: int) -> dict[str, Any]:
    if 2 * sum(column.count for column in columns if column.labels) < count:
        return {}
    shares: dict[str, float] = defaultdict(float)
    for column in columns:
        for label, share in (column.labels or {}).items():
            shares[label] += share * column.count / count
    hidden = sum(column.count * (column.hidden if column.labels else 1) for column in columns) / count
    return {"labels": commonest_first(shares), "hidden": hidden} if len(shares) <= MAX_LABELS else {}


def _distinct(columns: Sequence[ColumnProfile], count: int) -> int | None:
    """Between the largest count and the sum: values that repeat within partitions are taken to repeat across them."""
    counts = [column.distinct for column in columns if column.distinct is not None]
    if not counts:
        return None
    if columns[0].kind in ("number", "time") and _in_order(columns):
        return sum(counts) - sum(first.high == second.low for first, second in pairwise(columns))
    return round(max(counts) + (sum(counts) - max(counts)) * (sum(counts) / count) ** 4)
