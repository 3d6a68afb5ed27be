"""Judges from two profiles whether the data has moved: by more than a threshold, and by more than chance would."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass

from mdh_assets.core.errors import UsageError
from mdh_assets.profiling.column_profile import ColumnProfile, Labels
from mdh_assets.profiling.profile import Profile
from mdh_assets.profiling.shifts import Shift, noise, of_values, percent

THRESHOLD = 0.1
_FALSE_ALARMS = 0.01
_TESTS_A_COLUMN = 3
_VOLUME_FACTOR = 1.5
_NAMED = 3


@dataclass(frozen=True)
class Finding:
    """`kind` is nulls, values, lengths, labels or new_categories. `summary` names the column."""

    column: str
    kind: str
    effect: float
    summary: str


@dataclass(frozen=True)
class Drift:
    """`findings` come largest first. `largest` counts effects below the threshold too."""

    findings: tuple[Finding, ...] = ()
    unjudged: tuple[str, ...] = ()
    volume: str | None = None
    largest: float = 0.0

    @property
    def drifted(self) -> bool:
        return bool(self.findings)

    @property
    def summary(self) -> str:
        by_column: dict[str, str] = {}
        for finding in self.findings:
            by_column.setdefault(finding.column, finding.summary)
        parts = [f"drift in {_some(list(by_column.values()), '; ')}" if by_column else "no drift"]
        if self.unjudged:
            parts.append(f"cannot judge {_some(list(self.unjudged), ', ')}")
        return " ".join("; ".join([*parts, self.volume] if self.volume else parts).splitlines())


def _some(texts: list[str], separator: str) -> str:
    return separator.join(texts[:_NAMED]) + (f" and {len(texts) - _NAMED:,} more" if len(texts) > _NAMED else "")


def compare(
    baseline: Profile,
    current: Profile,
    *,
    threshold: float = THRESHOLD,
    ignore: Collection[str] = (),
    declared: Labels | None = None,
) -> Drift:
    """`threshold` is the smallest gap between the two sides' shares of rows that counts as drift.

    Give `declared` for summaries that are logged: they then name no labels but those and booleans.
    """
    if isinstance(threshold, bool) or not isinstance(threshold, int | float) or not 0 <= threshold <= 1:
        raise UsageError(f"A drift threshold is a share from 0 to 1, such as 0.1 for 10 points, not {threshold!r}.")
    ignored = {ignore} if isinstance(ignore, str) else set(ignore)
    before, after = ({c.name: c for c in side.columns if c.name not in ignored} for side in (baseline, current))
    risk = _FALSE_ALARMS / (_TESTS_A_COLUMN * max(len(before.keys() & after.keys()), 1))
    found, unjudged = [], []
    for name in after | before:
        if name not in before or name not in after or not baseline.rows or not current.rows:
            unjudged.append(name)
            continue
        old, new = before[name], after[name]
        effects: list[Shift] = []
        was, now = 1 - old.count / baseline.rows, 1 - new.count / current.rows
        if abs(now - was) > noise(baseline.rows, current.rows, risk):
            effects.append(("nulls", abs(now - was), f"nulls went from {percent(was)} to {percent(now)}"))
        if _comparable(old, new) and noise(old.sampled, new.sampled, risk) < 1:
            effects += of_values(old, new, risk, declared)
        else:
            unjudged.append(name)
        for kind, effect, what in effects:
            effect = round(min(effect, 1.0), 4)
            found.append(Finding(name, kind, effect, f"{name}: {what} (effect {effect:.2f})"))
    found.sort(key=lambda finding: (-finding.effect, finding.kind != "new_categories"))
    findings = tuple(finding for finding in found if finding.effect >= threshold)
    return Drift(findings, tuple(unjudged), _volume(baseline.rows, current.rows), found[0].effect if found else 0.0)


def _comparable(old: ColumnProfile, new: ColumnProfile) -> bool:
    return old.kind == new.kind != "opaque" or {old.kind, new.kind} == {"text", "code"}


def _volume(was: int, now: int) -> str | None:
    if was == now or max(was, now) < _VOLUME_FACTOR * min(was, now):
        return None
    return f"rows {'rose' if now > was else 'fell'} from {was:,} to {now:,}"
