"""Masks, which are NumPy arrays of one boolean for each row, and the operations on Arrow columns that use them."""

from __future__ import annotations

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

Mask = np.ndarray[Any, Any]


def to_mask(condition: pa.ChunkedArray) -> Mask:
    """Convert a column of booleans to a mask, in which null is false."""
    return np.asarray(condition.fill_null(False).to_numpy(zero_copy_only=False))


def matches(text: pa.ChunkedArray, pattern: str) -> Mask:
    """Return a mask of the cells that the regular expression matches in full."""
    return to_mask(pc.match_substring_regex(text, f"^(?:{pattern})$"))


def only(values: pa.ChunkedArray, keep: Mask) -> pa.ChunkedArray:
    """Return the values, with null wherever `keep` is false."""
    return values if keep.all() else pc.if_else(keep, values, pa.scalar(None, values.type))


def trimmed(text: pa.ChunkedArray) -> pa.ChunkedArray:
    """Return the text without the white space around it. A cell with nothing else in it becomes null."""
    text = pc.utf8_trim_whitespace(text)
    return only(text, to_mask(pc.not_equal(text, "")))


def quick_cast(values: pa.ChunkedArray, type_: pa.DataType) -> pa.ChunkedArray | None:
    """Return Arrow's own cast of the values, or None if Arrow refuses any of them.

    Arrow is slow to refuse a long column, so the first few values are tried alone.
    """
    try:
        values.slice(0, 256).cast(type_)
        return values.cast(type_)
    except pa.ArrowInvalid:
        return None


def patched(values: pa.ChunkedArray, where: Mask, patch: pa.ChunkedArray | pa.Array) -> pa.ChunkedArray:
    """Return the values, with those that `where` marks replaced in order by the values of `patch`."""
    patch = pa.chunked_array(patch if isinstance(patch, pa.ChunkedArray) else [patch]).combine_chunks()
    return pa.chunked_array([pc.replace_with_mask(values.combine_chunks(), where, patch.cast(values.type))])
