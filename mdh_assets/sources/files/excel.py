"""The reader of xlsx workbooks, which reads one sheet as text cells."""

from __future__ import annotations

import datetime as dt
import re
import warnings
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import closing
from itertools import islice, zip_longest
from typing import Any

import openpyxl
import pyarrow as pa

from mdh_assets.core.errors import SourceError, suggest
from mdh_assets.sources import limits
from mdh_assets.sources.files import grid, headers
from mdh_assets.sources.files.content import FileContent, ParsedFile
from mdh_assets.sources.files.layout import SAMPLE_ROWS


def read(file: FileContent) -> ParsedFile:
    data, layout, expected, place = file.data, file.layout, file.expected_columns, file.place
    try:
        with zipfile.ZipFile(pa.BufferReader(data)) as archive, warnings.catch_warnings():
            # openpyxl warns of styles and extensions that it would lose on saving.
            warnings.filterwarnings("ignore", module="openpyxl")
            limits.check_unpacked(sum(member.file_size for member in archive.infolist()), data.size, place)
            with closing(_open(data, values=True)) as book:
                title = _choose_sheet(book, layout.sheet, expected, place)
                place = f"sheet {title!r} of {place}"
                blanks: set[str] = set()
                rows = list(_rows(book[title], file.decimal_mark, blanks, place))
            if blanks and any(b"</f>" in archive.read(name) for name in archive.namelist() if "worksheets/" in name):
                _refuse_unsaved_results(data, title, blanks, place)
    except (zipfile.BadZipFile, KeyError, ValueError, SyntaxError, OSError, TypeError) as error:
        raise SourceError(f"{place} is not a whole xlsx workbook. Save it again as .xlsx.", str(error)) from None

    sample = rows[: layout.sample_rows]
    number = headers.find_header(sample, layout, expected, place)
    header, body = headers.column_names(sample, number, layout), rows[number:]
    width = max(len(header), *map(len, body), 0)
    if width * len(body) > limits.MOST_CELLS:
        raise _too_many_cells(place)
    columns = [pa.array([cell or None for cell in column], pa.large_string()) for column in zip_longest(*body)]
    columns += [pa.nulls(len(body), pa.large_string())] * (width - len(columns))
    cells = pa.table(columns, names=[str(position) for position in range(width)])
    return grid.to_parsed_file(cells, sample[:number], header, layout, place, "mixed")


def _open(data: pa.Buffer, values: bool) -> Any:
    return openpyxl.load_workbook(pa.BufferReader(data), read_only=True, data_only=values, keep_links=False)


def _choose_sheet(book: Any, wanted: str | None, expected: Sequence[str], place: str) -> str:
    """Return the title of the named sheet, or of the only one in use, or of the only one with the expected columns."""
    titles = [sheet.title for sheet in book.worksheets]
    if wanted is not None:
        if wanted not in titles:
            raise SourceError(
                f"{place} has no sheet {wanted!r}.{suggest(str(wanted), titles)} It has: {', '.join(titles)}."
            )
        return wanted
    scores = {}
    for sheet in book.worksheets:
        head = list(islice(_rows(sheet, ".", set(), place), SAMPLE_ROWS))
        if sheet.sheet_state == "visible" and any(head):
            scores[sheet.title] = max(headers.count_expected(row, expected) for row in head)
    best = [title for title, score in scores.items() if score == max(scores.values())]
    if len(best) > 1:
        raise SourceError(f"{place} has several sheets: {', '.join(best)}. Choose one, as in sheet={best[0]!r}.")
    return str((best or titles)[0])


def _rows(sheet: Any, decimal_mark: str, blanks: set[str], place: str) -> Iterator[list[str]]:
    """Yield each row without its trailing empty cells, and add to `blanks` the cells that exist but have no value."""
    # The size that a sheet states is often wrong, and openpyxl would cut rows to it.
    sheet.reset_dimensions()
    cells = 0
    for row in sheet.iter_rows():
        cells += len(row) + 1
        if cells > limits.MOST_CELLS:
            raise _too_many_cells(place)
        texts = []
        for cell in row:
            if cell.value is None and cell.data_type == "n" and hasattr(cell, "coordinate"):
                blanks.add(cell.coordinate)
            texts.append(_text(cell, decimal_mark))
        while texts and not texts[-1]:
            texts.pop()
        yield texts


def _too_many_cells(place: str) -> SourceError:
    return SourceError(f"{place} spans more than the limit of {limits.MOST_CELLS:,} cells. Export it as CSV.")


def _text(cell: Any, decimal_mark: str) -> str:
    match value := cell.value:
        case None:
            return ""
        case bool():
            return str(value).lower()
        case int():
            # A format of only zeros is how a sheet keeps the leading zeros of a code.
            return str(value).zfill(len(cell.number_format) if re.fullmatch("00+", cell.number_format or "") else 0)
        case float():
            return repr(value).replace(".", decimal_mark)
        case dt.datetime() if value.time() == dt.time():
            return value.date().isoformat()
        case _:
            return str(value)


def _refuse_unsaved_results(data: pa.Buffer, title: str, blanks: set[str], place: str) -> None:
    """Refuse a formula that a program wrote without its result, because it would read as null."""
    with closing(_open(data, values=False)) as book:
        book[title].reset_dimensions()
        for cell in (cell for row in book[title].iter_rows() for cell in row):
            if cell.data_type == "f" and cell.coordinate in blanks:
                raise SourceError(
                    f"Cell {cell.coordinate} of {place} is a formula whose result was never saved. "
                    "Open the workbook in a spreadsheet, and save it."
                )
