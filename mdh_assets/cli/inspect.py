"""`mdh ls`, `log`, `show` and `rejects`: what a hub holds."""

from __future__ import annotations

import json
from typing import Any

import click

from mdh_assets.cli import completion, output, rows
from mdh_assets.core.records import Attempt, Version
from mdh_assets.hub import Hub

_limit = click.option("--limit", "-n", type=click.IntRange(1), help="Show at most this many.")
_partition = click.option("--partition", metavar="KEY", help="Only this partition.")
_SHOWN = 20


@click.command()
@output.json_option
def ls(as_json: bool) -> None:
    """List the datasets, each with its latest version and its last attempt.

    Example: mdh ls --json
    """
    hub = Hub()
    found = [
        (name, next(iter(hub.log(name, limit=1)), None), hub.attempts(name, limit=1)[0], _failing(hub, name))
        for name in hub.names()
    ]
    if as_json:
        keys = ("name", "latest", "last_attempt", "failing_partitions")
        return output.as_json([dict(zip(keys, row, strict=True)) for row in found])
    return output.table(
        ["dataset", "latest", "rows", "published (UTC)", "last attempt", "failing partitions"],
        [
            [name, v and v.label, v and v.rows, v and v.created_at, tried.status, ", ".join(failing)]
            for name, v, tried, failing in found
        ],
    )


def _failing(hub: Hub, name: str) -> list[str]:
    return sorted(attempt.partition for attempt in hub.failures(name) if attempt.partition)


@click.command()
@completion.argument("name")
@click.option("--attempts", is_flag=True, help="List every attempt instead, with the errors of those that failed.")
@click.option("--retrains", is_flag=True, help="List why each retrain on it fired or did not.")
@_partition
@_limit
@output.json_option
def log(name: str, attempts: bool, retrains: bool, partition: str | None, limit: int | None, as_json: bool) -> None:
    """List the versions of NAME or NAME/STAGE, newest first.

    Example: mdh log feedback --attempts
    """
    hub = Hub()
    if retrains:
        decisions, shown = hub.retrains(name, limit=limit), ["name", "version", "status", "model", "reason", "error"]
        return (
            output.as_json(decisions)
            if as_json
            else output.table(shown, [[d[k] for k in shown] for d in decisions], 200)
        )
    if attempts or partition:
        tried = hub.attempts(name, partition=partition, limit=limit)
        return output.as_json(tried) if as_json else _attempts(tried)
    versions = hub.log(name, limit=limit)
    if as_json:
        return output.as_json(versions)
    return output.table(
        ["version", "rows", "time (UTC)", "author", "change", "tags", "message"],
        [[v.label, v.rows, v.created_at, v.author, _change(v), ", ".join(v.tags), v.message] for v in versions],
    )


def _change(version: Version) -> str:
    later = {"expired": version.expired_at, "amended by erasure": version.amended_at}
    return "; ".join([version.cause, *(f"{what} {when:%Y-%m-%d}" for what, when in later.items() if when)])


def _attempts(tried: list[Attempt]) -> None:
    output.table(
        ["attempt", "started (UTC)", "partition", "status", "rows in", "rejected", "versions"],
        [
            [
                str(a.id),
                a.started_at,
                a.partition,
                a.status,
                a.counts and a.counts.rows_in,
                a.counts and a.counts.rejected,
                ", ".join(a.outputs),
            ]
            for a in tried
        ],
    )
    for attempt in [attempt for attempt in tried if attempt.error][:5]:
        output.say(f"\nAttempt {attempt.id}: {attempt.error}")


