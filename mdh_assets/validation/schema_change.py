"""How the columns of one table differ from another's, and which were probably renamed. docs/diff.md has the rules."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np
import pandas as pd
import pyarrow as pa

from mdh_assets.tables import arrow, formatting
from mdh_assets.tables.matching import Vector

SAMPLE_ROWS = 5000
# Beyond this many pairs of a lost and a new column, only those with like names have their values compared.
_MOST_PAIRS = 2500
_ENOUGH_VALUES = 8
_LISTED = 12
_WORD = re.compile(r"\d+|[^\W\d_]+")
_TIME = r"\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}|\d{1,2}:\d\d"


@dataclass(frozen=True)
class SchemaChange:
    """A renamed column is in neither `added` nor `removed`, and is in `retyped` under its new name.

    `namesakes` holds (old, added) where the name points to another column than the values do.
    """

    added: tuple[str, ...] = ()
    removed: tuple[str, ...] = ()
    retyped: tuple[tuple[str, str, str], ...] = ()
    renamed: tuple[tuple[str, str], ...] = ()
    namesakes: tuple[tuple[str, str], ...] = ()

    def __bool__(self) -> bool:
        return bool(self.added or self.removed or self.retyped or self.renamed)

    @property
    def summary(self) -> str:
        doubts = {old: f" (by its values; by name, {new!r})" for old, new in self.namesakes}
        changes = {
            "probably renamed": [f"{old!r} to {new!r}{doubts.get(old, '')}" for old, new in self.renamed],
            "removed": list(map(repr, self.removed)),
            "retyped": [f"{name!r} from {old} to {new}" for name, old, new in self.retyped],
            "added": list(map(repr, self.added)),
        }
        return "; ".join(f"{what} {_listed(items)}" for what, items in changes.items() if items) or "no change"


def _listed(items: Sequence[str]) -> str:
    return ", ".join(items[:_LISTED]) + (f" and {len(items) - _LISTED:,} more" if len(items) > _LISTED else "")


def compare(before: pa.Table, after: pa.Table) -> SchemaChange:
    """The tables are samples, and may have no rows. The order of columns does not count."""
    old, new = ({field.name: arrow.type_name(field.type) for field in table.schema} for table in (before, after))
    lost, gained = [name for name in old if name not in new], [name for name in new if name not in old]
    renamed, namesakes = _renames(before[:SAMPLE_ROWS], after[:SAMPLE_ROWS], lost, gained)
    was = {name: name for name in new if name in old} | {to: name for name, to in renamed.items()}
    return SchemaChange(
        added=tuple(name for name in gained if name not in was),
        removed=tuple(name for name in lost if name not in renamed),
        # A column that holds only nulls has no type to change.
        retyped=tuple(
            (name, old[was[name]], new[name])
            for name in new
            if name in was and "null" != old[was[name]] != new[name] != "null"
        ),
        renamed=tuple((name, renamed[name]) for name in lost if name in renamed),
        namesakes=tuple(namesakes.items()),
    )


def _renames(
    before: pa.Table, after: pa.Table, lost: Sequence[str], gained: Sequence[str]
) -> tuple[dict[str, str], dict[str, str]]:
    if not lost or not gained:
        return {}, {}
    rows_before, rows_after = _same_rows(before, after)
    olds = [_Column(name, before[name], rows_before) for name in lost]
    news = [_Column(name, after[name], rows_after) for name in gained]
    candidates = []
    for old, new in product(olds, news):
        named = _name_likeness(old, new)
        if named or len(olds) * len(news) <= _MOST_PAIRS:
            valued = _value_likeness(old, new)
            if named == 1 or valued or (named and _could_be(old, new)):
                candidates.append(((named == 1, valued + named / 2), named, old.name, new.name))
    renamed: dict[str, str] = {}
    namesakes: dict[str, str] = {}
    by_values_alone: set[str] = set()
    for _, named, name, to in sorted(candidates, key=lambda candidate: candidate[0], reverse=True):
        if name not in renamed and to not in renamed.values():
            renamed[name] = to
            by_values_alone |= set() if named else {name}
        elif named and name in by_values_alone:
            namesakes.setdefault(name, to)
    return renamed, {name: to for name, to in namesakes.items() if to not in renamed.values()}


def _same_rows(before: pa.Table, after: pa.Table) -> tuple[Vector, Vector]:
    """Rows that are one record: by a shared column that tells rows apart, else by position."""
    rows = np.arange(min(before.num_rows, after.num_rows))
    for name in [name for name in before.column_names if name in after.column_names]:
        old, new = (pd.Index(formatting.column_as_text(table[name]).to_pandas()) for table in (before, after))
        if old.is_unique and new.is_unique and (found := (at := old.get_indexer(new)) >= 0).sum() > len(rows) / 2:
            return at[found], np.flatnonzero(found)
    return rows, rows


class _Column:
    def __init__(self, name: str, values: pa.ChunkedArray, rows: Vector) -> None:
        self.name, self._values, self._rows = name, values, rows
        self.words = _WORD.findall(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold())
        # The digits of x1_2 and x12 must not run together.
        self.folded = re.sub(r"(?<!\d) | (?!\d)", "", " ".join(self.words))

    @cached_property
    def text(self) -> pd.Series:
        text = formatting.column_as_text(self._values).to_pandas().str.strip()
        return text.where(text != "")

    @cached_property
    def numbers(self) -> pd.Series:
        return pd.to_numeric(self.text, errors="coerce").replace([np.inf, -np.inf], np.nan).astype(float)

    @cached_property
    def kind(self) -> str | None:
        """What most cells look like, as raw columns are all text."""
        most = 0.8 * self.text.count()
        if not most:
            return None
        return (
            "number" if self.numbers.count() >= most else "time" if self.text.str.match(_TIME).sum() >= most else "text"
        )

    @cached_property
    def cells(self) -> pd.Series:
        return self.numbers if self.kind == "number" else self.text

    @cached_property
    def distinct(self) -> set[object]:
        return set(self.cells.dropna().unique())

    @cached_property
    def aligned(self) -> tuple[Vector, Vector]:
        """The hashes of the cells in the rows that both tables have, and which cells are not empty."""
        cells = self.cells.iloc[self._rows]
        return pd.util.hash_pandas_object(cells, index=False).to_numpy(), cells.notna().to_numpy()

    @cached_property
    def telling(self) -> bool:
        """Whether to share these values means anything. Unrelated counts, ranks, days and flags share theirs."""
        count = len(self.distinct)
        if count < _ENOUGH_VALUES or self.kind == "text":
            return count >= _ENOUGH_VALUES
        if self.kind == "time":
            return bool(self.text.str.contains(":").any() and count > 0.9 * self.text.count())
        gaps = np.diff(np.unique(self.numbers.dropna()))
        return bool(np.median(gaps) > 5 * gaps.min())


def _name_likeness(old: _Column, new: _Column) -> float:
    """1 if only case and punctuation differ; less if one name has all the other's words, or abbreviates them."""
    if old.folded and old.folded == new.folded:
        return 1
    few, many = sorted((old.words, new.words), key=len)
    unused = list(many)
    for word in few:
        if (twin := next((other for other in unused if _abbreviates(*sorted((word, other), key=len))), None)) is None:
            return 0
        unused.remove(twin)
    return 0.9 * len(few) / len(many) if len(few) * 2 >= len(many) > 0 else 0


