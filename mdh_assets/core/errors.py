"""The errors that the product raises. Each message names the cause, the place and the remedy."""

from __future__ import annotations

import difflib
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from mdh_assets.core.records import CheckResult


class MdhError(Exception):
    """The root of every error.

    `private` is the part of the message that may quote cells. It is shown to the caller and kept in
    the catalog, and left out of Dagster's logs and of alerts, which cannot be erased.
    """

    exit_status = 2
    retry_can_help = False

    def __init__(self, message: str, private: str = "") -> None:
        super().__init__(message, private)
        self.public = message
        self.private = private

    def __str__(self) -> str:
        return f"{self.public}\n{self.private}" if self.private else self.public


class UsageError(MdhError):
    """A declaration, an argument or a setting is wrong."""


class NotFound(MdhError):
    """A hub, dataset, version, column or partition does not exist."""


class SourceError(MdhError):
    """The source cannot be read, or can be read in more than one way."""


class StepError(MdhError):
    """The user's step or source function raised, or returned something other than a frame."""


class Unavailable(MdhError):
    """A disk, database or server failed in a way that may pass."""

    retry_can_help = True


class Superseded(MdhError):
    """Data that was read later has been published meanwhile."""


class Damaged(MdhError):
    """A stored part is missing or is not what the catalog recorded."""

    exit_status = 1


class Rejected(MdhError):
    """The data failed its checks and was not published. `checks` holds every result."""

    exit_status = 1

    def __init__(self, message: str, private: str = "", checks: Sequence[CheckResult] = ()) -> None:
        super().__init__(message, private)
        self.checks = tuple(checks)


def suggest(word: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known word, or nothing."""
    nearest = difflib.get_close_matches(word, list(known), n=1)
    return f" Did you mean {nearest[0]!r}?" if nearest else ""
