"""Splitting the rows below a header into text cells, with Arrow, on every core."""

from __future__ import annotations

import math
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise, starmap

import numpy as np
import pyarrow as pa
import pyarrow.csv

from mdh_assets.sources.files.csv.rows import DelimitedText
from mdh_assets.sources.files.text import Positions, positions
from mdh_assets.sources.limits import LONGEST_ROW

_PIECE = 2**23
_WIDE = 64


def parse_cells(text: DelimitedText, width: int, quotes: Positions | None, quotes_all: bool) -> pa.Table:
    """Return the text as `width` columns of text, named by position.

    Args:
        text: The rows below the header.
        width: The number of cells in each row.
        quotes: The offsets of the quotes, or None unless each one opens or closes a cell. They show which line ends lie
            between rows, so that pieces can be parsed in parallel. Arrow would need a pass of its own over the whole
            text to find that out.
        quotes_all: Whether the file quotes every cell, in which case `""` is null and not empty text.
    """
    names = [str(position) for position in range(width)]
    schema = pa.schema([(name, pa.large_string()) for name in names])
    converting = pyarrow.csv.ConvertOptions(
        column_types=schema,
        null_values=[""],
        strings_can_be_null=True,
        quoted_strings_can_be_null=quotes_all,
        check_utf8=False,
    )

    def piece(start: int, end: int) -> pa.Table:
        last = end == text.data.size
        reading = pyarrow.csv.ReadOptions(
            column_names=names,
            block_size=LONGEST_ROW if last else end - start + 1,
            use_threads=last and end - start > LONGEST_ROW,
        )
        parsing = pyarrow.csv.ParseOptions(
            delimiter=text.separator,
            quote_char='"' if text.quoting else False,
            newlines_in_values=last,
            ignore_empty_lines=False,
        )
        return pyarrow.csv.read_csv(pa.BufferReader(text.data[start:end]), reading, parsing, converting)

    if not text.data.size:
        return schema.empty_table()
    # A wide table's pieces are smaller, to fit the processor's cache, and are then joined, since all later work
    # has a cost for each chunk of each column.
    size, together = (_PIECE // 4, 24) if width > _WIDE else (_PIECE, 1)
    bounds = [0]
    while quotes is not None and (at := bounds[-1] + size) < text.data.size:
        ends = positions(text.data[at : at + _PIECE // 16], ord("\n")) + at + 1
        ends = ends[(np.searchsorted(quotes, ends) % 2 == 0) & (ends < text.data.size)]
        if not len(ends):
            break
        bounds.append(int(ends[0]))
    if len(bounds) == 1:
        return piece(0, text.data.size)
    pieces = list(pairwise([*bounds, text.data.size]))
    together = min(together, math.ceil(len(pieces) / pa.cpu_count()))

    def group(first: int) -> pa.Table:
        table = pa.concat_tables(starmap(piece, pieces[first : first + together]))
        return table.combine_chunks() if together > 1 else table

    with ThreadPoolExecutor(pa.cpu_count()) as threads:
        return pa.concat_tables(threads.map(group, range(0, len(pieces), together)))
