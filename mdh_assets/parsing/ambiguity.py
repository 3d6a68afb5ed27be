"""The error that a parser raises where text can be read in two ways."""

from __future__ import annotations


class AmbiguousValue(Exception):
    """A column can be read in two ways. `position` is the first cell that shows it."""

    def __init__(self, doubt: str, option: str, position: int) -> None:
        super().__init__(doubt)
        self.doubt, self.option, self.position = doubt, option, position
