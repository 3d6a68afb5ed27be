"""Sorting, subtracting and hashing the rows of a query's result, in which equal rows may repeat."""

from __future__ import annotations

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mdh_assets.tables import digest, formatting, matching


def sort(table: pa.Table, first: str | None = None) -> pa.Table:
    """Sort the rows by every column, because a database may return the same rows in another order each time."""
    names = sorted(table.column_names, key=lambda name: (name != first, pa.types.is_nested(table[name].type)))
    if table.num_rows < 2:
        return table
    order = pc.sort_indices(lead := _comparable(table[names[0]]))
    ranked = lead.take(order)
    # The first column is often a key, and then no other needs comparing.
    if not pc.all(pc.less(ranked[:-1], ranked[1:]), skip_nulls=False).as_py():
        keys = pa.table({str(position): _comparable(table[name]) for position, name in enumerate(names)})
        order = pc.sort_indices(keys, [(name, "ascending") for name in keys.column_names])
    return table if (np.diff(order.to_numpy().astype(np.int64)) == 1).all() else table.take(order)


def subtract(table: pa.Table, other: pa.Table, by: str | None = None) -> pa.Table:
    """Return the rows of `table` that are left when each row of `other` cancels one equal row.

    `by` names a column that rules out most of `other` cheaply.
    """
    if not table.num_rows:
        return table
    if by is not None:
        other = other.filter(pc.is_in(other[by], value_set=table[by].unique()))
    return table.filter(matching.surplus(*matching.kinds(table, other, table.column_names)))


def token(table: pa.Table, identity: str) -> str:
    """Return a token that changes when the rows or the query's identity do."""
    return digest.of_json([identity, digest.of_table(table)])


def _comparable(column: pa.ChunkedArray) -> pa.ChunkedArray:
    return formatting.column_as_text(column) if pa.types.is_nested(column.type) or column.type == pa.null() else column
