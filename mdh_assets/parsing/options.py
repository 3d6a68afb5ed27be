"""What a user has said about how a source's text is to be parsed."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from mdh_assets.core.names import as_names, fold


@dataclass(frozen=True)
class ParseOptions:
    """How a source's headers and cells are parsed.

    Attributes:
        match_headers: Whether a header such as `Unit Price` is renamed to the contract's `unit_price`.
        date_format: A strptime format, a list of them, or a dict of either by column. `epoch_s`, `epoch_ms`,
            `epoch_us` and `epoch_ns` are formats too.
        decimal: The decimal mark, "." or ",". If it is None, the cells of each column must show the mark.
        nulls: The words that mean null, in every column or as a dict by column.
        types: The types that steps get for some columns, in place of the contract's types.
    """

    match_headers: bool = False
    date_format: str | Sequence[str] | Mapping[str, str | Sequence[str]] | None = None
    decimal: str | None = None
    nulls: Sequence[str] | Mapping[str, Sequence[str]] = ()
    types: Mapping[str, Any] = field(default_factory=dict)

    @property
    def mark(self) -> str:
        """The decimal mark with which a source writes a number into a column of text."""
        return self.decimal or "."

    def formats_for(self, column: str) -> tuple[str, ...]:
        """Return the date formats that apply to a column."""
        if not isinstance(self.date_format, Mapping):
            return as_names(self.date_format)
        return as_names({fold(name): formats for name, formats in self.date_format.items()}.get(fold(column)))

    def nulls_by_column(self, columns: Sequence[str]) -> Mapping[str, Sequence[str]]:
        """Return the words that mean null, by the names that the columns have in `columns`."""
        if not isinstance(self.nulls, Mapping):
            return dict.fromkeys(columns, self.nulls)
        exact, alike = set(columns), {fold(column): column for column in columns}
        return {name if name in exact else alike.get(fold(name), name): words for name, words in self.nulls.items()}
