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
_NUMERIC = re.compile(r"[-+]?\.?\d[\d.,:/ TZ+-]*")
_MOST_TITLES = 10


def find_header(sample: Rows, layout: Layout, expected: Sequence[str], place: str) -> int:
    """Return the header's row number, or 0 if the user has named the columns. Refuse a header that is in doubt."""
    if layout.header is not None and not isinstance(layout.header, int):
        return 0
    rows = {number: row for number, row in enumerate(sample, 1) if count_nonblank(row)}
    if layout.header is not None:
        if layout.header not in rows:
            raise SourceError(f"header={layout.header} names an empty or missing row of {place}. Rows count from 1.")
        return layout.header
    if not rows:
        raise SourceError(f"{place} is empty: it has not even a header. Check how it was exported.")

    widest = max(count_nonblank(row) for row in rows.values())
    first = next(iter(rows))
    number = next(
        n for n, row in rows.items() if count_nonblank(row) > 1 or widest == 1 or (len(row) == 2 and not row[0].strip())
    )
    best = max(rows, key=lambda n: count_expected(rows[n], expected))
    score = count_expected(rows[best], expected)
    if score >= 2 or (score and (best <= number or widest == 1 == len(expected))):
        return best
    if score and widest > 1 and best <= number + _MOST_TITLES and not any(map(is_numeric, rows[best])):
        # A single matching name could be a cell of data, so the rows around it must also suggest a header.
        titles = [row for n, row in rows.items() if number <= n < best]
        labels = _labels_numbers(rows[best], [row for n, row in rows.items() if n > best])
        if len(titles) == 1 or labels or max(map(count_nonblank, titles)) < count_nonblank(rows[best]):
            return best

    below = [row for n, row in rows.items() if n > number]
    usual = Counter(map(count_nonblank, below)).most_common(1)[0][0] if below else 0
    gap = next((n for n in range(number, min(number + 10, len(sample))) if n not in rows), None)
    if gap and all(count_nonblank(row) < usual for n, row in rows.items() if n < gap) and gap < max(rows):
        number = next(n for n in rows if n > gap)
        below = [row for n, row in rows.items() if n > number]
    while not count_expected(rows[number], expected) and (certainty := _title_certainty(rows[number], below)):
        following = next(n for n in rows if n > number)
        if certainty == "maybe":
            raise SourceError(
                f"The header of {place} may be row {number} or a later one. Give its row, as in header={following}."
            )
        number, below = following, below[1:]
    header = rows[number]
    remedy = (
        f"Give its row, as in header={number}, or name the columns of a file that has none, as in header=['a', 'b']."
    )
    if _looks_like_data(header, below) and not count_expected(header, expected):
        raise SourceError(f"Row {number} of {place} looks like data, not like a header. {remedy}")
    set_apart = number - 1 not in rows or count_expected(header, expected) or _labels_numbers(header, below)
    if (number != first and not set_apart) or (
        2 * count_nonblank(header) < usual and not count_expected(header, expected)
    ):
        raise SourceError(f"The header of {place} may be row {first} or a later one. {remedy}")
    return number


def column_names(sample: Rows, number: int, layout: Layout) -> Sequence[str]:
    """Return the names that the user gave, or else the cells of the header at row `number`."""
    return layout.header if isinstance(layout.header, Sequence) else sample[number - 1]


def count_nonblank(row: Sequence[str]) -> int:
    return len(row) - list(map(str.strip, row)).count("")


def count_expected(row: Sequence[str], expected: Sequence[str]) -> int:
    """Return how many of the expected column names are in the row, whatever their case and spacing."""
    return len(set(map(fold, row)) & _folded(tuple(expected))) if expected else 0


def is_numeric(cell: str) -> bool:
    """Return whether a cell looks like a number, a date or a time."""
    return _NUMERIC.fullmatch(cell.strip()) is not None


def numeric_columns(width: int, rows: Rows) -> list[int]:
    """Return the positions of the columns in which nearly all cells are numeric."""
    columns = ([row[at] for row in rows if at < len(row) and row[at].strip()] for at in range(width))
    return [at for at, cells in enumerate(columns) if cells and sum(map(is_numeric, cells)) >= 0.9 * len(cells)]


@lru_cache(maxsize=1)
def _folded(names: tuple[str, ...]) -> frozenset[str]:
    return frozenset(map(fold, names))


def _title_certainty(row: Sequence[str], below: Rows) -> Literal["surely", "maybe"] | None:
    """Return how likely a row of several cells is to be a title, with the real header below it. None means no."""
    if len(below) < 2 or count_nonblank(row) < 2 or not row[0].strip() or any(map(is_numeric, below[0])):
        return None
    words, data = below[0], below[1:]
    if len({cell.strip() for cell in words} - {""}) < max(count_nonblank(words), 2):
        return None
    labels = sum(bool(words[at].strip()) for at in numeric_columns(len(words), data))
    is_sparser = count_nonblank(row) < count_nonblank(words) <= max(map(len, data))
    looks_like_note = row[0].startswith("# ") or (row[0].rstrip().endswith(":") and not row[1].rstrip().endswith(":"))
    if is_sparser or looks_like_note:
        return "surely" if labels else "maybe"
    # A single word above a column of numbers is more often a first row of data with "NA" in it.
    return "maybe" if labels + any(map(is_numeric, row)) > 1 else None


def _labels_numbers(header: Sequence[str], below: Rows) -> bool:
    """Return whether the row has a word above a numeric column, as a header would."""
    return any(header[at].strip() and not is_numeric(header[at]) for at in numeric_columns(len(header), below))


def _looks_like_data(header: Sequence[str], below: Rows) -> bool:
    """Return whether a supposed header is a row of data.

    Years and dates can name columns, so a numeric cell counts as data only above cells of the same shape.
    """

    def shape(cell: str) -> str:
        cell = cell.strip()
        return "year" if re.fullmatch(r"(19|20)\d\d", cell) else "date" if re.search(r"\d[-/:]\d", cell) else "number"

    if [cell.strip() for cell in header] == [str(at) for at in range(len(header))] and len(header) > 2:
        return False
    return not _labels_numbers(header, below) and any(
        is_numeric(header[at])
        and 2 * sum(at < len(row) and shape(row[at]) == shape(header[at]) for row in below) > len(below)
        for at in numeric_columns(len(header), below)
    )
