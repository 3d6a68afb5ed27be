"""Finding the header among the first rows of a delimited file or a sheet.

Rows are numbered as a spreadsheet shows them: from 1, counting titles and empty rows.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from typing import Literal

from mdh_assets.core.errors import SourceError
from mdh_assets.core.names import fold
from mdh_assets.sources.files.layout import Layout

Rows = Sequence[Sequence[str]]
_FIGURE = re.compile(r"[-+]?\.?\d[\d.,:/ TZ+-]*")
_MOST_TITLES = 10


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


def header_of(sample: Rows, number: int, layout: Layout) -> Sequence[str]:
    return layout.header if isinstance(layout.header, Sequence) else sample[number - 1]


def filled(row: Sequence[str]) -> int:
    return len(row) - list(map(str.strip, row)).count("")


def named(row: Sequence[str], expected: Sequence[str]) -> int:
    return len(set(map(fold, row)) & _folded(tuple(expected))) if expected else 0


def _is_figure(cell: str) -> bool:
    return _FIGURE.fullmatch(cell.strip()) is not None


def _figure_columns(width: int, rows: Rows) -> list[int]:
    columns = ([row[at] for row in rows if at < len(row) and row[at].strip()] for at in range(width))
    return [at for at, cells in enumerate(columns) if cells and sum(map(_is_figure, cells)) >= 0.9 * len(cells)]


@lru_cache(maxsize=1)
def _folded(names: tuple[str, ...]) -> frozenset[str]:
    return frozenset(map(fold, names))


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
