"""Finds how a CSV, TSV or their kin is laid out, and reads it as text cells.

Arrow parses every value. Python's csv module only looks at the first rows, and at files that Arrow
refuses or would read too leniently, to name the line at fault.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mdh_assets.core.errors import SourceError
from mdh_assets.sources.files import delimited_cells, grid
from mdh_assets.sources.files.delimited_text import Positions, Row, Text, positions
from mdh_assets.sources.files.grid import Heading, Layout, ParsedFile
from mdh_assets.sources.limits import LONGEST_ROW, MOST_COLUMNS

_SEPARATORS = "\t;|,"
_PADDING_SAMPLE = 2**14
_QUOTE = ord('"')


def read(
    data: pa.Buffer, layout: Layout, expected: Sequence[str], place: str, known: Heading | None = None
) -> ParsedFile:
    """`data` is UTF-8."""
    if known and data[: len(known.line)] == known.line:
        layout = replace(layout, separator=known.separator, header=1 if known.names_contract else layout.header)
    hint = re.match(rb'"?sep=(.)"?\r?\n', data[:12].to_pybytes())
    text = Text(data, "", layout.quoting is not False, place)
    separator = layout.separator or (hint[1].decode() if hint else _find_separator(text, layout, expected))
    text = _without_padding(replace(text, separator=separator))
    padded, data = text.data.size < data.size, text.data
    head = text.head(layout.sample_rows, layout.sample_rows - grid.SAMPLE_ROWS)
    quotes = _paired_quotes(text, head, layout)

    sample = [[] if hint and record.line == 1 else record.cells for record in head]
    number = grid.find_header(sample, layout, expected, place)
    header = grid.header_of(sample, number, layout)
    start = head[number - 1].end if number else 0
    # Some programs end every row but the header with a separator.
    body = [row for row in sample[number:] if grid.filled(row)]
    trailing = bool(body) and all(len(row) == len(header) + 1 and not row[-1] for row in body)
    width = len(header) + trailing
    if width > MOST_COLUMNS:
        raise SourceError(f"{place} has more than the limit of {MOST_COLUMNS:,} columns. Check its line ends.")
    # A writer that quotes even its header has no other way to write a missing value than "".
    quotes_all = width > 1 and number > 0 and text.quoting and data[head[number - 1].start] == _QUOTE

    skipped = Counter[str]()
    try:
        below = None if quotes is None else quotes[quotes >= start] - start
        cells = delimited_cells.parse(replace(text, data=data[start:]), width, below, quotes_all)
    except pa.ArrowInvalid:
        mended, skipped = _mend(text, number, width, layout)
        cells = delimited_cells.parse(replace(text, data=mended), width, None, quotes_all)
    if _longest_cell(cells) > LONGEST_ROW:
        text.check(strict=False)
    found = grid.extract(cells, sample[:number], header, layout, place, "semicolon" if separator == ";" else "text")
    skipped.update(found.skipped)
    heading = (
        Heading(data[:start].to_pybytes(), separator, grid.named(header, expected) > 1)
        if number == 1 and width > 1 and cells.num_rows and not padded
        else None
    )
    return replace(found, skipped=dict(+skipped), heading=heading)


def _longest_cell(cells: pa.Table) -> int:
    large = [
        chunk for column in cells.columns for chunk in column.chunks if chunk.get_total_buffer_size() > LONGEST_ROW
    ]
    return max((pc.max(pc.binary_length(chunk)).as_py() or 0 for chunk in large), default=0)


def _find_separator(text: Text, layout: Layout, expected: Sequence[str]) -> str:
    """The one that gives the contract's header, or else that splits most rows into the same number of cells."""
    scores = {}
    for separator in _SEPARATORS:
        rows = [
            row.cells for row in replace(text, separator=separator).head(grid.SAMPLE_ROWS) if grid.filled(row.cells)
        ]
        if not rows:
            return ","
        width, alike = Counter(map(len, reversed(rows))).most_common(1)[0]
        names = max(grid.named(row, expected) for row in rows)
        if layout.header is not None and not isinstance(layout.header, int):
            names = width == len(layout.header)
        opens = next(at for at, row in enumerate(rows) if len(row) == width)
        splits = width > 1 and (opens == 0 or alike > 1)
        scores[separator] = (names, splits or len(rows[0]) > 1, len(rows[0]) == width > 1, splits and alike, width)
    best = max(scores, key=lambda separator: scores[separator])
    if scores[best][1] or scores[best][0] > 1:
        return best
    # One column. A comma in it is still taken as a separator, so that such a row is refused as ragged.
    return ","


def _without_padding(text: Text) -> Text:
    """Where the header and most cells have a space after each separator, that space is part of the separator."""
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


def _paired_quotes(text: Text, head: list[Row], layout: Layout) -> Positions | None:
    """Where the quotes are, or None if some are plain text inside a cell.

    Refuses a stray one, which Arrow would let swallow rows or vanish from its cell.
    """
    if not text.quoting:
        return np.zeros(0, np.int64)
    data, quotes = np.frombuffer(text.data, np.uint8), positions(text.data, _QUOTE)
    edge = np.zeros(256, bool)
    edge[list(f'{text.separator}"\r\n'.encode())] = True
    opening, closing = quotes[0::2], quotes[1::2]
    regular = edge[data[opening[opening > 0] - 1]].all() and edge[data[closing[closing < len(data) - 1] + 1]].all()
    paired = regular and len(quotes) % 2 == 0
    if not paired:
        text.check(strict=True)
    if text.separator == "\t" and layout.quoting is None:
        for record in head:
            if any("\t" in cell and "\n" in cell for cell in record.cells):
                raise SourceError(
                    f"Quotes join several lines from line {record.line} of {text.place} into one row. "
                    "Set quoting=False if they are plain text, or quoting=True if that is meant."
                )
    return quotes if paired else None


def _mend(text: Text, header: int, width: int, layout: Layout) -> tuple[pa.Buffer, Counter[str]]:
    """The rows below the header, with those of the wrong width padded or emptied as the layout allows."""
    wrong, data_rows, start = [], 0, 0
    for number, record in enumerate(text.records(), 1):
        if number <= header:
            start = record.end
            continue
        data_rows += any(map(str.strip, record.cells))
        if record.cells and len(record.cells) != width:
            wrong.append((record, data_rows))
    mended, skipped = bytearray(), Counter[str]()
    separator = text.separator.encode()
    for record, row in wrong:
        mended += text.data[start : record.start]
        start = record.end
        line = text.data[record.start : record.end].to_pybytes().rstrip(b"\r\n")
        extra = len(record.cells) - width
        if not grid.filled(record.cells):
            line = b""
        elif row > data_rows - (layout.footer or 0):
            line = b"footer" + separator * (width - 1)
        elif extra > 0 and line.endswith(separator * extra) and layout.ragged:
            line = line[:-extra]
        elif extra < 0 and layout.ragged == "pad":
            line += separator * -extra
        elif layout.ragged == "skip":
            line = b""
            skipped.update(ragged=1, empty=-1)
        else:
            raise SourceError(
                f"Line {record.line} of {text.place} has {len(record.cells)} cells, and the header has {width}. "
                f'Fix the line, or set ragged="skip" to leave such rows out, ragged="pad" to fill short ones, '
                f"or footer={data_rows - row + 1} if the table ends above it."
            )
        mended += line + b"\r\n"
    mended += text.data[start:]
    return pa.py_buffer(mended), skipped
