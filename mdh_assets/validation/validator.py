"""Checks cleaned rows against the contract and then against every gate, and reports all failures at once."""

from __future__ import annotations

import ast
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import pyarrow as pa

from mdh_assets.core.records import (
    CheckResult,
)
from mdh_assets.profiling import loggable
from mdh_assets.steps.row_tracker import RULE_SEPARATOR, RowTracker, rows_by_rule
from mdh_assets.validation import logged_columns
from mdh_assets.validation.contract import Contract
from mdh_assets.validation.gates import Gate, GateInput, History

_RULES_SHOWN = 8
_QUOTED = re.compile(r"""(?<!\w)('(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")""")


@dataclass(frozen=True)
class ContractResult:
    """The rows after the contract has rejected those that break it.

    Attributes:
        labels: The values that the contract allows in each column, which are no secret.
        broken: The failures that no row explains, such as a missing column.
        private: The text of the errors that checks raised, which may quote cells.
        named: The column names that logs may hold.
    """

    rows: RowTracker
    rejects: pa.Table | None
    labels: Mapping[str, frozenset[str]]
    broken: list[str]
    private: list[str]
    named: frozenset[str]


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
    named = frozenset({*contract.names, *contract.key, *loggable.in_header(rows.raw, contract.names, contract.key)})
    return ContractResult(rows, rows.all_rejects(), contract.labels(rows.table.column_names), broken, private, named)


def apply_gates(
    checked: ContractResult, gates: Sequence[Gate], history: History, force: bool
) -> tuple[CheckResult, ...]:
    """Return the result of the `contract` check, which depends on how many rejects the gates allow, and each gate's."""
    valid = GateInput(checked.rows.table, checked.rows.counts, history, force, checked.labels, checked.named)
    results = [gate.evaluate(valid) for gate in gates]
    tolerated = all(result.passed for gate, result in zip(gates, results, strict=True) if gate.limits_rejects)
    return _contract_check(checked, tolerated), *results


def _contract_check(checked: ContractResult, rejects_are_tolerated: bool) -> CheckResult:
    rows, by_rule = checked.rows, rows_by_rule(checked.rejects)
    shown = loggable.shown(rows.raw.column_names, checked.named) | loggable.shown(
        rows.table.column_names, checked.named
    )
    # The list of a row's rules is split at a separator that a name may hold too.
    hidden = {
        piece: place for name, place in shown.items() if name != place for piece in (name, *name.split(RULE_SEPARATOR))
    }

    def masked(rule: str) -> str:
        """Return a rule, or a bare name, with its column's position in place of a name that may not be logged."""
        ends = [len(rule), *(found.start() for found in re.finditer(": ", rule))]
        return next((hidden[rule[:end]] + rule[end:] for end in sorted(ends)[::-1] if rule[:end] in hidden), rule)

    logged_rules = Counter[str]()
    for rule, count in by_rule.items():
        logged_rules[masked(rule)] += count
    broken = [_QUOTED.sub(lambda found: repr(masked(ast.literal_eval(found[0]))), note) for note in checked.broken]
    summary, in_full = _summary(broken, logged_rules), _summary(checked.broken, by_rule)
    return CheckResult(
        "contract",
        not checked.broken and rejects_are_tolerated,
        summary,
        figures={
            "rejected": rows.counts.rejected,
            "rules": dict(logged_rules),
            logged_columns.FIGURE: sorted(checked.named),
        },
        private="\n".join(checked.private if in_full == summary else [in_full, *checked.private]),
    )


def _summary(broken: Sequence[str], by_rule: Mapping[str, int]) -> str:
    notes = list(broken)
    if by_rule:
        shown = [f"{rows:,} x {rule}" for rule, rows in list(by_rule.items())[:_RULES_SHOWN]]
        more = f", and {len(by_rule) - _RULES_SHOWN} more rules" if len(by_rule) > _RULES_SHOWN else ""
        notes.append(f"rejected {', '.join(shown)}{more}")
    return "; ".join(notes) or "every row meets the contract"