def _abbreviates(short: str, word: str) -> bool:
    """As 'lat' does 'latitude', and 'qty' does 'quantity'."""
    if short == word or len(short) < 3 or not short.isalpha() or short[0] != word[0]:
        return short == word
    letters = iter(word)
    return word.startswith(short) or (not set(short[1:]) & set("aeiou") and all(each in letters for each in short))


def _value_likeness(old: _Column, new: _Column) -> float:
    """Up to 2 if the same records hold the same values, up to 1 if only the sets of values agree, else 0."""
    if old.kind != new.kind or not (shared := len(old.distinct & new.distinct)):
        return 0
    (left, in_left), (right, in_right) = old.aligned, new.aligned
    filled = in_left | in_right
    agree = (left == right)[filled]
    if len(agree) and agree.mean() >= 0.6:
        # Two columns that are mostly 0 agree mostly. Only agreement beyond that of shuffled rows counts.
        shares = np.unique(left[filled], return_counts=True)[1] / len(agree)
        chance = (shares**2).sum()
        beyond = (agree.mean() - chance) / (1 - chance) if chance < 1 else 0
        if beyond >= 0.6 and chance ** (agree.sum() - (~agree).sum()) < 0.01:
            return float(1 + beyond)
    overlap = shared / len(old.distinct | new.distinct)
    return overlap if overlap >= 0.5 and old.telling and new.telling else 0


def _could_be(old: _Column, new: _Column) -> bool:
    """Whether the values let a like name stand: they are of one kind and, if numbers, in ranges that meet."""
    if old.kind == new.kind == "number":
        return bool(old.numbers.min() <= new.numbers.max() and new.numbers.min() <= old.numbers.max())
    return old.kind == new.kind or None in (old.kind, new.kind)
