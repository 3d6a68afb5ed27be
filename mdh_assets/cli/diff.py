"""`mdh diff`: what changed between two versions."""

from __future__ import annotations

from typing import TYPE_CHECKING

import click

from mdh_assets.cli import completion, output, rows
from mdh_assets.core.errors import UsageError
from mdh_assets.hub import Hub

if TYPE_CHECKING:
    from mdh_assets.hub.diff import Diff

_SHOWN = 10


@click.command()
@completion.argument("a")
@completion.argument("b", required=False)
@click.option("--key", "-k", multiple=True, metavar="COLUMN", help="Match rows by this column. May be repeated.")
@click.option("--no-key", is_flag=True, help="Compare whole rows, even if the versions have a key.")
@click.option("--limit", "-n", type=click.IntRange(0), help="Show at most this many rows of each kind.")
@output.json_option
def diff(a: str, b: str | None, key: tuple[str, ...], no_key: bool, limit: int | None, as_json: bool) -> None:
    """Show what changed from version A to version B or, given one ref, since the version before it.

    Example: mdh diff feedback@1.3 feedback@1.4
    """
    if key and no_key:
        raise UsageError("--key and --no-key contradict each other. Give one.")
    hub = Hub()
    new = hub.version(b or a)
    earlier = [hub.version(a)] if b else hub.log(new.ref, limit=2)[1:]
    if not earlier:
        raise UsageError(f"{new.ref} is the first version, so none comes before it. Name two refs to compare.")
    found = hub.diff(earlier[0], new, key=() if no_key else key or None)
    if not as_json:
        return _show(found, _SHOWN if limit is None else limit)
    facts = {name: getattr(found, name) for name in ("a", "b", "key", "causes", "schema", "has_rows")}
    facts["drift"] = {name: getattr(found.drift, name) for name in ("drifted", "summary", "findings", "volume")}
    if found.has_rows:
        facts |= {"counts": found.counts, "changed_by_column": found.changed_by_column}
        facts |= {kind: rows.records(found.table(kind, limit)) for kind in found.counts}
    return output.as_json(facts)


def _show(found: Diff, limit: int) -> None:
    counts, by_column = (found.counts, found.changed_by_column) if found.has_rows else ({}, {})
    facts = [
        ("from", f"{found.a.ref}, {found.a.rows:,} rows"),
        ("to", f"{found.b.ref}, {found.b.rows:,} rows"),
        ("differs in", ", ".join(found.causes) or "nothing"),
        ("schema", found.schema.summary),
        ("rows", found.summary + (f", by {', '.join(found.key) or 'whole row'}" if counts else "")),
        ("columns", ", ".join(f"{name} in {count:,}" for name, count in by_column.items())),
        ("drift", found.drift.summary),
    ]
    output.table([], [fact for fact in facts if fact[1]], widest=2000)
    for kind, count in counts.items():
        if not count or not limit:
            continue
        output.say(f"\n{kind.capitalize()}")
        if kind == "changed":
            _show_cells(found, limit)
        else:
            rows.show(found.table(kind, limit))
        if count > limit:
            output.say(f"... and {count - limit:,} more. Use --limit or --json.")


def _show_cells(found: Diff, limit: int) -> None:
    from mdh_assets.core.records import PARTITION
    from mdh_assets.hub.diff import CHANGED, OLD

    changed = found.table("changed", limit)
    key = [name for name in (PARTITION, *found.key) if name in changed.column_names]
    cells = [
        [*(str(row[name]) for name in key), column, row[OLD + column], row[column]]
        for row in changed.to_pylist()
        for column in row[CHANGED]
    ]
    output.table([*key, "column", "old", "new"], cells, widest=50)
