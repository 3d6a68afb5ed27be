"""What counts as a failure of users' functions, and how messages refer to them: by name, and by the line."""

from __future__ import annotations

import functools
import inspect
import re
import sysconfig
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from mdh_assets.core.errors import MdhError, StepError


class Terminated(SystemExit):
    """The exit that this package raises when a signal asks the process to end."""


def unwrapped(function: Callable[..., Any]) -> Callable[..., Any]:
    while isinstance(function, functools.partial):
        function = function.func
    return function


def name_of(function: Callable[..., Any]) -> str:
    """Return a function's name without its module, since the module's name depends on how the file was loaded."""
    function = unwrapped(function)
    return str(getattr(function, "__name__", type(function).__name__)).strip("<>")


def summary_of(function: Callable[..., Any]) -> str:
    """Return the first line of a function's docstring, or else its name."""
    return (inspect.getdoc(unwrapped(function)) or name_of(function)).splitlines()[0]


def identifier(text: str) -> str:
    """Return the text with only the characters that Dagster allows in the name of an op or a check."""
    return re.sub(r"[^A-Za-z0-9_]", "_", text)


def is_failure(error: BaseException) -> bool:
    """Return whether code has failed, as it has if it calls `sys.exit`, and was not interrupted from outside."""
    return isinstance(error, Exception | SystemExit) and not isinstance(error, Terminated)


@contextmanager
def calling(subject: str) -> Iterator[None]:
    """Turn a failure of the user's code into a `StepError` whose text is private. An `MdhError` is left as it is."""
    try:
        yield
    except BaseException as error:
        if isinstance(error, MdhError) or not is_failure(error):
            raise
        raise StepError(f"{subject} {describe_failure(error)}.", f"{type(error).__name__}: {error}") from error


def describe_failure(error: BaseException) -> str:
    """Return, say, `raised KeyError at steps.py:12`. The error's own text is left out, as it may quote a cell."""
    libraries = (sysconfig.get_path("stdlib"), sysconfig.get_path("purelib"), str(Path(__file__).parents[1]))
    own = [frame for frame in traceback.extract_tb(error.__traceback__) if not frame.filename.startswith(libraries)]
    own = [frame for frame in own if not frame.filename.endswith((".pyx", ".pxi"))]
    place = f" at {Path(own[-1].filename).name}:{own[-1].lineno}" if own else ""
    return f"raised {type(error).__name__}{place}"
