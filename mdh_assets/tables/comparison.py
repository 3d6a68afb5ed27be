"""The rows that one table has and another has not, by key or by content.

Only the columns that both have are compared: a new column is a change of schema, not of every row.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from mdh_assets.tables import matching
from mdh_assets.tables.matching import Vector


@dataclass(frozen=True)
class Comparison:
    """Row numbers. `removed` and `was` are of the earlier table; `added` and `changed` of the later one.

    `was` and each mask in `columns` run parallel to `changed`.
    """

    added: Vector
    removed: Vector
    changed: Vector
    was: Vector
    columns: Mapping[str, Vector]


def new_rows(before: pa.Table, after: pa.Table, key: Sequence[str]) -> pa.Table:
    """The rows of `after` whose key is not in `before`. With no key, each row of `before` cancels one equal row."""
    shared = _shared(before, after)
    if not shared or not before.num_rows or set(key) - set(shared):
        return after
    old, new = matching.kinds(before, after, key or shared)
    return after.filter(~np.isin(new, old, kind="table") if key else matching.surplus(new, old))


def compare(before: pa.Table, after: pa.Table, key: Sequence[str]) -> Comparison:
    """The key must be unique in each table. With no key, rows are added or removed but never changed."""
    shared, none = _shared(before, after), np.zeros(0, np.int64)
    if not shared:
        return Comparison(np.arange(after.num_rows), np.arange(before.num_rows), none, none, {})
    old, new = matching.kinds(before, after, key or shared)
    added, removed = (np.flatnonzero(matching.surplus(*sides)) for sides in ((new, old), (old, new)))
    if not key:
        return Comparison(added, removed, none, none, {})
    row_of = np.full(len(old) + len(new), -1)
    row_of[old] = np.arange(len(old))
    kept = np.flatnonzero(row_of[new] >= 0)
    was = row_of[new[kept]]
    masks = {
        name: mask
        for name in shared
        if name not in key and (mask := matching.differs(before[name].take(was), after[name].take(kept))).any()
    }
    changed = np.logical_or.reduce([np.zeros(len(kept), bool), *masks.values()])
    return Comparison(added, removed, kept[changed], was[changed], {name: masks[name][changed] for name in masks})


def repeats(table: pa.Table, key: Sequence[str]) -> pa.Table:
    """The rows whose key another row has too."""
    kinds, _ = matching.kinds(table, table.slice(0, 0), key)
    return table.filter(np.bincount(kinds)[kinds] > 1)


def _shared(before: pa.Table, after: pa.Table) -> list[str]:
    known = set(before.column_names)
    return [name for name in after.column_names if name in known]
