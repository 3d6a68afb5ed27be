"""Finding how a delimited file is written: its separator, the spaces after it, and its quotes."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from mdh_assets.core.errors import SourceError
from mdh_assets.sources.files import headers
from mdh_assets.sources.files.csv.rows import DelimitedText, Row
from mdh_assets.sources.files.layout import SAMPLE_ROWS, Layout
from mdh_assets.sources.files.text import Positions, positions

_SEPARATORS = "\t;|,"
_PADDING_SAMPLE = 2**14
QUOTE = ord('"')


def find_separator(text: DelimitedText, layout: Layout, expected: Sequence[str]) -> str:
    """Return the separator that reveals the expected columns, or else that gives the most rows the same width."""
    scores = {}
    for separator in _SEPARATORS:
        rows = [
            row.cells
            for row in replace(text, separator=separator).head(SAMPLE_ROWS)
            if headers.count_nonblank(row.cells)
        ]
        if not rows:
            return ","
        width, same_width = Counter(map(len, reversed(rows))).most_common(1)[0]
        matches = max(headers.count_expected(row, expected) for row in rows)
        if layout.header is not None and not isinstance(layout.header, int):
            matches = width == len(layout.header)
        first_of_width = next(at for at, row in enumerate(rows) if len(row) == width)
        splits = width > 1 and (first_of_width == 0 or same_width > 1)
        scores[separator] = (
            matches,
            splits or len(rows[0]) > 1,
            len(rows[0]) == width > 1,
            splits and same_width,
            width,
        )
    best = max(scores, key=lambda separator: scores[separator])
    if scores[best][1] or scores[best][0] > 1:
        return best
    # The file has one column. A comma still counts as a separator, so that a row with one is refused as ragged.
    return ","


def without_padding(text: DelimitedText) -> DelimitedText:
    """Remove the space after each separator, if the header and most cells have one."""
    separator = text.separator.encode()
    opening = rb"((?<![^\r\n])|%b ?)" % re.escape(separator) + (b"" if text.quoting else b"(?!)")
    quoted = re.compile(opening + rb'"[^"]*+(?:""[^"]*+)*+"')
    lines = quoted.sub(rb"\1q", text.data[:_PADDING_SAMPLE].to_pybytes()).splitlines()[:20]
    spaced = [[cell.startswith(b" ") for cell in line.split(separator)[1:] if cell] for line in lines]
    header = next((row for row in spaced if 2 * len(row) > max(map(len, spaced))), [False])
    if not all(header) or 2 * sum(map(sum, spaced)) <= sum(map(len, spaced)):
        return text
    data = np.frombuffer(text.data, np.uint8)
    after = positions(text.data[: len(data) - 1], ord(text.separator)) + 1
    spaces = after[data[after] == ord(" ")]
    edges = [edge for cell in quoted.finditer(text.data) for edge in (cell.end(1), cell.end())]
    return replace(text, data=pa.py_buffer(np.delete(data, spaces[np.searchsorted(edges, spaces, "right") % 2 == 0])))


def paired_quotes(text: DelimitedText, head: list[Row], layout: Layout) -> Positions | None:
    """Return the offsets of the quotes, or None if some are plain text inside a cell.

    A stray quote is refused, because Arrow would join rows at it or drop it from its cell.
    """
    if not text.quoting:
        return np.zeros(0, np.int64)
    data, quotes = np.frombuffer(text.data, np.uint8), positions(text.data, QUOTE)
    edge = np.zeros(256, bool)
    edge[list(f'{text.separator}"\r\n'.encode())] = True
    opening, closing = quotes[0::2], quotes[1::2]
    regular = edge[data[opening[opening > 0] - 1]].all() and edge[data[closing[closing < len(data) - 1] + 1]].all()
    paired = regular and len(quotes) % 2 == 0
    if not paired:
        text.check(strict=True)
    if text.separator == "\t" and layout.quoting is None:
        for row in head:
            if any("\t" in cell and "\n" in cell for cell in row.cells):
                raise SourceError(
                    f"Quotes join several lines from line {row.line} of {text.place} into one row. "
                    "Set quoting=False if they are plain text, or quoting=True if that is meant."
                )
    return quotes if paired else None
