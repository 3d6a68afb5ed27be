"""Picking the rows of data from the cells below the header of a delimited file or a sheet."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mdh_assets.core.errors import SourceError
from mdh_assets.sources.files.content import Numbers, ParsedFile
from mdh_assets.sources.files.headers import Rows, count_nonblank, is_numeric, numeric_columns
from mdh_assets.sources.files.layout import SAMPLE_ROWS, Layout
from mdh_assets.tables import arrow

_TOTAL = re.compile(r"(grand |sub)?totals?:?|sum:?", re.IGNORECASE)
_NOTE = re.compile(r"total:? \d.*|\d+ (rows|records).*|(source|notes?):.*|#.*", re.IGNORECASE)


def to_parsed_file(
    cells: pa.Table, above: Rows, header: Sequence[str], layout: Layout, place: str, untyped: str
) -> ParsedFile:
    """Return the data among `cells`, without empty rows, repeated headers and the footer.

    Args:
        cells: Everything below the header, as text columns in the file's order.
        above: The rows before `cells`, of which the last is the header.
        header: The column names.
        layout: The user's options.
        place: The file's path, for messages.
        untyped: The note on each column that tells the parser how numbers may be written: "text" or "semicolon" for a
            delimited file, and "mixed" for a sheet.
    """
    numbers = np.arange(len(above) + 1, len(above) + 1 + cells.num_rows)
    skipped = Counter("title" if count_nonblank(row) else "empty" for row in above[:-1])
    # A lone "" is how a file of one column tells a null from an empty line.
    is_one_column = cells.num_columns == 1
    empty = _rows_where(cells, [pc.utf8_is_space if is_one_column else _is_blank] * cells.num_columns, True)
    repeats = np.zeros(0, np.int64)
    if 1 < count_nonblank(header) == cells.num_columns:
        # Files that were concatenated repeat their byte-order mark along with their header.
        variants = [pa.array([name, f"\ufeff{name}"]) for name in header]
        repeats = _rows_where(cells, [partial(pc.is_in, value_set=either) for either in variants], False)
    skipped.update({"empty": len(empty), "repeated header": len(repeats)})
    keep = np.ones(cells.num_rows, bool)
    keep[empty] = keep[repeats] = False
    if layout.footer:
        last = np.flatnonzero(keep)[-layout.footer :]
        keep[last], skipped["footer"] = False, len(last)
    if not keep.all():
        cells, numbers = cells.filter(keep), numbers[keep]
    if is_one_column and pc.any(quoted := pc.equal(cells[0], "")).as_py():
        cells = pa.table([pc.if_else(quoted, None, cells[0])], cells.column_names)
    if layout.footer is None and cells.num_columns > 1:
        _refuse_trailing_rows(cells, numbers, place)

    columns = []
    names = [name.strip() for name in header] + [""] * (cells.num_columns - len(header))
    uses = Counter(names)
    for position, (name, column) in enumerate(zip(names, cells.columns, strict=True), 1):
        if name and uses[name] > 1:
            raise SourceError(
                f"Columns {position} and {names.index(name, position) + 1} of {place} have the same name. Rename one "
                "in the file, or name the columns of a file that has no header, as in header=['a', 'b'].",
                f"The header has two columns named {name!r}.",
            )
        if name or pc.any(pc.not_equal(column, "")).as_py():
            columns.append(
                (arrow.annotate(pa.field(name or f"column_{position}", column.type), untyped=untyped), column)
            )
    return ParsedFile(arrow.build(columns), numbers, dict(+skipped))


def _is_blank(column: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.or_(pc.utf8_is_space(column), pc.equal(pc.binary_length(column), 0))


def _rows_where(cells: pa.Table, tests: Sequence[Any], if_null: bool) -> Numbers:
    """Return the positions of the rows in which every cell passes its column's test.

    For speed, each column is tested only in the rows that have passed so far.
    """
    rows = None
    for column, test in zip(cells.columns, tests, strict=True):
        passed = test(column if rows is None else column.take(rows)).fill_null(if_null).to_numpy()
        rows = np.flatnonzero(passed) if rows is None else rows[passed]
        if not len(rows):
            break
    return np.zeros(0, np.int64) if rows is None else rows


def _refuse_trailing_rows(cells: pa.Table, numbers: Numbers, place: str) -> None:
    """Refuse a second table, or totals or notes below the first, which would otherwise pass as data."""

    def refuse(position: int, what: str) -> None:
        raise SourceError(
            f"Row {numbers[position]} of {place} looks like {what}. Leave out the rows from there on with "
            f"footer={len(numbers) - position}, or keep them as data with footer=0."
        )

    def text(start: int, count: int) -> list[list[str]]:
        rows = zip(*(column.slice(start, count).to_pylist() for column in cells.columns), strict=True)
        return [[cell or "" for cell in row] for row in rows]

    after_gap = np.flatnonzero(np.diff(numbers) > 1) + 1
    if len(after_gap):
        above = text(0, min(after_gap[0], 20))
        numeric = numeric_columns(cells.num_columns, above)
        fewest = min(map(count_nonblank, above))
        for position in after_gap[:SAMPLE_ROWS].tolist():
            block = text(position, 3)
            words = [bool(block[0][at].strip()) and not is_numeric(block[0][at]) for at in numeric]
            titled = (
                count_nonblank(block[0]) == 1 < fewest and len(above) > 1 and (len(block) == 1 or cells.num_columns > 2)
            )
            narrower = len(block) > 1 and len(above) > 2 and max(map(count_nonblank, block)) < fewest
            if (words and 2 * sum(words) > sum(bool(block[0][at].strip()) for at in numeric)) or titled or narrower:
                refuse(position, "the start of a second table, or of notes")
    if len(numbers) > 1:
        *others, final = text(max(len(numbers) - 20, 0), 20)
        last = [cell.strip() for cell in final if cell.strip()]
        emptier = len(last) < Counter(map(count_nonblank, others)).most_common(1)[0][0]
        if (_TOTAL.fullmatch(last[0]) or (emptier and _NOTE.fullmatch(last[0]))) and all(map(is_numeric, last[1:])):
            refuse(len(numbers) - 1, "a total or a note")
