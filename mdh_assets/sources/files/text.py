"""Decoding and searching the bytes of a text file, for the formats that are text."""

from __future__ import annotations

import codecs
from typing import Any

import numpy as np
import pyarrow as pa

from mdh_assets.core.errors import SourceError

_SCAN_BLOCK = 2**18

Positions = np.ndarray[Any, Any]


def to_utf8(data: pa.Buffer, encoding: str, place: str) -> pa.Buffer:
    """Return the file's text as UTF-8, without a byte-order mark."""
    try:
        if codecs.lookup(encoding).name != "utf-8":
            data = pa.py_buffer(str(data, encoding).encode())
        offsets = pa.py_buffer(np.array([0, data.size], np.int64))
        pa.Array.from_buffers(pa.large_string(), 1, [None, offsets, data]).validate(full=True)
    except (UnicodeError, pa.ArrowInvalid):
        raise SourceError(
            f'{place} is not {encoding} text. Save it as UTF-8, or set encoding="cp1252", "utf-16" or the like.'
        ) from None
    if b"\0" in data[:4096].to_pybytes():
        raise SourceError(
            f'{place} holds NUL bytes, so it is not {encoding} text. For UTF-16, set encoding="utf-16-le".'
        )
    return data[3:] if data[:3] == codecs.BOM_UTF8 else data


def positions(data: pa.Buffer, byte: int) -> Positions:
    """Return the offset of every occurrence of a byte."""
    every = np.frombuffer(data, np.uint8)
    blocks = range(0, len(every) + 1, _SCAN_BLOCK)
    return np.concatenate([np.flatnonzero(every[at : at + _SCAN_BLOCK] == byte) + at for at in blocks])
