"""Works out, from the rows before and after the steps, where in raw an erased person is."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mdh_assets.core.names import fold
from mdh_assets.core.records import ROW
from mdh_assets.publishing import erased
from mdh_assets.publishing.erased import Erasure
from mdh_assets.steps.tracing import UNKNOWN
from mdh_assets.tables import arrow, formatting
from mdh_assets.tables.masks import Mask, to_mask

_ROWS_COMPARED = 2_000
_TIDYINGS: tuple[Callable[[pa.ChunkedArray], pa.ChunkedArray], ...] = (
    lambda text: pc.replace_substring_regex(text, r"^(-?\d+)[.,]0+$", r"\1"),
    lambda text: pc.replace_substring_regex(text, r"^\+?0*(\d+)([.,]0+)?$", r"\1"),
    lambda text: pc.replace_substring_regex(text, r"[^\pL\pN]", ""),
    pc.utf8_lower,
    pc.utf8_upper,
)


def paths(fields: Iterable[pa.Field], prefix: str = "") -> Iterator[str]:
    """Yield the name of each plain column, and the path of each field in a struct."""
    for field in fields:
        type_ = field.type
        while arrow.is_list(type_):
            type_ = type_.value_type
        if pa.types.is_struct(type_):
            yield from paths(type_, f"{prefix}{field.name}.")
        elif not pa.types.is_nested(type_):
            yield prefix + field.name


def has_values(name: str, table: pa.Table) -> Mask:
    found = np.zeros(table.num_rows, bool)
    for values, owners in erased.cells(name, table):
        found[owners[to_mask(values.is_valid())]] = True
    return found


class Comparison:
    """Compares one cleaned column with the raw columns, on a sample of the rows that can be traced."""

    def __init__(self, name: str, raw: pa.Table, cleaned: pa.Table, trace: Mask) -> None:
        usable = np.flatnonzero((trace != UNKNOWN) & has_values(name, cleaned))
        sample = usable[:: max(1, len(usable) // _ROWS_COMPARED)]
        self.name, self.has_rows = name, bool(len(sample))
        self._raw, self._cleaned = _taken(raw, trace[sample]), _taken(cleaned, sample)
        self._values = _loosely(name, self._cleaned)

    def is_copy_of(self, column: str) -> bool:
        return bool((_loosely(column, self._raw) == self._values).all())

    def respellings(self, erasures: Sequence[Erasure], column: str, raw: pa.Table) -> list[Erasure]:
        """Return the raw spellings that the steps would turn into an erased value, going by the other rows.

        If the steps turn `13047.0` into "13047", then `17850.0` is "17850" even in a row that they dropped.
        """
        before, after = _as_text(column, self._raw), _as_text(self.name, self._cleaned)
        if before.equals(after):
            return []
        for tidied in _TIDYINGS:
            if tidied(before).equals(after):
                distinct = pa.chunked_array([_as_text(column, raw).unique()])
                own = [replace(each, column_name="value") for each in erasures]
                theirs = distinct.filter(erased.rows(own, pa.table({"value": tidied(distinct)})))
                return [erasures[0].like(text).in_raw(column) for text in theirs.to_pylist()]
        return []

    def source(self, known: Collection[str] = ()) -> str | None:
        """Return the raw column that the steps passed on under this name, or None if they computed its values.

        One value may be equal by chance, so it settles nothing unless the column is among those already `known`.
        """
        agreeing = _loosely(self.name, self._raw) == self._values
        if agreeing.all():
            return self.name
        copies = [path for path in dict.fromkeys([*paths(self._raw.schema), *known]) if self.is_copy_of(path)]
        # A column that the steps passed on under its own name was not the one that they renamed.
        moved = [path for path in copies if (_loosely(path, self._raw) != _loosely(path, self._cleaned)).any()]
        for candidates in (
            [path for path in copies if path in known],
            (moved or copies) * (len(set(self._values)) > 1),
        ):
            if len(candidates) == 1:
                return candidates[0]
        return self.name if not copies and 2 * agreeing.sum() >= len(agreeing) else None


def is_renamed_over(name: str, raw: pa.Table, cleaned: pa.Table) -> bool:
    """Return whether another raw column fits the cleaned one better than its namesake does. This needs no trace.

    A column fits by how often a value has the same cells beside it in raw as it has in the cleaned rows.
    """
    sample = _taken(cleaned, np.flatnonzero(has_values(name, cleaned))[:_ROWS_COMPARED])
    values, in_raw = _loosely(name, sample), list(paths(raw.schema))
    beside = {
        path: _loosely(path, sample) for path in paths(sample.schema) if path in in_raw and fold(path) != fold(name)
    }

    def fit(column: str, others: Collection[str]) -> int:
        theirs, wanted = _loosely(column, raw), set(values)
        found = np.array([value in wanted for value in theirs], bool)
        rows, theirs = raw.filter(found), theirs[found]
        pairs = {other: set(zip(theirs, _loosely(other, rows), strict=True)) for other in others}
        alongside = sum(pair in pairs[other] for other in others for pair in zip(values, beside[other], strict=True))
        return alongside + len(wanted.intersection(theirs))

    if fit(name, beside) == len(beside) * len(values) + len(set(values)):
        return False
    rivals = ((path, beside.keys() - {path}) for path in in_raw if fold(path) != fold(name))
    return any(fit(path, others) > fit(name, others) for path, others in rivals)


def traced_back(name: str, theirs: Mask, cleaned: pa.Table, trace: Mask, raw_rows: int) -> tuple[Mask, bool]:
    """Return the raw rows behind the person's cleaned rows, and whether every one of those has its own raw row.

    A raw row that a step split between the person and someone else is left.
    """
    found = np.zeros(raw_rows + 1, bool)
    found[trace[theirs]] = True
    found[trace[~theirs & has_values(name, cleaned)]] = False
    found[UNKNOWN] = False
    return found[:-1], bool(found[trace[theirs]].all())


def filled_down(name: str, column: str, raw: pa.Table, cleaned: pa.Table, trace: Mask, named: Mask) -> Mask:
    """Return the blank raw rows below those that `named` marks, if the steps fill blanks from the row above.

    Unlike the trace, this also finds the rows that the steps went on to drop.
    """
    values, nothing = _loosely(column, raw), np.zeros(raw.num_rows, bool)
    blank = values == ""
    above = np.maximum.accumulate(np.where(blank, 0, np.arange(raw.num_rows)))
    if not (filled := np.append(blank, False)[trace] & has_values(name, cleaned)).any():
        return nothing
    is_filled_down = (_loosely(name, cleaned.filter(filled)) == values[above[trace[filled]]]).all()
    return blank & named[above] if is_filled_down else nothing


def is_renamed_to(column: str, name: str, raw: pa.Table, cleaned: pa.Table) -> bool:
    """Return whether this is the only raw column that the steps took away and that has every value of `name`."""
    wanted = set(_loosely(name, cleaned)) - {""}
    taken = (path for path in paths(raw.schema) if not erased.columns_for(path, cleaned.schema))
    fitting = [fold(path) for path in taken if wanted <= set(_loosely(path, raw))]
    return fitting == [fold(column)] and bool(erased.columns_for(name, cleaned.schema))


def spellings_in(erasure: Erasure, column: str, rows: pa.Table) -> list[Erasure]:
    """Return how these raw rows of the person spell the erased value, such as `AB1` for `ab1`."""
    texts = [formatting.column_as_text(values, formatting.KEY) for values, _ in erased.cells(column, rows)]
    found = {text for own in texts for text in own.drop_null().unique().to_pylist()}
    loose = _loosely("value", pa.table({"value": [erasure.spelling, *found]}))
    return [erasure.like(text).in_raw(column) for text, form in zip(found, loose[1:], strict=True) if form == loose[0]]


def in_rejects(named: Sequence[Erasure], in_raw: Sequence[Erasure], rejects: pa.Table, raw_schema: pa.Schema) -> Mask:
    """Return the person's rejects. One that has a row number is as it arrived, plus the columns that steps added."""
    added = [erasure for erasure in named if not erasure.columns_in(raw_schema)]
    arrived = to_mask(rejects[ROW].is_valid())
    return np.where(arrived, erased.rows([*in_raw, *added], rejects), erased.rows(named, rejects))


