"""Who and what made a version: the author, the git commit, and a fingerprint of the user's code."""

from __future__ import annotations

import datetime as dt
import functools
import getpass
import hashlib
import os
import re
import subprocess
import types
from collections.abc import Mapping
from decimal import Decimal
from pathlib import PurePath
from typing import Any, NamedTuple

_PLAIN = (str, bytes, int, float, type(None), dt.date, dt.time, dt.timedelta, Decimal, PurePath, re.Pattern)
_OPENED = ("mdh_assets.", "pandera.api.")
_DEEPEST = 12


def fingerprint(*declared: Any) -> str:
    """Return a hash of functions' bytecode and parameters, and of the constants and functions that they name.

    It cannot see files, libraries or other modules, which is why steps always rerun.
    """
    return hashlib.sha256(repr(_describe(declared, ())).encode()).hexdigest()[:16]


def _describe(value: Any, path: tuple[int, ...]) -> Any:
    if isinstance(value, _PLAIN):
        return repr(value)
    if id(value) in path or len(path) > _DEEPEST:
        return "..."
    inner = functools.partial(_describe, path=(*path, id(value)))
    match value:
        case Mapping():
            return sorted((repr(inner(name)), repr(inner(item))) for name, item in value.items())
        case set() | frozenset():
            return sorted(repr(inner(item)) for item in value)
        case list() | tuple():
            return list(map(inner, value))
        case functools.partial():
            return inner((value.func, value.args, value.keywords))
        case types.MethodType():
            return inner((value.__func__, value.__self__))
        case types.CodeType():
            return [value.co_code, value.co_names, inner(value.co_consts)]
        case types.FunctionType():
            closure = [cell.cell_contents for cell in value.__closure__ or ()]
            return inner((value.__code__, value.__defaults__, value.__kwdefaults__, closure, _named_by(value)))
        case type() | types.ModuleType():
            return value.__name__
    kind = type(value)
    if isinstance(call := vars(kind).get("__call__"), types.FunctionType) and not kind.__module__.startswith("pandera"):
        return inner((call, getattr(value, "__dict__", {})))
    if kind.__module__.startswith(_OPENED):
        return [kind.__name__, inner(getattr(value, "__dict__", {}))]
    return str(value) if kind.__module__.startswith(("pandera.engines", "sqlalchemy.engine.url")) else kind.__name__


def _named_by(function: types.FunctionType) -> dict[str, Any]:
    if function.__module__.startswith(("mdh_assets.validation", "mdh_assets.parsing", "pandera")):
        return {}
    codes = [function.__code__]
    for code in codes:
        codes += [constant for constant in code.co_consts if isinstance(constant, types.CodeType)]
    named = {name: function.__globals__.get(name) for code in codes for name in code.co_names}
    return {
        name: value
        for name, value in named.items()
        if isinstance(value, (*_PLAIN, dict, list, tuple, set, frozenset))
        or (isinstance(value, types.FunctionType) and value.__module__ == function.__module__)
    }


class GitState(NamedTuple):
    commit: str | None = None
    dirty: bool | None = None


def git_state() -> GitState:
    """Return the working directory's commit, if it is in a repository and git is installed."""
    try:
        found = subprocess.run(["git", "rev-parse", "--verify", "HEAD"], capture_output=True, text=True, check=False)
    except OSError:
        return GitState()
    return GitState(found.stdout.strip() or None)


def author() -> str:
    """Return the name that new versions record: MDH_AUTHOR, or else the login name."""
    try:
        return os.environ.get("MDH_AUTHOR") or getpass.getuser()
    except (KeyError, OSError):
        # Containers may run as a user id that has no name.
        return f"uid {os.getuid()}"
