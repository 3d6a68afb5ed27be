"""`mdh put`, `export` and `files`: data in and out without a pipeline."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from mdh_assets.cli import completion, file_options, output
from mdh_assets.core.records import AttemptSpec
from mdh_assets.hub import Hub


@click.command()
@completion.argument("name")
@click.argument("file")
@click.option("--message", help="Why this version was made.")
@click.option("--key", multiple=True, metavar="COLUMN", help="A column of the key, which must be unique.")
@click.option("--force", is_flag=True, help="Publish rows even though they were rolled back.")
@file_options.flags
@output.json_option
def put(
    name: str, file: str, message: str | None, key: tuple[str, ...], force: bool, as_json: bool, **options: Any
) -> None:
    """Publish a file as the next version of NAME.

    Example: mdh put prices prices.csv --message "March list"
    """
    from mdh_assets.hub import writing
    from mdh_assets.sources.files.source import File

    hub = Hub()
    with output.progress(f"reading {file}"), file_options.as_flags():
        outcome = writing.write(
            hub.storage,
            AttemptSpec(name, message=message, force=force),
            File(file, **file_options.arguments(options)),
            key=key,
        )
    attempt = hub.attempt(outcome.attempt_id)
    if as_json:
        output.as_json({"name": name, "status": attempt.status, "version": outcome.version, "attempt": attempt})
    else:
        output.result(hub, attempt, outcome.version)


@click.command()
@completion.argument("ref")
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@output.json_option
def export(ref: str, file: Path, as_json: bool) -> None:
    """Write a version to one .parquet, .csv, .jsonl or .xlsx file.

    Example: mdh export feedback@1.4 train.parquet
    """
    from mdh_assets.hub.export import write_file

    hub = Hub()
    version = hub.version(ref)
    with output.progress(f"writing {file}"):
        write_file(hub.storage, version, file)
    if as_json:
        output.as_json({"version": version, "file": file})
    else:
        output.say(f"{version.ref}: {version.rows:,} rows written to {file}")


@click.command()
@completion.argument("ref")
@output.json_option
def files(ref: str, as_json: bool) -> None:
    """List a version's Parquet files, in row order, for other tools to read.

    Example: mdh files feedback@1.4
    """
    paths = Hub().files(ref)
    if as_json:
        output.as_json(paths)
    else:
        click.echo("\n".join(paths))


@click.command()
@completion.argument("ref")
@click.option(
    "--output", "-o", "file", type=click.Path(dir_okay=False, path_type=Path), help="[default: NAME.report.html]"
)
@click.option("--rows/--no-rows", default=True, help="Whether to show the first rejected and changed rows.")
@output.json_option
def report(ref: str, file: Path | None, rows: bool, as_json: bool) -> None:
    """Write one HTML page about a dataset, which works offline.

    Example: mdh report feedback
    """
    hub = Hub()
    version = hub.version(ref)
    file = file or Path(f"{version.name}.report.html")
    with output.progress("drawing the report"):
        from mdh_assets.report import page

        output.write(file, page.render(hub, ref, rows))
    return output.as_json({"version": version, "file": file}) if as_json else output.say(f"Wrote {file}")
