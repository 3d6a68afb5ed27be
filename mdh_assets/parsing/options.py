"""What a user has said about how a source's text is to be parsed."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from mdh_assets.core.names import as_names, fold


@dataclass(frozen=True)
class ParseOptions:
    """How a source's cells and headers are to be understood."""

    match_headers: bool = False
    date_format: str | Sequence[str] | Mapping[str, str | Sequence[str]] | None = None
    decimal: str | None = None
    nulls: Sequence[str] | Mapping[str, Sequence[str]] = ()
    types: Mapping[str, Any] = field(default_factory=dict)

    @property
    def mark(self) -> str:
        """The decimal mark for a real number that is spelt as text."""
        return self.decimal or "."

    def formats_for(self, column: str) -> tuple[str, ...]:
        if not isinstance(self.date_format, Mapping):
            return as_names(self.date_format)
        return as_names({fold(name): formats for name, formats in self.date_format.items()}.get(fold(column)))

    def nulls_by_column(self, columns: Sequence[str]) -> Mapping[str, Sequence[str]]:
        if not isinstance(self.nulls, Mapping):
            return dict.fromkeys(columns, self.nulls)
        exact, alike = set(columns), {fold(column): column for column in columns}
        return {name if name in exact else alike.get(fold(name), name): words for name, words in self.nulls.items()}
