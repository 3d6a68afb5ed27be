"""Judges cleaned rows by the contract and every gate, and reports all failures at once."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import pyarrow as pa

from mdh_assets.core.records import CheckResult, Counts
from mdh_assets.steps.row_tracker import RowTracker, rows_by_rule
from mdh_assets.validation.gates import DriftRule, Gate, GateInput

_RULES_SHOWN = 8


@dataclass(frozen=True)
class Sifted:
    """The ledger once the contract has rejected its rows, and the failures that no row explains."""

    tracker: RowTracker
    broken: list[str]
    private: list[str]


@dataclass(frozen=True)
class Verdict:
    rejects: pa.Table | None
    counts: Counts
    checks: tuple[CheckResult, ...]


def sift(tracker: RowTracker) -> Sifted:
    contract = tracker.coercer.contract
    findings = contract.check(tracker.table)
    if not findings.rows:
        return Sifted(tracker, findings.broken + findings.raised, findings.private)
    tracker = tracker.reject(findings.rows)
    # A rule that compares rows may judge the survivors differently, and they are what is published.
    survivors = contract.check(tracker.table, again=True)
    unstable = [f"{rule!r} fails on other rows once the rejects are gone" for rule in survivors.rows]
    broken = dict.fromkeys(survivors.broken + findings.raised + survivors.raised + unstable)
    return Sifted(tracker, list(broken), list(dict.fromkeys(findings.private + survivors.private)))


def judge(sifted: Sifted, gates: Sequence[Gate], drift: Callable[[DriftRule], CheckResult], force: bool) -> Verdict:
    tracker, broken, private = sifted.tracker, sifted.broken, sifted.private
    rejects = tracker.all_rejects()
    by_rule = rows_by_rule(rejects)
    notes = list(broken)
    if by_rule:
        shown = [f"{rows:,} x {rule}" for rule, rows in list(by_rule.items())[:_RULES_SHOWN]]
        more = f", and {len(by_rule) - _RULES_SHOWN} more rules" if len(by_rule) > _RULES_SHOWN else ""
        notes.append(f"rejected {', '.join(shown)}{more}")
    labels = tracker.coercer.contract.labels(tracker.table.column_names)
    candidate = GateInput(tracker.table, tracker.counts, drift, force, labels)
    results = [gate.judge(candidate) for gate in gates]
    tolerated = all(result.passed for result in results if result.name.startswith("max_rejected"))
    figures = {"rejected": tracker.counts.rejected, "rules": by_rule}
    summary = "; ".join(notes) or "every row meets the contract"
    met = CheckResult("contract", not broken and tolerated, summary, figures=figures, private="\n".join(private))
    return Verdict(rejects, tracker.counts, (met, *results))
