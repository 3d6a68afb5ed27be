"""Splitting a delimited file into rows with Python's csv module, which is slow but knows each row's line."""

from __future__ import annotations

import csv
import io
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import pyarrow as pa

from mdh_assets.core.errors import SourceError
from mdh_assets.sources.limits import LONGEST_ROW

_FEWEST_SAMPLED, _MOST_SAMPLED_CELLS = 40, 20_000


@dataclass(frozen=True)
class Row:
    """A row's cells, the line on which it starts, and its range of bytes in the file."""

    cells: list[str]
    line: int
    start: int
    end: int


@dataclass(frozen=True)
class DelimitedText:
    """A file's UTF-8 bytes, with the separator and the quoting by which to split them."""

    data: pa.Buffer
    separator: str
    quoting: bool
    place: str

    def rows(self, strict: bool = False) -> Iterator[Row]:
        # Latin-1 maps bytes to characters one to one, so lengths are offsets into the file.
        lines = io.TextIOWrapper(pa.BufferReader(self.data), "latin-1", newline="")
        start = end = 0

        def counted() -> Iterator[str]:
            nonlocal end
            while line := lines.readline(LONGEST_ROW + 1):
                end += len(line)
                if end - start > LONGEST_ROW:
                    raise self.too_long(number)
                yield line

        csv.field_size_limit(max(csv.field_size_limit(), LONGEST_ROW))
        quoting: Any = csv.QUOTE_MINIMAL if self.quoting else csv.QUOTE_NONE
        reader = csv.reader(counted(), delimiter=self.separator, quoting=quoting, strict=strict)
        number = 1
        try:
            for cells in reader:
                yield Row(cells, number, start, end)
                start, number = end, reader.line_num + 1
        except csv.Error:
            raise self.stray_quote(number) from None

    def check(self, strict: bool) -> None:
        """Raise `SourceError` at the first row that is too long or, if `strict`, badly quoted."""
        for _ in self.rows(strict):
            pass

    def head(self, count: int, after: int = 0) -> list[Row]:
        """Return the first `count` rows. Of a very wide table, return only a few rows beyond row `after`."""
        first, cells = [], 0
        for row in islice(replace(self, data=self.data[: LONGEST_ROW + 1]).rows(), count):
            if not all(map(str.isascii, row.cells)):
                row = replace(row, cells=[cell.encode("latin-1").decode() for cell in row.cells])
            first.append(row)
            if (cells := cells + len(row.cells)) > _MOST_SAMPLED_CELLS and len(first) >= after + _FEWEST_SAMPLED:
                break
        return first

    def too_long(self, line: int) -> SourceError:
        return SourceError(
            f"The row at line {line} of {self.place} is longer than the limit of {LONGEST_ROW // 2**20} MiB. "
            "If a stray quote has joined many lines, set quoting=False."
        )

    def stray_quote(self, line: int) -> SourceError:
        return SourceError(
            f"A quote at line {line} of {self.place} opens a cell, and does not close it where a cell ends. "
            "If quotes in this file are plain text, set quoting=False."
        )
