"""Measures one column: exactly where one pass over numbers will do, otherwise from a fixed sample."""

from __future__ import annotations

import math
import re
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mdh_assets.profiling.column_profile import MAX_LABELS, STEPS, TOPS, ColumnProfile, Kind, commonest_first
from mdh_assets.tables import arrow
from mdh_assets.tables.formatting import TEXT

Array = np.ndarray[Any, Any]
_MIN_LABEL_ROWS = 5
_MAX_LABEL_LENGTH = 80
_CODE = re.compile(r"\S*\d{4}\S*( [\d:.+Z-]+( ?[AP]M)?)?")
_NUMBERED = re.compile(r"\S*\d")
_PER_SECOND = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}


def scan(name: str, column: pa.ChunkedArray, size: int) -> ColumnProfile:
    """The profile of a column, from a sample of at most `size` values."""
    kind = _kind(column.type)
    known: dict[str, Any] = {"name": name, "type": arrow.type_name(column.type), "kind": kind}
    count = len(column) - column.null_count
    if not count or kind == "opaque":
        return ColumnProfile(**known, count=count, distinct=None if count else 0)
    if kind in ("number", "time"):
        return ColumnProfile(**known, **_of_numbers(_finite(column), size, labelled=kind == "number"))
    return ColumnProfile(**known | _of_cells(_sample(column, size), count, kind))


def _kind(type_: pa.DataType) -> Kind:
    name = re.split(r"[^a-z]", arrow.type_name(type_), maxsplit=1)[0]
    if name in ("int", "uint", "float", "decimal", "duration"):
        return "number"
    if name in ("timestamp", "date", "time"):
        return "time"
    others: dict[str, Kind] = {"string": "text", "bool": "bool", "binary": "sized", "list": "sized"}
    return others.get(name, "opaque")


@lru_cache(maxsize=16)
def _positions(count: int, size: int) -> Array:
    """Rising positions, at random since a stride would lock on to periodic rows. NumPy never changes a raw stream."""
    if count <= size:
        return np.arange(count)
    drawn = np.sort(np.random.PCG64(0).random_raw(size) % count).astype(np.int64)
    return drawn[np.diff(drawn, prepend=-1) > 0]


def _sample(column: pa.ChunkedArray, size: int) -> pa.Array:
    if column.null_count > len(column) // 2:
        column = column.drop_null()
    # Chunk by chunk, since ChunkedArray.take first copies all the text into one array.
    positions = _positions(len(column), size)
    starts = np.cumsum([0, *map(len, column.chunks)])
    cuts = positions.searchsorted(starts)
    taken = [chunk.take(positions[cuts[i] : cuts[i + 1]] - starts[i]) for i, chunk in enumerate(column.chunks)]
    return pa.concat_arrays(taken).drop_null()


def _finite(column: pa.ChunkedArray) -> Array:
    """The values in one array, so that their sum does not depend on the chunks. Durations are in seconds."""
    type_ = column.type
    if pa.types.is_floating(type_) or pa.types.is_decimal(type_):
        floats: Array = column.cast(pa.float64()).to_numpy()
        finite = np.isfinite(floats)
        return floats if finite.all() else floats[finite]
    if pa.types.is_temporal(type_):
        column = column.cast(pa.int32() if type_.bit_width == 32 else pa.int64())
    values: Array = (column.drop_null() if column.null_count else column).to_numpy()
    return values / _PER_SECOND[type_.unit] if pa.types.is_duration(type_) else values


def _of_numbers(values: Array, size: int, labelled: bool) -> dict[str, Any]:
    if not len(values):
        return {"distinct": 0}
    sample = values[_positions(len(values), size)]
    ordered = np.sort(sample)
    starts = np.flatnonzero(np.concatenate(([True], ordered[1:] != ordered[:-1], [True])))
    counts = np.diff(starts)
    whole = values.dtype.kind != "f" or bool((ordered == np.rint(ordered)).all())
    found = _spread(values, ordered) | _variety(counts, len(values))
    # Fractions are amounts rather than classes, and numbers of four digits are more often ids.
    if labelled and whole and ordered[len(ordered) // 2].item() < 1000:
        found |= _labels(counts, lambda: [str(int(value)) for value in ordered[starts[:-1]]])
    return found | {"whole": whole, "rising": bool((sample == ordered).all())}


def _of_cells(sample: pa.Array, count: int, kind: Kind) -> dict[str, Any]:
    found: dict[str, Any] = {"count": count, "sampled": len(sample)}
    if not len(sample):
        return found
    listed = arrow.is_list(sample.type)
    if kind != "bool":
        measure = pc.list_value_length if listed else pc.utf8_length if kind == "text" else pc.binary_length
        lengths = np.sort(measure(sample).to_numpy())
        found |= _spread(lengths, lengths)
    if listed:
        return found
    values, tally = sample.value_counts().flatten()
    counts = tally.to_numpy()
    found |= _variety(counts, count)
    if kind == "sized":
        return found
    found["tops"] = tuple((np.sort(counts)[::-1].cumsum()[np.minimum(TOPS, len(counts)) - 1] / len(sample)).tolist())
    if kind == "text" and _are_codes(values, unique=len(values) > 0.9 * len(sample)):
        return found | {"kind": "code"}
    return found | _labels(counts, lambda: values.cast(TEXT).to_pylist())


def _are_codes(values: pa.Array, unique: bool) -> bool:
    some = values.take(np.arange(0, len(values), len(values) // 16 + 1)).to_pylist()
    short = [text for text in some if len(text) <= _MAX_LABEL_LENGTH]
    return 2 * sum(bool(_CODE.fullmatch(text) or (unique and _NUMBERED.fullmatch(text))) for text in short) > len(some)


def _spread(values: Array, ordered: Array) -> dict[str, Any]:
    with np.errstate(over="ignore", invalid="ignore"):
        mean = float(values.sum(dtype=np.float64)) / len(values)
        if not math.isfinite(mean):
            mean = float(np.nan_to_num((values / len(values)).sum()))
    ranks = np.maximum(-(-np.arange(STEPS + 1) * len(ordered) // STEPS) - 1, 0)
    low, high = values.min().item(), values.max().item()
    return {"low": low, "high": high, "mean": mean, "quantiles": tuple(ordered[ranks].tolist())}


def _variety(counts: Array, count: int) -> dict[str, Any]:
    """Distinct values by the Haas-Stokes estimator: the more were seen only once, the more were not seen."""
    sampled, once = int(counts.sum()), int(np.count_nonzero(counts == 1))
    distinct = round(len(counts) / (1 - once / sampled + once / count))
    return {"count": count, "sampled": sampled, "distinct": distinct}


def _labels(counts: Array, names: Callable[[], list[str]]) -> dict[str, Any]:
    """The shares of the common values, if the column has few. Rare or long ones could point at a person."""
    sampled = int(counts.sum())
    if len(counts) > min(MAX_LABELS, sampled // 2):
        return {}
    kept, left_out = {}, 0
    for name, rows in zip(names(), counts.tolist(), strict=True):
        if rows >= _MIN_LABEL_ROWS and len(name) <= _MAX_LABEL_LENGTH:
            kept[name] = rows / sampled
        else:
            left_out = max(left_out, rows)
    return {"labels": commonest_first(kept), "hidden": left_out / sampled} if kept else {}
