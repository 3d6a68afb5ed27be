"""Rows of a delimited file that have more or fewer cells than its header."""

from __future__ import annotations

from collections import Counter

import pyarrow as pa

from mdh_assets.core.errors import SourceError
from mdh_assets.sources.files import headers
from mdh_assets.sources.files.csv.rows import Text
from mdh_assets.sources.files.layout import Layout


def repair(text: Text, header: int, width: int, layout: Layout) -> tuple[pa.Buffer, Counter[str]]:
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
        if not headers.filled(record.cells):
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
