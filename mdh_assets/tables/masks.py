"""What the readers of numbers and times share."""

from __future__ import annotations

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

Mask = np.ndarray[Any, Any]


def to_mask(truth: pa.ChunkedArray) -> Mask:
    return np.asarray(truth.fill_null(False).to_numpy(zero_copy_only=False))


def matches(text: pa.ChunkedArray, pattern: str) -> Mask:
    return to_mask(pc.match_substring_regex(text, f"^(?:{pattern})$"))


def only(values: pa.ChunkedArray, keep: Mask) -> pa.ChunkedArray:
    """The values, with null wherever `keep` is false."""
    return values if keep.all() else pc.if_else(keep, values, pa.scalar(None, values.type))


def trimmed(text: pa.ChunkedArray) -> pa.ChunkedArray:
    """Without surrounding spaces, and null where nothing else is left."""
    text = pc.utf8_trim_whitespace(text)
    return only(text, to_mask(pc.not_equal(text, "")))


def quick_cast(values: pa.ChunkedArray, type_: pa.DataType) -> pa.ChunkedArray | None:
    """Arrow's own cast, if it takes every value. A few go first, as Arrow is slow to refuse many."""
    try:
        values.slice(0, 256).cast(type_)
        return values.cast(type_)
    except pa.ArrowInvalid:
        return None


def patched(values: pa.ChunkedArray, where: Mask, patch: pa.ChunkedArray | pa.Array) -> pa.ChunkedArray:
    """The values, with those at `where` replaced in order by `patch`."""
    patch = pa.chunked_array(patch if isinstance(patch, pa.ChunkedArray) else [patch]).combine_chunks()
    return pa.chunked_array([pc.replace_with_mask(values.combine_chunks(), where, patch.cast(values.type))])
