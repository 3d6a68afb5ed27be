"""The error that a parser raises where text can be read in two ways."""

from __future__ import annotations


class AmbiguousValue(Exception):
    """A column can be read in two ways, as `02/03/2024` can.

    Attributes:
        doubt: A clause for the message, such as "the day or the month may come first".
        option: What the user can set to settle it, such as `decimal=","`.
        position: The position in the column of the first cell that shows the ambiguity.
    """

    def __init__(self, doubt: str, option: str, position: int) -> None:
        super().__init__(doubt)
        self.doubt, self.option, self.position = doubt, option, position