@click.command()
@completion.argument("ref")
@output.json_option
def show(ref: str, as_json: bool) -> None:
    """Show a version: where it came from, its columns and their profile, and how it was checked.

    Example: mdh show feedback@1.4
    """
    from mdh_assets.hub import stats

    hub = Hub()
    version = hub.version(ref)
    attempt, columns, partitions = (hub.attempt(version.attempt_id), hub.columns(version), hub.partitions(version))
    profile = stats.profile(hub.storage, version).summary()
    if as_json:
        more = {"columns": columns, "profile": profile, "partitions": partitions, "attempt": attempt}
        return output.as_json(output.plain(version) | more)
    counts, keys = attempt.counts, list(partitions)
    facts = [
        ("version", version.ref),
        ("rows", f"{version.rows:,}"),
        ("digest", version.digest),
        ("schema", version.schema_fingerprint),
        ("made", f"{version.created_at:%Y-%m-%d %H:%M:%S} UTC by {version.author}"),
        ("change", _change(version)),
        ("message", version.message),
        ("tags", ", ".join(version.tags)),
        *version.card.items(),
        ("dataset tags", ", ".join(version.dataset_tags)),
        ("code", attempt.code and f"{attempt.code}, {_commit(attempt)}"),
        ("key", ", ".join(version.key)),
        ("meta", version.meta and json.dumps(version.meta, ensure_ascii=False)),
        ("partitions", keys and f"{len(keys):,}, from {keys[0]} to {keys[-1]}"),
        ("failing now", ", ".join(_failing(hub, version.name))),
        *(("source", output.describe(origin)) for origin in attempt.origins[:_SHOWN]),
        ("inputs", ", ".join(attempt.inputs)),
        ("account", counts and str(counts)),
    ]
    output.table([], [fact for fact in facts if fact[1]], widest=300)
    sections: list[tuple[list[str], list[list[Any]]]] = [
        (["column", "type", "description"], [[c.name, c.type, c.description] for c in columns]),
        (
            ["column", "nulls", "distinct", "min", "median", "max", "(~ is an estimate)"],
            list(map(_profile_row, profile)),
        ),
        (
            ["step", "rows in", "dropped", "added"],
            [[s.name, s.rows_in, s.dropped, s.added] for s in (counts.steps if counts else ())],
        ),
        (
            ["check", "result", ""],
            [[c.name, c.result, c.summary] for c in attempt.checks if version.stage == "validated"],
        ),
    ]
    for headers, lines in sections:
        if lines:
            output.say("")
            output.table(headers, lines, widest=300)
    return None


def _commit(attempt: Attempt) -> str:
    return f"git commit {attempt.git_commit or 'unknown'}{' with uncommitted changes' if attempt.git_dirty else ''}"


def _profile_row(column: dict[str, Any]) -> list[Any]:
    def figure(name: str) -> str:
        value = column[name]
        spelt = "" if value is None else f"{value:.6g}" if isinstance(value, float) else str(value)
        return "~" * bool(spelt and name in column["estimates"]) + spelt

    if column["labels"]:
        mix = ", ".join(f"{label} {share:.0%}" for label, share in list(column["labels"].items())[:4])
    else:
        mix = column["length_max"] and f"{figure('length_min')} to {figure('length_max')} characters"
    return [column["column"], column["nulls"], *map(figure, ("distinct", "min", "p50", "max")), mix]


@click.command()
@completion.argument("ref")
@_partition
@_limit
@output.json_option
def rejects(ref: str, partition: str | None, limit: int | None, as_json: bool) -> None:
    """Show the rows that the last attempt rejected or, with '@', those rejected in making a version.

    Example: mdh rejects feedback --limit 50
    """
    from mdh_assets.core.records import FILE, ROW, RULES
    from mdh_assets.hub import reading
    from mdh_assets.steps.row_tracker import rows_by_rule

    found = reading.rejects(Hub().storage, ref, partition)
    if as_json:
        return output.as_json(rows.records(found.slice(0, limit)))
    if not found.num_rows:
        return output.say("No rows were rejected.")
    output.table(["rule", "rows"], rows_by_rule(found).items())
    output.say("")
    first = [FILE, ROW, RULES]
    shown = found.slice(0, limit or _SHOWN).select(first + [name for name in found.column_names if name not in first])
    rows.show(shown)
    if shown.num_rows < found.num_rows:
        output.say(f"... and {found.num_rows - shown.num_rows:,} more. Use --limit or --json.")
    return None
