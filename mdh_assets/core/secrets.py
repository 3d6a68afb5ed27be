"""Keeps secrets out of definitions and messages: those that are looked up when used, and those in a URL."""

from __future__ import annotations

import re
from typing import Protocol, TypeVar, runtime_checkable

from mdh_assets.core.errors import UsageError

T = TypeVar("T")

SECRET_OPTION = re.compile(r"(?i)pass|pwd|secret|token|key|credential")
"""Matches the names of the options of a URL whose values are secret."""

_LOGIN = re.compile(r"(?P<user>[\w+]+://[^:/]*):(?P<password>[^@]*)@(?P<rest>.*)", re.DOTALL)
_AT_IN_LAST_OPTIONS = re.compile(r"[^@/?]*/[^@?]+\?\w+=[^@]*@[^/:]*")
_OPTIONS_TAKEN_FOR_LOGIN = re.compile(r"[\w+]+://([^:/]*\?|[^:/]*:\d+(/[^@?]*)?\?)\w+=[^@/]*@")
_OPTION = re.compile(r"(?<=[?&])([^=&]+)=[^&]*")


@runtime_checkable
class Deferred(Protocol):
    """A value that is looked up later, such as a `dagster.EnvVar`."""

    def get_value(self) -> str | None: ...


def resolve(value: T | Deferred) -> T | str:
    """Return the value itself, or look it up if it is deferred."""
    if not isinstance(value, Deferred):
        return value
    if not (found := value.get_value()):
        raise UsageError(f"The environment variable {getattr(value, 'env_var_name', value)} is not set. Set it.")
    return found


def check_url(url: str, what: str) -> None:
    """Refuse a URL in which the end of the password is in doubt. `what` names the URL in the error.

    In `postgresql://ann:p@ss@host/db`, a parser takes `ss` for the host, and so shows it and looks it up.
    """
    rest = login["rest"] if (login := _LOGIN.match(url)) else ""
    if ("@" in rest and not _AT_IN_LAST_OPTIONS.fullmatch(rest)) or _OPTIONS_TAKEN_FOR_LOGIN.match(url):
        raise UsageError(
            f"{what} cannot be read, as it is not clear where its password ends. "
            "Keep the '@' before the host, and write any other as %40."
        )


def masked(url: str) -> str:
    """Return a URL that has passed `check_url`, with `***` for its password and for each secret option."""
    start, rest = (f"{login['user']}:***@", login["rest"]) if (login := _LOGIN.match(url)) else ("", url)
    return start + _OPTION.sub(lambda found: f"{found[1]}=***" if SECRET_OPTION.search(found[1]) else found[0], rest)
