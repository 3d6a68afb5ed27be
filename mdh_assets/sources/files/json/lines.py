"""Reads large JSON Lines files with Arrow, several times as fast as Python.

json_records decides what a file means. Arrow only reads on where the rows keep to the types seen so far, and hold no
number that it could round.
"""

from __future__ import annotations

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from mdh_assets.core.errors import SourceError
from mdh_assets.sources import json_records
from mdh_assets.sources.files.content import ParsedFile
from mdh_assets.sources.files.json import documents
from mdh_assets.sources.files.text import Positions, positions
from mdh_assets.tables import arrow, formatting, frames

_FIRST_PIECE, _PIECE = 2**18, 2**23
# Python's repr, and so most writers', gives floats up to 17 digits.
_LONG_NUMBER = r"[:,\[]\s*-?\d[-+\d.eE]{14}"


def read(data: pa.Buffer, place: str, mark: str) -> ParsedFile | None:
    """None for a small file, one that is not an object a line, and one with a fault that needs its line named."""
    if data.size < 2 * _FIRST_PIECE:
        return None
    ends = np.append(positions(data[: data.size - 1], ord("\n")) + 1, data.size)
    starts = np.append(0, ends[:-1])
    filled = np.frombuffer(data, np.uint8)[starts] == ord("{")
    lines = pa.Array.from_buffers(pa.large_string(), len(ends), [None, pa.py_buffer(np.append(0, ends)), data])
    if filled.sum() < 2 or pc.any(pc.match_substring_regex(lines.filter(~filled), r"[^ \t\r\n]")).as_py():
        return None

    tables, fields = [], dict[str, pa.Field]()
    for first, last in _pieces(ends):
        piece = data[starts[first] : ends[last - 1]]
        table = _by_arrow(piece, lines[first:last], pa.schema(fields.values())) if fields else None
        if table is None:
            try:
                table = documents.read(piece, None, True, place, mark).table
            except SourceError:
                return None
            fields |= {f.name: f for f in table.schema if f.name not in fields or f.type != pa.null()}
        if table.num_rows != filled[first:last].sum():
            return None
        tables.append(table)
    skipped = {} if filled.all() else {"empty": int((~filled).sum())}
    again = partial(documents.records_in, data, None, True, place)
    return ParsedFile(json_records.joined(tables, again, place, mark), np.flatnonzero(filled) + 1, skipped, again)


def _pieces(ends: Positions) -> Iterator[tuple[int, int]]:
    """Ranges of lines. They start small, as Python reads those that bring a new key or type."""
    first, size = 0, _FIRST_PIECE
    while first < len(ends):
        last = min(int(ends.searchsorted(ends[first] + size)) + 1, len(ends))
        yield first, last
        first, size = last, min(2 * size, _PIECE)


def _by_arrow(piece: pa.Buffer, lines: pa.Array, schema: pa.Schema) -> pa.Table | None:
    known = pa.schema(_with_short_lists(pa.struct(schema)))
    options = pyarrow.json.ParseOptions(explicit_schema=known, unexpected_field_behavior="error")
    with ThreadPoolExecutor(1) as thread:
        has_floats = any("float" in arrow.type_name(field.type) for field in schema)
        rounds = thread.submit(lambda: has_floats and _may_round(lines))
        try:
            table = pyarrow.json.read_json(pa.BufferReader(piece), parse_options=options)
            # An escape can spell half of a surrogate pair.
            table.validate(full=True)
        except pa.ArrowInvalid:
            return None
    return None if rounds.result() or any(map(_is_huge, table.columns)) else frames.to_table(table)


def _with_short_lists(type_: pa.DataType) -> pa.DataType:
    """The only lists that Arrow's reader makes."""
    if pa.types.is_struct(type_):
        return pa.struct([(field.name, _with_short_lists(field.type)) for field in type_])
    return pa.list_(_with_short_lists(type_.value_type)) if arrow.is_list(type_) else type_


def _is_huge(values: pa.ChunkedArray) -> bool:
    """Whether a float is so large that it may have been a whole number, or no finite one."""
    if arrow.is_list(values.type):
        return _is_huge(pc.list_flatten(values))
    if pa.types.is_struct(values.type):
        return any(map(_is_huge, values.flatten()))
    return pa.types.is_floating(values.type) and bool(pc.any(pc.greater_equal(pc.abs(values), 2.0**53)).as_py())


def _may_round(lines: pa.Array) -> bool:
    """Whether a fraction, be it inside a text, has more digits than a float holds."""
    words = lines.filter(pc.match_substring_regex(lines, _LONG_NUMBER))
    for separator in ",:[]}":
        words = pc.split_pattern(words, separator).flatten()
        words = words.filter(pc.greater(pc.binary_length(words), 14))
    words = pc.utf8_trim_whitespace(words)
    words = words.filter(pc.match_substring_regex(words, r"^-?\d+(\.\d+|(\.\d+)?[eE][-+]?\d+)$"))
    numbers = words.cast(pa.float64())
    unlike = pc.not_equal(numbers.cast(words.type), words)
    return not all(map(formatting.is_exactly, words.filter(unlike).to_pylist(), numbers.filter(unlike).to_pylist()))
