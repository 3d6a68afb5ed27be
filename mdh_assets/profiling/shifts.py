"""The ways in which one column can differ between two profiles.

Each effect is a share of the rows, from 0 to 1. Where a profile is too coarse to tell, it is the smallest that fits.
"""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from mdh_assets.profiling.column_profile import STEPS, TOPS, ColumnProfile, Labels

Shift = tuple[str, float, str]
"""Its kind, its size and what moved."""

_ID_NAME = re.compile(r"(?i:(^|[\W_])(id|key|index|seq|no))$|[a-z](Id|ID|No)$")


def noise(first: int, second: int, risk: float) -> float:
    """The gap that samples of these sizes from one distribution exceed with at most this probability."""
    return math.sqrt((1 / first + 1 / second) * math.log(2 / risk) / 2) if first and second else math.inf


def percent(share: float) -> str:
    return f"{100 * share:.3g}%"


def of_values(old: ColumnProfile, new: ColumnProfile, risk: float, declared: Labels | None) -> Iterator[Shift]:
    """The changes in the values that chance does not explain."""
    if old.kind == "time" or (old.kind == "number" and _advances(old, new)):
        return
    chance = noise(old.sampled, new.sampled, risk)
    variance = 1 / old.sampled + 1 / new.sampled
    if old.labels and new.labels:
        yield from _label_mix(old, new, variance, chance, declared)
        yield from _new_categories(old, new, chance, declared)
    elif old.tops and new.tops:
        gap = max(_crowding(old, new, variance, chance), _crowding(new, old, variance, chance))
        if gap:
            yield "labels", gap, f"distinct values went from {old.distinct:,} to {new.distinct:,}"
    # The lengths of labels only repeat their mix, and those of ids grow with the ids.
    if old.kind != "number" and ((old.labels and new.labels) or old.kind == new.kind == "code"):
        return
    if old.quantiles and new.quantiles and (gap := _quantile_gap(old, new)) > chance:
        kind, of = ("values", "") if old.kind == "number" else ("lengths", " length")
        at = max((50, 25, 75, 5, 95), key=lambda at: old.percentile(at) != new.percentile(at))
        which = "median" if at == 50 else f"{at}th percentile"
        yield kind, gap, f"the {which}{of} went from {old.percentile(at):.6g} to {new.percentile(at):.6g}"


def _advances(old: Any, new: Any) -> bool:
    """Whether these numbers are ids or clock readings, which are meant to move."""
    named = bool(_ID_NAME.search(old.name))
    climbs = old.rising and old.distinct > 2
    if climbs and new.high > old.high and (named or new.low >= old.high):
        return True
    if old.labels:
        return False
    if any(old.low >= 1e9 * tick and old.high < 2.2e9 * tick for tick in (1, 1e3, 1e6, 1e9)):  # epoch times
        return bool(new.high >= old.high)
    if not (old.whole and new.whole):
        return False
    span = old.high - old.low
    dense = old.distinct >= 0.95 * old.count and span < 2 * old.count
    # Rows sorted by a measurement rise too, but bunch up, where a counter rises evenly.
    even = all(abs(point - old.low - span * at / STEPS) <= span / 10 for at, point in enumerate(old.quantiles))
    return bool(named or dense or (climbs and even))


def _quantile_gap(old: ColumnProfile, new: ColumnProfile) -> float:
    """The Kolmogorov-Smirnov distance: the largest gap between the shares that lie at or below some value."""
    first, second = np.array(old.quantiles, np.float64), np.array(new.quantiles, np.float64)
    ranks = np.arange(STEPS + 1)
    steps = max((ranks - b.searchsorted(a, "right")).max() for a, b in ((first, second), (second, first)))
    return int(steps - old.merged - new.merged) / STEPS


def _gains(old: ColumnProfile, new: ColumnProfile) -> dict[str, float]:
    before = old.labels or {}
    return {label: gain for label, share in (new.labels or {}).items() if (gain := share - before.get(label, 0)) > 0}


def _unlisted(column: ColumnProfile, gains: Mapping[str, float]) -> float:
    """How much of these gains the column's rare labels, which its profile leaves out, could account for."""
    rest = max(1 - sum((column.labels or {}).values()), 0)
    return min(rest, sum(min(gain, column.hidden) for gain in gains.values()))


def _label_mix(
    old: ColumnProfile, new: ColumnProfile, variance: float, chance: float, declared: Labels | None
) -> Iterator[Shift]:
    """The total variation distance: the share of the rows that would have to change label."""
    before, after = old.labels or {}, new.labels or {}
    spread = {}
    for label in sorted({*before, *after}):
        pooled = (before.get(label, 0) * old.sampled + after.get(label, 0) * new.sampled) / (old.sampled + new.sampled)
        spread[label] = max(pooled * (1 - pooled), 0) * variance
    # Every label's share wobbles, and over many labels the wobbles add up to a distance of their own.
    expected = sum(math.sqrt(each / (2 * math.pi)) for each in spread.values())
    effect = 0.0
    for first, second in ((old, new), (new, old)):
        gains = _gains(first, second)
        unlisted = _unlisted(first, gains)
        single = max(gains.values(), default=0) - min(first.hidden, unlisted)
        if single > chance or sum(gains.values()) - unlisted > expected + chance:
            steady = sum(math.sqrt(max(gain**2 - spread[label], 0)) for label, gain in gains.items())
            effect = max(effect, single, steady - unlisted)
    if effect:
        label = max(spread, key=lambda label: abs(after.get(label, 0) - before.get(label, 0)))
        which = repr(label) if new.may_name(label, declared) else "one label"
        yield "labels", effect, f"{which} went from {_share(old, label)} to {_share(new, label)}"


def _share(column: ColumnProfile, label: str) -> str:
    share = (column.labels or {}).get(label, 0)
    return percent(share) if share or not column.hidden else f"at most {percent(column.hidden)}"


def _new_categories(old: ColumnProfile, new: ColumnProfile, chance: float, declared: Labels | None) -> Iterator[Shift]:
    fresh = {label: share for label, share in (new.labels or {}).items() if label not in (old.labels or {})}
    if (effect := sum(fresh.values()) - _unlisted(old, fresh)) > chance:
        commonest = max(sorted(fresh), key=fresh.__getitem__)
        one, example = "a new category", ""
        if new.may_name(commonest, declared):
            one, example = f"the new category {commonest!r}", f", such as {commonest!r},"
        which = f"{len(fresh)} new categories{example} hold" if len(fresh) > 1 else f"{one} holds"
        yield "new_categories", effect, f"{which} {percent(effect)}"


def _crowding(labelled: ColumnProfile, other: ColumnProfile, variance: float, chance: float) -> float:
    """Where only one side has labels: any k of them hold no more of the other side than its k commonest values do."""
    shares = sorted((labelled.labels or {}).values(), reverse=True)
    gaps = {k: sum(shares[:k]) - top for k, top in zip(TOPS, other.tops, strict=True)}
    return max((gap for k, gap in gaps.items() if gap > chance + math.sqrt(k * variance) / 2), default=0.0)
