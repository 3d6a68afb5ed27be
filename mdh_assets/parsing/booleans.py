"""Parsing of booleans from text. A cell that is not a boolean becomes null."""

from __future__ import annotations

import pyarrow as pa
import pyarrow.compute as pc

from mdh_assets.tables.formatting import TEXT
from mdh_assets.tables.masks import matches

_WORDS = {"true": True, "t": True, "yes": True, "y": True, "1": True, "1.0": True}
_WORDS |= {"false": False, "f": False, "no": False, "n": False, "0": False, "0.0": False}


def from_text(text: pa.ChunkedArray) -> pa.ChunkedArray:
    """Parse words such as `true`, `Y` and `0`, ignoring their case and the spaces around them."""
    words = pc.utf8_lower(pc.utf8_trim_whitespace(text))
    return pa.chunked_array([list(_WORDS.values())]).take(pc.index_in(words, pa.array(_WORDS, TEXT)))


def infer(text: pa.ChunkedArray) -> pa.ChunkedArray | None:
    """Return trimmed text as booleans if every cell is `true` or `false`, or else None.

    Words such as `y` and `no` may be labels, so they count only in a column that is declared as boolean.
    """
    return from_text(text) if matches(text, "(?i)true|false").sum() + text.null_count == len(text) else None
