"""What commands print: tables for people, JSON for programs, and progress on a terminal."""

from __future__ import annotations

import dataclasses
import json
import logging
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import date, datetime, time
from pathlib import Path
from typing import Any

import click

from mdh_assets.core.errors import MdhError, UsageError
from mdh_assets.core.records import Attempt, Origin, Version
from mdh_assets.hub import Hub
from mdh_assets.store.catalog import versions

_WANTS_JSON = "mdh.json"
_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def _remember(context: click.Context, _: click.Parameter, value: bool) -> bool:
    context.meta[_WANTS_JSON] = value
    return value


json_option = click.option("--json", "as_json", is_flag=True, callback=_remember, help="Print JSON, for programs.")


def printable(text: str) -> str:
    """Return text with its control characters escaped, so that no cell can steer the terminal.

    The characters that XML forbids, and the halves of surrogate pairs, which UTF-8 cannot hold, are escaped too.
    """
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text)


def say(text: str, err: bool = False) -> None:
    click.echo(printable(text), err=err)


def fail(error: MdhError) -> None:
    say(f"Error: {error}", err=True)
    if click.get_current_context().meta.get(_WANTS_JSON):
        as_json({"error": type(error).__name__, "message": str(error), "checks": getattr(error, "checks", [])})


def as_json(value: Any) -> None:
    click.echo(json.dumps(value, default=plain, indent=2))


def plain(value: Any) -> Any:
    if isinstance(value, Version):
        names = (
            "ref",
            "name",
            "stage",
            "label",
            "digest",
            "rows",
            "created_at",
            "author",
            "message",
            "cause",
            "tags",
            "key",
            "meta",
            "card",
            "expired_at",
            "amended_at",
            "dataset_tags",
            "schema_fingerprint",
        )
        return {name: getattr(value, name) for name in names}
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value) if field.repr}
    return value.isoformat() if isinstance(value, date | time) else str(value)


def table(headers: Sequence[str], rows: Iterable[Sequence[Any]], widest: int = 100) -> None:
    from tabulate import tabulate

    def text(cell: Any) -> str:
        if isinstance(cell, datetime):
            return f"{cell:%Y-%m-%d %H:%M:%S}"
        spelt = f"{cell:,}" if type(cell) is int else "" if cell is None else str(cell)
        spelt = printable(spelt.replace("\n", "\\n"))
        return spelt if len(spelt) <= widest else spelt[: widest - 3] + "..."

    rows = list(rows)
    align = ["right" if any(type(cell) is int for cell in column) else "left" for column in zip(*rows, strict=True)]
    cells = [[text(cell) for cell in row] for row in rows]
    say(tabulate(cells, headers, "simple" if headers else "plain", disable_numparse=True, colalign=align or None))


def result(hub: Hub, attempt: Attempt, version: Version) -> None:
    """Print a line for an attempt that succeeded, and one for each warning and each file with skipped rows."""
    counts = attempt.counts
    others = {"added": counts.added, "dropped": counts.dropped, "rejected": counts.rejected} if counts else {}
    account = "".join(f", {rows:,} {what}" for what, rows in others.items() if rows)
    partition = f" [{attempt.partition}]" if attempt.partition else ""
    say(f"{version.ref}{partition} {attempt.status}: {counts.valid if counts else version.rows:,} rows{account}")
    if attempt.status == "published" and version.partitioning:
        with hub.storage.catalog.reading() as db:
            if versions.evicted_partitions(db, version):
                say(f"  {version.cause}")
    for origin in attempt.origins:
        if origin.skipped:
            say(f"  {describe(origin)}")
    for check in attempt.checks:
        if not check.passed:
            say(f"  warning, {check.name}: {check.summary}")
            if check.private:
                say(f"    {check.private}")


def write(path: Path, text: str) -> None:
    try:
        path.write_text(text, encoding="utf-8")
    except OSError as error:
        raise UsageError(f"{path} cannot be written: {error.strerror}. Check that its folder exists.") from None


def some(refs: Sequence[str]) -> str:
    return ", ".join(refs[:8]) + (f" and {len(refs) - 8:,} more" if len(refs) > 8 else "")


def describe(origin: Origin) -> str:
    return f"{origin.place}: {origin.rows:,} rows" + (f"; skipped {origin.skips}" if origin.skipped else "")


@contextmanager
def progress(start: str) -> Iterator[None]:
    """Show what the hub is doing, if the output goes to a terminal."""
    if not sys.stderr.isatty():
        yield
        return
    from rich import console
    from rich import progress as bars

    columns = (bars.SpinnerColumn(), bars.TextColumn("{task.description}", markup=False), bars.TimeElapsedColumn())
    with bars.Progress(*columns, console=console.Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(start)

        class Show(logging.Handler):
            def emit(self, record: logging.LogRecord) -> None:
                bar.update(task, description=record.getMessage(), refresh=True)

        logger, handler = logging.getLogger("mdh_assets"), Show()
        logger.setLevel(logging.INFO)
        logger.addHandler(handler)
        try:
            yield
        finally:
            logger.removeHandler(handler)
