"""Decompression of a file, which is recognised by its first bytes and not by its name."""

from __future__ import annotations

import gzip
import zlib

import pyarrow as pa

from mdh_assets.core.errors import SourceError
from mdh_assets.sources import limits


def decompress(data: pa.Buffer, place: str) -> pa.Buffer:
    """Return the content of gzipped data, or the data itself if it is not compressed."""
    if data[:2] != b"\x1f\x8b":
        return data
    packed, result = pa.BufferReader(data), bytearray()
    try:
        with gzip.open(packed) as stream:
            while block := stream.read(2**22):
                result += block
                limits.check_unpacked(len(result), packed.tell(), place)
    except (OSError, EOFError, zlib.error) as error:
        raise SourceError(f"{place} is not a whole gzip file: {error}. Fetch it again.") from None
    return pa.py_buffer(result)
