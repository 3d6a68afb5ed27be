"""Finds the table in a grid of text cells, be it a delimited file or a sheet: its header, rows and end.

Rows are numbered as a spreadsheet shows them, from 1, counting titles and empty rows.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mdh_assets.core.errors import SourceError
from mdh_assets.core.names import fold
from mdh_assets.tables import arrow

Rows = Sequence[Sequence[str]]
Numbers = np.ndarray[Any, Any]
SAMPLE_ROWS = 200
_FIGURE = re.compile(r"[-+]?\.?\d[\d.,:/ TZ+-]*")
_TOTAL = re.compile(r"(grand |sub)?totals?:?|sum:?", re.IGNORECASE)
_NOTE = re.compile(r"total:? \d.*|\d+ (rows|records).*|(source|notes?):.*|#.*", re.IGNORECASE)
_MOST_TITLES = 10


@dataclass(frozen=True)
class Layout:
    """What the user has said about a file's layout. None leaves it to the file."""

    separator: str | None = None
    encoding: str = "utf-8"
    quoting: bool | None = None
    header: int | Sequence[str] | None = None
    footer: int | None = None
    ragged: Literal["skip", "pad"] | None = None
    sheet: str | None = None
    records: str | None = None

    @property
    def sample_rows(self) -> int:
        return SAMPLE_ROWS + (self.header if isinstance(self.header, int) else 0)


@dataclass(frozen=True)
class Heading:
    """A delimited file's first line. The next file of a glob that starts with it need not be searched again."""

    line: bytes
    separator: str
    names_contract: bool


@dataclass(frozen=True)
class ParsedFile:
    """A file's data, the number of each row in the file, and how many rows were passed over for which reason.

    `records` reads a JSON file's again.
    """

    table: pa.Table
    numbers: Numbers
    skipped: dict[str, int] = field(default_factory=dict)
    records: Callable[[], Iterable[dict[str, Any]]] | None = None
    heading: Heading | None = None


def filled(row: Sequence[str]) -> int:
    return len(row) - list(map(str.strip, row)).count("")


def named(row: Sequence[str], expected: Sequence[str]) -> int:
    return len(set(map(fold, row)) & _folded(tuple(expected))) if expected else 0


@lru_cache(maxsize=1)
def _folded(names: tuple[str, ...]) -> frozenset[str]:
    return frozenset(map(fold, names))


def _is_figure(cell: str) -> bool:
    return _FIGURE.fullmatch(cell.strip()) is not None


def find_header(sample: Rows, layout: Layout, expected: Sequence[str], place: str) -> int:
    """The header's row number, or 0 for a file that has none."""
    if layout.header is not None and not isinstance(layout.header, int):
        return 0
    rows = {number: row for number, row in enumerate(sample, 1) if filled(row)}
    if layout.header is not None:
        if layout.header not in rows:
            raise SourceError(f"header={layout.header} names an empty or missing row of {place}. Rows count from 1.")
        return layout.header
    if not rows:
        raise SourceError(f"{place} is empty: it has not even a header. Check how it was exported.")

    widest = max(filled(row) for row in rows.values())
    first = next(iter(rows))
    number = next(
        n for n, row in rows.items() if filled(row) > 1 or widest == 1 or (len(row) == 2 and not row[0].strip())
    )
    best = max(rows, key=lambda n: named(rows[n], expected))
    score = named(rows[best], expected)
    if score >= 2 or (score and (best <= number or widest == 1 == len(expected))):
        return best
    if score and widest > 1 and best <= number + _MOST_TITLES and not any(map(_is_figure, rows[best])):
        # One match may be a cell of data, unless the rows around it also set it apart.
        titles = [row for n, row in rows.items() if number <= n < best]
        heads = _heads_figures(rows[best], [row for n, row in rows.items() if n > best])
        if len(titles) == 1 or heads or max(map(filled, titles)) < filled(rows[best]):
            return best

    below = [row for n, row in rows.items() if n > number]
    usual = Counter(map(filled, below)).most_common(1)[0][0] if below else 0
    gap = next((n for n in range(number, min(number + 10, len(sample))) if n not in rows), None)
    if gap and all(filled(row) < usual for n, row in rows.items() if n < gap) and gap < max(rows):
        number = next(n for n in rows if n > gap)
        below = [row for n, row in rows.items() if n > number]
    while not named(rows[number], expected) and (doubt := _title_doubt(rows[number], below)):
        following = next(n for n in rows if n > number)
        if doubt == "maybe":
            raise SourceError(
                f"The header of {place} may be row {number} or a later one. Give its row, as in header={following}."
            )
        number, below = following, below[1:]
    header = rows[number]
    remedy = (
        f"Give its row, as in header={number}, or name the columns of a file that has none, as in header=['a', 'b']."
    )
    if _looks_like_data(header, below) and not named(header, expected):
        raise SourceError(f"Row {number} of {place} looks like data, not like a header. {remedy}")
    set_apart = number - 1 not in rows or named(header, expected) or _heads_figures(header, below)
    if (number != first and not set_apart) or (2 * filled(header) < usual and not named(header, expected)):
        raise SourceError(f"The header of {place} may be row {first} or a later one. {remedy}")
    return number


