"""Arguments that name a dataset or a version, which the shell can complete."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import click

from mdh_assets.core.errors import MdhError
from mdh_assets.hub import Hub


def _complete(_: click.Context, __: click.Parameter, typed: str) -> list[str]:
    with suppress(MdhError):
        path, pinned, _pin = typed.partition("@")
        if not pinned:
            return [name for name in Hub().names() if name.startswith(typed)]
        refs = (f"{path}@{pin}" for version in Hub().log(path, limit=200) for pin in (*version.tags, version.label))
        return [ref for ref in refs if ref.startswith(typed)]
    return []


def argument(name: str, **options: Any) -> Callable[[Any], Any]:
    return click.argument(name, shell_complete=_complete, **options)
