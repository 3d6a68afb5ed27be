"""Drift: whether data has changed its distribution, judged from two profiles.

A change is drift if it is at least as large as a threshold, and larger than chance would explain. The first condition
keeps millions of rows from raising an alarm over a trifle, and the second keeps a few rows from raising one by luck.
"""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass

from mdh_assets.core.errors import UsageError
from mdh_assets.profiling import loggable
from mdh_assets.profiling.column_profile import ColumnProfile, Labels
from mdh_assets.profiling.profile import Profile
from mdh_assets.profiling.shifts import Shift, noise_bound, percent, value_shifts

THRESHOLD = 0.1
_FALSE_ALARM_RATE = 0.01
_TESTS_PER_COLUMN = 3
_VOLUME_FACTOR = 1.5
_MOST_LISTED = 3


@dataclass(frozen=True)
class Finding:
    """One way in which one column has drifted.

    Attributes:
        column: The column's name.
        kind: What changed: "nulls", "values", "lengths", "labels" or "new_categories".
        effect: The size of the change as a share of the rows, from 0 to 1. Nulls that go from 5% to 25% give 0.2.
        summary: One line that names the column and says what changed.
    """

    column: str
    kind: str
    effect: float
    summary: str


@dataclass(frozen=True)
class Drift:
    """The drift from one version of a dataset to another.

    Attributes:
        findings: The changes that reach the threshold and that chance does not explain, the largest first.
        unjudged: The columns whose values could not be compared, as when one side lacks them or has too few values.
        volume: A text such as "rows fell from 900 to 300" if the number of rows changed by a factor of 1.5 or more,
            or else None. A change of volume is not drift.
        largest: The largest effect that chance does not explain, even if it is below the threshold.
    """

    findings: tuple[Finding, ...] = ()
    unjudged: tuple[str, ...] = ()
    volume: str | None = None
    largest: float = 0.0

    @property
    def drifted(self) -> bool:
        """Whether there is any finding."""
        return bool(self.findings)

    @property
    def summary(self) -> str:
        """One line that gives the largest findings, the unjudged columns and any change of volume."""
        by_column: dict[str, str] = {}
        for finding in self.findings:
            by_column.setdefault(finding.column, finding.summary)
        parts = [f"drift in {_first_few(list(by_column.values()), '; ')}" if by_column else "no drift"]
        if self.unjudged:
            parts.append(f"cannot judge {_first_few(list(self.unjudged), ', ')}")
        return " ".join("; ".join([*parts, self.volume] if self.volume else parts).splitlines())


def _first_few(texts: list[str], separator: str) -> str:
    return separator.join(texts[:_MOST_LISTED]) + (
        f" and {len(texts) - _MOST_LISTED:,} more" if len(texts) > _MOST_LISTED else ""
    )


def compare(
    baseline: Profile,
    current: Profile,
    *,
    threshold: float = THRESHOLD,
    ignore: Collection[str] = (),
    declared: Labels | None = None,
    named: Collection[str] | None = None,
) -> Drift:
    """Return the drift from `baseline` to `current`.

    Args:
        baseline: The profile of the earlier data.
        current: The profile of the later data.
        threshold: The smallest effect that counts as drift, as a share of the rows.
        ignore: The columns to leave out.
        declared: The contract's labels, which must be given if the summaries will be logged. The summaries then
            quote only those labels and booleans, and no quantile.
        named: The columns that the result may name. It gives any other by its position. The default is all of them.
    """
    if isinstance(threshold, bool) or not isinstance(threshold, int | float) or not 0 <= threshold <= 1:
        raise UsageError(f"A drift threshold is a share from 0 to 1, such as 0.1 for 10 points, not {threshold!r}.")
    ignored = {ignore} if isinstance(ignore, str) else set(ignore)
    before, after = ({c.name: c for c in side.columns if c.name not in ignored} for side in (baseline, current))
    # The rate is divided among all the tests (Bonferroni), so that a wide table raises no more false alarms.
    risk = _FALSE_ALARM_RATE / (_TESTS_PER_COLUMN * max(len(before.keys() & after.keys()), 1))
    found, unjudged = [], []
    every = dict.fromkeys(column.name for side in (current, baseline) for column in side.columns)
    shown = loggable.shown(every, every if named is None else named)
    for name in after | before:
        if name not in before or name not in after or not baseline.rows or not current.rows:
            unjudged.append(shown[name])
            continue
        old, new = before[name], after[name]
        shifts: list[Shift] = []
        old_nulls, new_nulls = 1 - old.count / baseline.rows, 1 - new.count / current.rows
        if abs(new_nulls - old_nulls) > noise_bound(baseline.rows, current.rows, risk):
            what = f"nulls went from {percent(old_nulls)} to {percent(new_nulls)}"
            shifts.append(("nulls", abs(new_nulls - old_nulls), what))
        # With so few values that chance could explain any gap, the column cannot be judged.
        if _comparable(old, new) and noise_bound(old.sampled, new.sampled, risk) < 1:
            shifts += value_shifts(old, new, risk, declared)
        else:
            unjudged.append(shown[name])
        for kind, effect, what in shifts:
            effect = round(min(effect, 1.0), 4)
            found.append(Finding(shown[name], kind, effect, f"{shown[name]}: {what} (effect {effect:.2f})"))
    found.sort(key=lambda finding: (-finding.effect, finding.kind != "new_categories"))
    findings = tuple(finding for finding in found if finding.effect >= threshold)
    return Drift(
        findings, tuple(unjudged), _describe_volume(baseline.rows, current.rows), found[0].effect if found else 0.0
    )


def _comparable(old: ColumnProfile, new: ColumnProfile) -> bool:
    return old.kind == new.kind != "opaque" or {old.kind, new.kind} == {"text", "code"}


def _describe_volume(was: int, now: int) -> str | None:
    if was == now or max(was, now) < _VOLUME_FACTOR * min(was, now):
        return None
    return f"rows {'rose' if now > was else 'fell'} from {was:,} to {now:,}"