def _title_doubt(row: Sequence[str], below: Rows) -> Literal["surely", "maybe"] | None:
    """Whether a row of several cells is a title, and the row of words below it the header."""
    if len(below) < 2 or filled(row) < 2 or not row[0].strip() or any(map(_is_figure, below[0])):
        return None
    words, data = below[0], below[1:]
    if len({cell.strip() for cell in words} - {""}) < max(filled(words), 2):
        return None
    headed = sum(bool(words[at].strip()) for at in _figure_columns(len(words), data))
    fuller = filled(row) < filled(words) <= max(map(len, data))
    marked = row[0].startswith("# ") or (row[0].rstrip().endswith(":") and not row[1].rstrip().endswith(":"))
    if fuller or marked:
        return "surely" if headed else "maybe"
    # One word above figures is more often a first row with "NA" in it.
    return "maybe" if headed + any(map(_is_figure, row)) > 1 else None


def header_of(sample: Rows, number: int, layout: Layout) -> Sequence[str]:
    return layout.header if isinstance(layout.header, Sequence) else sample[number - 1]


def _figure_columns(width: int, rows: Rows) -> list[int]:
    columns = ([row[at] for row in rows if at < len(row) and row[at].strip()] for at in range(width))
    return [at for at, cells in enumerate(columns) if cells and sum(map(_is_figure, cells)) >= 0.9 * len(cells)]


def _heads_figures(header: Sequence[str], below: Rows) -> bool:
    return any(header[at].strip() and not _is_figure(header[at]) for at in _figure_columns(len(header), below))


def _looks_like_data(header: Sequence[str], below: Rows) -> bool:
    """Years or dates may head columns; a figure above figures of the same shape is a row of data."""

    def shape(cell: str) -> str:
        cell = cell.strip()
        return "year" if re.fullmatch(r"(19|20)\d\d", cell) else "date" if re.search(r"\d[-/:]\d", cell) else "number"

    if [cell.strip() for cell in header] == [str(at) for at in range(len(header))] and len(header) > 2:
        return False
    return not _heads_figures(header, below) and any(
        _is_figure(header[at])
        and 2 * sum(at < len(row) and shape(row[at]) == shape(header[at]) for row in below) > len(below)
        for at in _figure_columns(len(header), below)
    )


