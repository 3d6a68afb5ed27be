"""Steps that choose rows: without their doubles, as a sample, or for a split."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from mdh_assets.core.names import as_names
from mdh_assets.steps.columns import (
    Numbers,
    argsort,
    arrow_of,
    column_of,
    encoded,
    key_as_text,
    require,
    taken,
    with_columns,
)
from mdh_assets.steps.execution import Step
from mdh_assets.tables.formatting import TEXT


def dedupe(columns: str | Sequence[str] | None = None, keep: Literal["first", "last", False] = "first") -> Step:
    """Drops rows that repeat `columns`, or all columns. `keep=False` drops every row that has a double."""
    require(keep in ("first", "last") or keep is False, 'dedupe: keep is "first", "last" or False.')
    require(columns is None or bool(columns), "dedupe: name at least one column, or leave columns out.")

    def dedupe(df: pd.DataFrame) -> pd.DataFrame:
        """Drops repeated rows."""
        names = as_names(columns) or (*filter(None, df.index.names), *df.columns)
        compared = pd.DataFrame({n: _hashable(column_of(df, name)) for n, name in enumerate(names)}, copy=False)
        return df[~compared.duplicated(keep=keep).to_numpy()]

    return dedupe


def sample(
    n: int | None = None, *, share: float | None = None, seed: int = 0, key: str | Sequence[str] | None = None
) -> Step:
    """Keeps `n` rows, or a `share` of them. With `key` it draws keys instead, and keeps all their rows."""
    require((n is None) != (share is None), "sample: give either n or share, as in sample(1000) or sample(share=0.1).")
    require(n is None or _is_count(n), "sample: n is a whole number from 0. For a part of the rows, use share=.")
    require(share is None or 0 <= share <= 1, "sample: share is from 0 to 1.")
    require(_is_count(seed), "sample: seed is a whole number from 0.")

    def sample(df: pd.DataFrame) -> pd.DataFrame:
        """Keeps a seeded sample."""
        if key:
            draws = _draws(df, as_names(key), f"sample:{seed}:")
            if share is not None:
                return df[draws < share]
            return df[np.isin(draws, np.unique(draws[~np.isnan(draws)])[:n])]
        # NumPy promises the same raw stream in every version, but not the same choice() or permutation().
        draws = np.random.PCG64(seed).random_raw(len(df))
        wanted = n if share is None else round(share * len(df))
        return df.take(np.sort(argsort(draws)[:wanted]))

    return sample


def split(
    key: str | Sequence[str], *, validation: float = 0.1, test: float = 0.1, seed: int = 0, into: str = "split"
) -> Step:
    """Adds "train", "validation" or "test", decided by the row's key and the seed alone. Null for a null key."""
    require(bool(key), 'split: name the key, as in split("user_id").')
    require(
        validation >= 0 and test >= 0 and validation + test <= 1,
        "split: validation and test are shares from 0 that add up to at most 1. The rest is train.",
    )
    require(_is_count(seed), "split: seed is a whole number from 0.")

    def split(df: pd.DataFrame) -> pd.DataFrame:
        """Assigns each key to train, validation or test."""
        draws = _draws(df, as_names(key), f"split:{seed}:")
        # Test comes first, so that changing the validation share moves no row into or out of it.
        which = np.where(np.isnan(draws), -1, np.searchsorted([test, test + validation], draws, side="right"))
        return with_columns(
            df, {into: pd.array(taken(pa.array(["test", "validation", "train"], TEXT), which), dtype="str")}
        )

    return split


def _is_count(number: object) -> bool:
    return isinstance(number, int | np.integer) and not isinstance(number, bool) and int(number) >= 0


def _hashable(column: pd.Series) -> pd.Series:
    """Lists and dicts, as JSON sources give, are compared by their contents."""

    def frozen(cell: Any) -> Any:
        if not isinstance(cell, list | dict | np.ndarray):
            return cell
        return (json.dumps(cell, sort_keys=True, default=lambda v: v.tolist() if hasattr(v, "tolist") else repr(v)),)

    if column.dtype == object or (isinstance(column.dtype, pd.ArrowDtype) and column.dtype.type in (list, dict)):
        return pd.Series(np.fromiter(map(frozen, column), object, len(column)), dtype=object)
    return column


def _draws(df: pd.DataFrame, key: Sequence[str], salt: str) -> Numbers:
    """For each row, a number from 0 up to 1 that the SHA-256 of its key decides; NaN if the key has a null."""
    columns = []
    for name in key:
        codes, distinct = encoded(arrow_of(column_of(df, name)), name)
        columns.append((key_as_text(distinct, name), codes - 1))
    keys, positions = columns[0]
    if len(columns) > 1:
        keys = pc.binary_join_element_wise(*(taken(*column) for column in columns), pa.scalar("\x1f", TEXT))
        codes, keys = encoded(keys, key[0])
        positions = codes - 1
    prefix, sha256 = salt.encode(), hashlib.sha256
    digests = b"".join([sha256(prefix + text).digest() for text in keys.cast(pa.large_binary()).to_pylist()])
    draws: Numbers = np.append((np.frombuffer(digests, ">u8")[::4] >> 11) / 2**53, np.nan)[positions]
    return draws
