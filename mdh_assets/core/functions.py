"""What the product says about users' functions: their names, and where they raised."""

from __future__ import annotations

import functools
import inspect
import re
import sysconfig
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any


def unwrapped(function: Callable[..., Any]) -> Callable[..., Any]:
    while isinstance(function, functools.partial):
        function = function.func
    return function


def name_of(function: Callable[..., Any]) -> str:
    """Without the module, whose name depends on how the file was loaded."""
    function = unwrapped(function)
    return str(getattr(function, "__name__", type(function).__name__)).strip("<>")


def summary_of(function: Callable[..., Any]) -> str:
    return (inspect.getdoc(unwrapped(function)) or name_of(function)).splitlines()[0]


def identifier(text: str) -> str:
    """As Dagster requires of the names of ops and checks."""
    return re.sub(r"[^A-Za-z0-9_]", "_", text)


def describe_failure(error: BaseException) -> str:
    """The kind of error and the last line of the user's own code that it passed, but not its text."""
    libraries = (sysconfig.get_path("stdlib"), sysconfig.get_path("purelib"), str(Path(__file__).parents[1]))
    own = [frame for frame in traceback.extract_tb(error.__traceback__) if not frame.filename.startswith(libraries)]
    own = [frame for frame in own if not frame.filename.endswith((".pyx", ".pxi"))]
    place = f" at {Path(own[-1].filename).name}:{own[-1].lineno}" if own else ""
    return f"raised {type(error).__name__}{place}"