def extract(
    cells: pa.Table, above: Rows, header: Sequence[str], layout: Layout, place: str, untyped: str
) -> ParsedFile:
    """The data among `cells`, whose columns go by position. `above` are the rows before it, ending in the header.

    `untyped` tells typing who spelt the cells: a "text" or "semicolon" file's writer, or "mixed" ones.
    """
    numbers = np.arange(len(above) + 1, len(above) + 1 + cells.num_rows)
    skipped = Counter("title" if filled(row) else "empty" for row in above[:-1])
    # A lone "" is how a file of one column tells a null from an empty line.
    alone = cells.num_columns == 1
    empty = _rows_where(cells, [pc.utf8_is_space if alone else _is_blank] * cells.num_columns, True)
    repeats = np.zeros(0, np.int64)
    if 1 < filled(header) == cells.num_columns:
        # Joined files repeat their byte-order mark too.
        spellings = [pa.array([name, f"\ufeff{name}"]) for name in header]
        repeats = _rows_where(cells, [partial(pc.is_in, value_set=either) for either in spellings], False)
    skipped.update({"empty": len(empty), "repeated header": len(repeats)})
    keep = np.ones(cells.num_rows, bool)
    keep[empty] = keep[repeats] = False
    if layout.footer:
        last = np.flatnonzero(keep)[-layout.footer :]
        keep[last], skipped["footer"] = False, len(last)
    if not keep.all():
        cells, numbers = cells.filter(keep), numbers[keep]
    if alone and pc.any(quoted := pc.equal(cells[0], "")).as_py():
        cells = pa.table([pc.if_else(quoted, None, cells[0])], cells.column_names)
    if layout.footer is None and cells.num_columns > 1:
        _refuse_other_rows(cells, numbers, place)

    columns = []
    names = [name.strip() for name in header] + [""] * (cells.num_columns - len(header))
    uses = Counter(names)
    for position, (name, column) in enumerate(zip(names, cells.columns, strict=True), 1):
        if name and uses[name] > 1:
            raise SourceError(f"The header of {place} has two columns named {name!r}. Rename one in the file.")
        if name or pc.any(pc.not_equal(column, "")).as_py():
            columns.append(
                (arrow.annotate(pa.field(name or f"column_{position}", column.type), untyped=untyped), column)
            )
    return ParsedFile(arrow.build(columns), numbers, dict(+skipped))


def _is_blank(column: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.or_(pc.utf8_is_space(column), pc.equal(pc.binary_length(column), 0))


def _rows_where(cells: pa.Table, tests: Sequence[Any], if_null: bool) -> Numbers:
    """The rows whose every cell passes its column's test. Each column looks only at the rows still in question."""
    rows = None
    for column, test in zip(cells.columns, tests, strict=True):
        passed = test(column if rows is None else column.take(rows)).fill_null(if_null).to_numpy()
        rows = np.flatnonzero(passed) if rows is None else rows[passed]
        if not len(rows):
            break
    return np.zeros(0, np.int64) if rows is None else rows


def _refuse_other_rows(cells: pa.Table, numbers: Numbers, place: str) -> None:
    """Refuses a second table, or totals or notes below the first, which would otherwise pass as data."""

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
        figures = _figure_columns(cells.num_columns, above)
        fewest = min(map(filled, above))
        for position in after_gap[:SAMPLE_ROWS].tolist():
            block = text(position, 3)
            words = [bool(block[0][at].strip()) and not _is_figure(block[0][at]) for at in figures]
            titled = filled(block[0]) == 1 < fewest and len(above) > 1 and (len(block) == 1 or cells.num_columns > 2)
            narrower = len(block) > 1 and len(above) > 2 and max(map(filled, block)) < fewest
            if (words and 2 * sum(words) > sum(bool(block[0][at].strip()) for at in figures)) or titled or narrower:
                refuse(position, "the start of a second table, or of notes")
    if len(numbers) > 1:
        *others, final = text(max(len(numbers) - 20, 0), 20)
        last = [cell.strip() for cell in final if cell.strip()]
        emptier = len(last) < Counter(map(filled, others)).most_common(1)[0][0]
        if (_TOTAL.fullmatch(last[0]) or (emptier and _NOTE.fullmatch(last[0]))) and all(map(_is_figure, last[1:])):
            refuse(len(numbers) - 1, "a total or a note")
