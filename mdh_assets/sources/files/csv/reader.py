"""Reading a delimited file as text cells, from finding its separator to picking its rows.

Arrow parses every value. Python's csv module only looks at the first rows, and at files that Arrow refuses or would
read too leniently, to name the line at fault.
"""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from mdh_assets.core.errors import SourceError
from mdh_assets.sources.files import grid, headers
from mdh_assets.sources.files.content import FileContent, KnownHeader, ParsedFile
from mdh_assets.sources.files.csv import dialect, ragged
from mdh_assets.sources.files.csv.cells import parse_cells
from mdh_assets.sources.files.csv.rows import DelimitedText
from mdh_assets.sources.files.layout import SAMPLE_ROWS
from mdh_assets.sources.limits import LONGEST_ROW, MOST_COLUMNS


def read(file: FileContent) -> ParsedFile:
    data, layout, expected, place = file.text, file.layout, file.expected_columns, file.place
    known = file.previous.known_header if file.previous else None
    if known and data[: len(known.line)] == known.line:
        layout = replace(layout, separator=known.separator, header=1 if known.matches_contract else layout.header)
    hint = re.match(rb'"?sep=(.)"?\r?\n', data[:12].to_pybytes())
    text = DelimitedText(data, "", layout.quoting is not False, place)
    separator = layout.separator or (hint[1].decode() if hint else dialect.find_separator(text, layout, expected))
    text = dialect.without_padding(replace(text, separator=separator))
    padded, data = text.data.size < data.size, text.data
    head = text.head(layout.sample_rows, layout.sample_rows - SAMPLE_ROWS)
    quotes = dialect.paired_quotes(text, head, layout)

    sample = [[] if hint and row.line == 1 else row.cells for row in head]
    number = headers.find_header(sample, layout, expected, place)
    header = headers.column_names(sample, number, layout)
    start = head[number - 1].end if number else 0
    # Some programs end every row but the header with a separator.
    body = [row for row in sample[number:] if headers.count_nonblank(row)]
    trailing = bool(body) and all(len(row) == len(header) + 1 and not row[-1] for row in body)
    width = len(header) + trailing
    if width > MOST_COLUMNS:
        raise SourceError(f"{place} has more than the limit of {MOST_COLUMNS:,} columns. Check its line ends.")
    # A writer that quotes even its header has no other way to write a missing value than "".
    quotes_all = width > 1 and number > 0 and text.quoting and data[head[number - 1].start] == dialect.QUOTE

    skipped = Counter[str]()
    try:
        below = None if quotes is None else quotes[quotes >= start] - start
        cells = parse_cells(replace(text, data=data[start:]), width, below, quotes_all)
    except pa.ArrowInvalid:
        repaired, skipped = ragged.repair(text, number, width, layout)
        cells = parse_cells(replace(text, data=repaired), width, None, quotes_all)
    if _longest_cell(cells) > LONGEST_ROW:
        text.check(strict=False)
    found = grid.to_parsed_file(
        cells, sample[:number], header, layout, place, "semicolon" if separator == ";" else "text"
    )
    skipped.update(found.skipped)
    known_header = (
        KnownHeader(data[:start].to_pybytes(), separator, headers.count_expected(header, expected) > 1)
        if number == 1 and width > 1 and cells.num_rows and not padded
        else None
    )
    return replace(found, skipped=dict(+skipped), known_header=known_header)


def _longest_cell(cells: pa.Table) -> int:
    """Return the bytes in the longest cell, looking only at chunks that are large enough to break the limit."""
    large = [
        chunk for column in cells.columns for chunk in column.chunks if chunk.get_total_buffer_size() > LONGEST_ROW
    ]
    return max((pc.max(pc.binary_length(chunk)).as_py() or 0 for chunk in large), default=0)
