"""Dealing with the rows of a delimited file that have more or fewer cells than its header."""

from __future__ import annotations

from collections import Counter

import pyarrow as pa

from mdh_assets.core.errors import SourceError
from mdh_assets.sources.files import headers
from mdh_assets.sources.files.csv.rows import DelimitedText
from mdh_assets.sources.files.layout import Layout


def repair(text: DelimitedText, header: int, width: int, layout: Layout) -> tuple[pa.Buffer, Counter[str]]:
    """Return the text below row `header` with every row `width` cells wide, and the counts of skipped rows.

    A row of the wrong width is padded, trimmed, emptied or refused, as `layout.ragged` says. It is emptied rather than
    removed so that later rows keep their numbers.
    """
    wrong, data_rows, start = [], 0, 0
    for number, row in enumerate(text.rows(), 1):
        if number <= header:
            start = row.end
            continue
        data_rows += any(map(str.strip, row.cells))
        if row.cells and len(row.cells) != width:
            wrong.append((row, data_rows))
    repaired, skipped = bytearray(), Counter[str]()
    separator = text.separator.encode()
    for row, position in wrong:
        repaired += text.data[start : row.start]
        start = row.end
        line = text.data[row.start : row.end].to_pybytes().rstrip(b"\r\n")
        extra = len(row.cells) - width
        if not headers.count_nonblank(row.cells):
            line = b""
        elif position > data_rows - (layout.footer or 0):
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
                f"Line {row.line} of {text.place} has {len(row.cells)} cells, and the header has {width}. "
                f'Fix the line, or set ragged="skip" to leave such rows out, ragged="pad" to fill short ones, '
                f"or footer={data_rows - position + 1} if the table ends above it."
            )
        repaired += line + b"\r\n"
    repaired += text.data[start:]
    return pa.py_buffer(repaired), skipped
