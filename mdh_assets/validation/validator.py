"""Checks cleaned rows against the contract and then against every gate, and reports all failures at once."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import pyarrow as pa

from mdh_assets.core.records import (
    CheckResult,
)
from mdh_assets.steps.row_tracker import RowTracker, rows_by_rule
from mdh_assets.validation.contract import Contract
from mdh_assets.validation.gates import Gate, GateInput, History

_RULES_SHOWN = 8


@dataclass(frozen=True)
class ContractResult:
    """The rows after the contract has rejected those that break it.

    Attributes:
        labels: The values that the contract allows in each column, which are no secret.
        broken: The failures that no row explains, such as a missing column.
        private: The text of the errors that checks raised, which may quote cells.
    """

    rows: RowTracker
    rejects: pa.Table | None
    labels: Mapping[str, frozenset[str]]
    broken: list[str]
    private: list[str]


def apply_contract(rows: RowTracker, contract: Contract) -> ContractResult:
    found = contract.check(rows.table)
    broken, private = found.broken + found.raised, found.private
    if found.rows:
        rows = rows.reject(found.rows)
        # A rule that compares rows may judge the survivors differently, and they are what is published.
        again = contract.check(rows.table, again=True)
        unstable = [f"{rule!r} fails on other rows once the rejects are gone" for rule in again.rows]
        broken = list(dict.fromkeys(again.broken + found.raised + again.raised + unstable))
        private = list(dict.fromkeys(private + again.private))
    return ContractResult(rows, rows.all_rejects(), contract.labels(rows.table.column_names), broken, private)


def apply_gates(
    checked: ContractResult, gates: Sequence[Gate], history: History, force: bool
) -> tuple[CheckResult, ...]:
    """Return the result of the `contract` check, which depends on how many rejects the gates allow, and each gate's."""
    valid = GateInput(checked.rows.table, checked.rows.counts, history, force, checked.labels)
    results = [gate.evaluate(valid) for gate in gates]
    tolerated = all(result.passed for gate, result in zip(gates, results, strict=True) if gate.limits_rejects)
    return _contract_check(checked, tolerated), *results


def _contract_check(checked: ContractResult, rejects_are_tolerated: bool) -> CheckResult:
    by_rule, notes = rows_by_rule(checked.rejects), list(checked.broken)
    if by_rule:
        shown = [f"{rows:,} x {rule}" for rule, rows in list(by_rule.items())[:_RULES_SHOWN]]
        more = f", and {len(by_rule) - _RULES_SHOWN} more rules" if len(by_rule) > _RULES_SHOWN else ""
        notes.append(f"rejected {', '.join(shown)}{more}")
    return CheckResult(
        "contract",
        not checked.broken and rejects_are_tolerated,
        "; ".join(notes) or "every row meets the contract",
        figures={"rejected": checked.rows.counts.rejected, "rules": by_rule},
        private="\n".join(checked.private),
    )