def equal_rows(table: pa.Table, wanted: pa.Table, columns: Sequence[str]) -> Mask:
    """Return the rows that equal a wanted row in all these columns. Unlike row numbers, this outlasts an erasure."""
    found = np.zeros(table.num_rows, bool)
    if not wanted.num_rows or not columns or not set(columns) <= set(table.column_names) & set(wanted.column_names):
        return found
    positions, table = np.arange(table.num_rows), table.select(columns)
    for name in columns:
        alike = to_mask(pc.is_in(formatting.column_as_text(table[name]), formatting.column_as_text(wanted[name])))
        positions, table = positions[alike], table.filter(alike)
    ours, theirs = (
        zip(*(formatting.column_as_text(side[name]).to_pylist() for name in columns), strict=True)
        for side in (table, wanted)
    )
    rows = set(theirs)
    found[positions] = [row in rows for row in ours]
    return found


def _taken(table: pa.Table, positions: Mask) -> pa.Table:
    """Return the rows at these positions. It filters first, as `take` would copy each whole column."""
    distinct, order = np.unique(positions, return_inverse=True)
    return table.filter(np.isin(np.arange(table.num_rows), distinct)).take(order) if table.num_columns else table


def _as_text(name: str, table: pa.Table) -> pa.ChunkedArray:
    texts = (formatting.column_as_text(values, formatting.KEY) for values, _ in erased.cells(name, table))
    chunks = [chunk.cast(pa.large_string()) for text in texts for chunk in text.chunks]
    return pc.utf8_trim_whitespace(pa.chunked_array(chunks, pa.large_string()).drop_null())


def _loosely(name: str, table: pa.Table) -> Mask:
    """Return one value for each row, without the case, marks and zeros that typing and tidying change."""
    found = np.full(table.num_rows, "", object)
    for values, owners in erased.cells(name, table):
        text = pc.utf8_lower(formatting.column_as_text(values, formatting.KEY).fill_null(""))
        text = pc.replace_substring_regex(text, r"[.,]0{1,2}\s*$|[^\pL\pN]", "")
        found[owners] = pc.replace_substring_regex(text, r"^0+(.)", r"\1").to_numpy()
    return found
