"""The `mdh` command, a thin adapter. Each command imports what it needs, so that the simple ones start fast."""

from __future__ import annotations

import atexit
import gc
from typing import Any

import click

from mdh_assets.cli import data, diff, erasure, graph, inspect, maintenance, output, query, run, scaffold
from mdh_assets.core.errors import MdhError
from mdh_assets.store.catalog import watchdog


class _Commands(click.Group):
    def invoke(self, context: click.Context) -> Any:
        try:
            return super().invoke(context)
        except MdhError as error:
            output.fail(error)
            context.exit(error.exit_status)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="mdh-assets")
def main() -> None:
    """Validated, versioned training data.

    A REF is name[/stage][@label | @tag | @ISO time]; a bare name is the latest validated version.
    The hub is MDH_HOME, or else the nearest .mdh folder.

    Start with `mdh init DIR`, `mdh add FILE` and `mdh run`.
    For completion in bash, zsh or fish: eval "$(_MDH_COMPLETE=bash_source mdh)"

    Exit status: 0 done; 1 data rejected or damage found; 2 bad usage, settings or unreadable input.
    """


for _module in (scaffold, run, data, graph, inspect, diff, query, maintenance, erasure):
    for _command in vars(_module).values():
        if isinstance(_command, click.Command):
            main.add_command(_command)


def start_process() -> None:
    """Run the command with fewer garbage collections, which would take a third of a short command's time."""
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    watchdog.let_ctrl_c_end_every_wait()
    main(prog_name="mdh")
