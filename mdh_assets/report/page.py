"""Gathers what the report says, and fills in its template."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import jinja2
import pyarrow as pa

from mdh_assets.core.errors import NotFound
from mdh_assets.core.records import RULES, Attempt, Version
from mdh_assets.core.refs import Ref
from mdh_assets.hub import Hub, reading, stats
from mdh_assets.hub.diff import Kind
from mdh_assets.report import charts
from mdh_assets.steps.row_tracker import rows_by_rule
from mdh_assets.tables import formatting

_HISTORY, _COLUMNS, _ROWS = 30, 40, 5
_KINDS: tuple[Kind, ...] = ("added", "removed", "changed")


def render(hub: Hub, ref: str, with_rows: bool) -> str:
    version = hub.version(ref)
    history = hub.log(version.ref, limit=_HISTORY)
    previous = history[1] if len(history) > 1 else None
    attempts = [attempt for attempt in hub.attempts(version.name, limit=_HISTORY) if attempt.counts]
    made_by, pinned = hub.attempt(version.attempt_id), Ref.parse(ref).at is not None
    rejects = diff = None
    with suppress(NotFound):
        rejects = reading.rejects(hub.storage, ref, None)
    if previous:
        diff = hub.diff(previous, version, key=None if previous.key == version.key else ())
    facts = {
        "version": version,
        "previous": previous,
        "history": history,
        "made_by": made_by,
        "failures": [] if pinned else hub.failures(version.name),
        "rows_chart": charts.over_time(
            [v.label for v in history[::-1]], [v.rows for v in history[::-1]], [False] * len(history)
        ),
        "rejects_chart": _rejects_chart(attempts[::-1]),
        "check_history": _check_history(attempts[::-1]),
        "columns": _columns(hub, version, previous),
        "rules": rows_by_rule(rejects),
        "rejects": _cells(rejects.select([RULES, *(n for n in rejects.column_names if n != RULES)]))
        if with_rows and rejects
        else None,
        "diff": diff,
        "diff_rows": {kind: _cells(diff.table(kind, _ROWS)) for kind in _KINDS}
        if with_rows and diff is not None and diff.has_rows
        else {},
        "lineage_chart": charts.graph(hub.lineage(version)),
    }
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("mdh_assets.report", "."), autoescape=True, undefined=jinja2.StrictUndefined
    )
    templates.filters["n"] = _number
    return templates.get_template("page.html").render(facts)


def _number(value: Any) -> str:
    """A profile's figure. Those that are text are times."""
    if isinstance(value, str):
        return value.replace("T", " ")
    return f"{value:,}" if isinstance(value, int) else f"{value:,.6g}"


def _cells(table: pa.Table) -> dict[str, Any]:
    columns = [formatting.column_as_text(column).to_pylist() for column in table.slice(0, _ROWS).columns]
    return {"names": table.column_names, "rows": list(zip(*columns, strict=True))}


def _rejects_chart(attempts: Sequence[Attempt]) -> str:
    shares = [a.counts.rejected / max(a.counts.rejected + a.counts.valid, 1) for a in attempts if a.counts]
    return charts.over_time(
        [f"#{a.id}" for a in attempts], shares, [a.status == "rejected" for a in attempts], percent=True
    )


def _check_history(attempts: Sequence[Attempt]) -> dict[str, list[Any]]:
    names = dict.fromkeys(check.name for attempt in reversed(attempts) for check in attempt.checks)
    return {name: [next((c for c in attempt.checks if c.name == name), None) for attempt in attempts] for name in names}


def _columns(hub: Hub, version: Version, previous: Version | None) -> list[dict[str, Any]]:
    summaries = {
        v.label: {column["column"]: column for column in stats.profile(hub.storage, v).summary()}
        for v in filter(None, (version, previous))
    }
    found = []
    for position, column in enumerate(hub.columns(version)):
        sides = {label: summary[column.name] for label, summary in summaries.items() if column.name in summary}
        chart = charts.distribution(sides) if sides and position < _COLUMNS else None
        found.append({"about": column, "sides": sides, "chart": chart})
    return found
