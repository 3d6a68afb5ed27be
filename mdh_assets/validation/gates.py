"""Gates judge the valid rows as a whole. One that fails keeps them from being published."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np
import pandas as pd
import pyarrow as pa

from mdh_assets.core import functions
from mdh_assets.core.errors import MdhError, Unavailable, UsageError
from mdh_assets.core.names import as_names
from mdh_assets.core.records import SOURCE_CHECK, CheckResult, Counts
from mdh_assets.profiling import drift
from mdh_assets.tables import frames

GateFunction = Callable[[pd.DataFrame], bool | tuple[bool, str]]
RESERVED = ("contract", "fits_history", SOURCE_CHECK)


@dataclass(frozen=True)
class DriftRule:
    threshold: float
    against: str | None
    ignore: tuple[str, ...]


class History(Protocol):
    """What a gate may ask about the rows that are already published."""

    def drift(self, rule: DriftRule) -> CheckResult: ...


@dataclass(frozen=True)
class GateInput:
    """The rows that met the contract, and the account of those that did not.

    `labels` are the values that the contract declares for each column, which a summary may name.
    """

    table: pa.Table
    counts: Counts
    history: History
    forced: bool
    labels: Mapping[str, Collection[str]]


@dataclass(frozen=True)
class Gate:
    """`test` gives the verdict, a summary and figures, and after them any text that quotes cells."""

    name: str
    description: str
    test: Callable[[GateInput], tuple[bool, str, dict[str, Any], *tuple[str, ...]]]
    blocking: bool = True
    yields_to_force: bool = False
    limits_rejects: bool = False

    def evaluate(self, valid: GateInput) -> CheckResult:
        blocking = self.blocking and not (self.yields_to_force and valid.forced)
        try:
            passed, summary, figures, *private = self.test(valid)
        except Unavailable:
            raise
        except MdhError as error:
            return CheckResult(self.name, False, error.public, blocking, private=error.private)
        except Exception as error:
            return CheckResult(
                self.name, False, f"the gate {functions.describe_failure(error)}", blocking, private=str(error)
            )
        return CheckResult(self.name, bool(passed), summary, blocking, figures, "\n".join(private))


def min_rows(n: int) -> Gate:
    """At least `n` rows are valid."""
    if isinstance(n, bool) or not isinstance(n, int) or n < 0:
        raise UsageError(f"min_rows takes a whole number of rows, not {n!r}.")

    def test(valid: GateInput) -> tuple[bool, str, dict[str, Any]]:
        rows = valid.table.num_rows
        summary = f"{rows:,} valid rows, at least {n:,} needed"
        if not valid.counts.rows_in:
            summary += "; the source gave none"
        for step in valid.counts.steps:
            if step.rows_in and not step.rows_out:
                summary += f"; the step {step.name!r} dropped all {step.rows_in:,} rows"
        return rows >= n, summary, {"rows": rows}

    return Gate("min_rows", f"At least {n:,} rows are valid.", test)


def max_rejected(share: float) -> Gate:
    """At most this share of the rows that were checked is rejected."""
    _check_share("max_rejected", share)

    def test(valid: GateInput) -> tuple[bool, str, dict[str, Any]]:
        counts = valid.counts
        return _within(counts.rejected, counts.rejected + counts.valid, share, "rejected")

    return Gate(
        "max_rejected", f"At most {_percent(share)} of the checked rows are rejected.", test, limits_rejects=True
    )


def max_dropped(share: float) -> Gate:
    """Steps drop at most this share of the rows that came in or that they added."""
    _check_share("max_dropped", share)

    def test(valid: GateInput) -> tuple[bool, str, dict[str, Any]]:
        counts = valid.counts
        passed, summary, figures = _within(counts.dropped, counts.rows_in + counts.added, share, "dropped")
        by_step = ", ".join(f"{step.name} {step.dropped:,}" for step in counts.steps if step.dropped)
        return passed, f"{summary} ({by_step})" if by_step else summary, figures

    return Gate("max_dropped", f"Steps drop at most {_percent(share)} of the rows.", test)


def min_class_share(column: str, share: float) -> Gate:
    """Every value of `column`, and every declared category, has at least this share of its non-null rows."""
    _check_share("min_class_share", share)

    def test(valid: GateInput) -> tuple[bool, str, dict[str, Any], *tuple[str, ...]]:
        if column not in valid.table.column_names:
            return False, f"there is no column {column!r}", {}
        classes = frames.to_frame(valid.table.select([column]).replace_schema_metadata())[column]
        shares = classes.value_counts() / max(classes.count(), 1)
        if not classes.count():
            return False, f"{column} has no values", {}
        rare = int((shares < share).sum())
        summary = (
            f"{rare} of {len(shares):,} classes of {column} are below {_percent(share)}; "
            f"the rarest has {_percent(shares.min())}"
        )
        figures, rarest = {"classes": len(shares), "smallest_share": float(shares.min())}, shares.idxmin()
        if not rare:
            return True, summary, figures
        if isinstance(rarest, bool | np.bool_) or str(rarest) in valid.labels.get(column, ()):
            return False, f"{summary} ({str(rarest)[:40]!r})", figures
        return False, summary, figures, f"The rarest class of {column} is {str(rarest)[:40]!r}."

    name = f"min_class_share_{functions.identifier(column)}"
    return Gate(name, f"Each class of {column} has at least {_percent(share)} of the rows.", test)


def max_drift(
    threshold: float = drift.THRESHOLD,
    *,
    against: str | None = None,
    ignore: str | Sequence[str] = (),
    blocking: bool = True,
) -> Gate:
    """No column has drifted by more than `threshold` from the latest version, or from the label or tag `against`.

    A forced run only warns, which is how a real change in the data is accepted.
    """
    _check_share("max_drift", threshold)
    if against is not None and not isinstance(against, str):
        raise UsageError('Give against= as text, as in "1.10" or "prod".')
    rule = DriftRule(threshold, against and against.rpartition("@")[2], as_names(ignore))

    def test(valid: GateInput) -> tuple[bool, str, dict[str, Any]]:
        result = valid.history.drift(rule)
        return result.passed, result.summary, dict(result.figures)

    description = f"No column has drifted from {f'version {rule.against}' if against else 'the latest version'}."
    return Gate("drift", description, test, blocking, yields_to_force=True)


def _within(rows: int, of: int, limit: float, verb: str) -> tuple[bool, str, dict[str, Any]]:
    share = rows / of if of else 0.0
    summary = f"{rows:,} of {of:,} rows {verb} ({_percent(share)}), at most {_percent(limit)} allowed"
    return share <= limit, summary, {verb: rows, "share": share}


def _percent(share: float) -> str:
    return f"{100 * share:.3g}%"


def _check_share(gate: str, share: float) -> None:
    if isinstance(share, bool) or not isinstance(share, int | float) or not 0 <= share <= 1:
        raise UsageError(f"{gate} takes a share from 0 to 1, such as 0.05 for 5%, not {share!r}.")


def _from_function(function: GateFunction) -> Gate:
    if not callable(function) or getattr(function, "__module__", None) == __name__:
        raise UsageError(f"{function!r} is not a gate. Give one such as min_rows(100), or a function of the frame.")

    def test(valid: GateInput) -> tuple[bool, str, dict[str, Any]]:
        answer: Any = function(frames.to_frame(valid.table))
        passed, summary = answer if isinstance(answer, tuple) else (answer, None)
        if not isinstance(passed, bool | np.bool_):
            return False, f"the gate returned {type(passed).__name__}, not True, False or (bool, message)", {}
        return bool(passed), str(summary or ("passed" if passed else "the gate returned False")), {}

    return Gate(functions.identifier(functions.name_of(function)), functions.summary_of(function), test)


def with_defaults(given: Sequence[Gate | GateFunction], defaults: Iterable[Gate]) -> tuple[Gate, ...]:
    """The defaults that no given gate replaces, then the given gates, each with a name of its own."""
    if not isinstance(given, list | tuple):
        raise UsageError("gates must be a list, as in gates=[min_rows(100)].")
    gates = [gate if isinstance(gate, Gate) else _from_function(gate) for gate in given]
    named: dict[str, Gate] = {}
    for gate in [*(gate for gate in defaults if gate.name not in {other.name for other in gates}), *gates]:
        name, number = gate.name, 1
        while name in named or name in RESERVED:
            number += 1
            name = f"{gate.name}_{number}"
        named[name] = replace(gate, name=name)
    return tuple(named.values())
