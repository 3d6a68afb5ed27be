"""The variables that code names inside a string, as `df.query("id < @LIMIT")` does."""

from __future__ import annotations

import re

_NAME = r"[^\W\d]\w*(?:\.[^\W\d]\w*)*"
# The `@` of an email address follows a word, and marks no variable.
_MARKED = re.compile(rf"(?:(?<!\w)|\b(?:in|and|or|not))@\s*({_NAME})")
_BARE = re.compile(rf"({_NAME})")


def marked_names(text: str) -> set[tuple[str, ...]]:
    """Return the names that follow an `@`, each with its attributes."""
    return {tuple(name.split(".")) for name in _MARKED.findall(text)} if "@" in text else set()


def all_names(text: str) -> set[tuple[str, ...]]:
    """Return every word that may be a name, each with its attributes."""
    return {tuple(name.split(".")) for name in _BARE.findall(text)}
