"""Reading large JSON Lines files with Arrow, which is several times as fast as Python.

The result must equal that of `documents`. So Arrow reads a piece of the file only if its rows keep to the types seen so
far, and hold no number that Arrow could round.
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
# A float may round a number of 15 or more digits. Such numbers are common, since most programs write up to 17.
_LONG_NUMBER = r"[:,\[]\s*-?\d[-+\d.eE]{14}"


def read(data: pa.Buffer, place: str, decimal_mark: str) -> ParsedFile | None:
    """Return the file's records, or None if `documents` has to read it instead.

    That is so for a small file, one that does not have an object on each line, and one with an error, whose line Arrow
    cannot name.
    """
    if data.size < 2 * _FIRST_PIECE:
        return None
    ends = np.append(positions(data[: data.size - 1], ord("\n")) + 1, data.size)
    starts = np.append(0, ends[:-1])
    has_record = np.frombuffer(data, np.uint8)[starts] == ord("{")
    lines = pa.Array.from_buffers(pa.large_string(), len(ends), [None, pa.py_buffer(np.append(0, ends)), data])
    if has_record.sum() < 2 or pc.any(pc.match_substring_regex(lines.filter(~has_record), r"[^ \t\r\n]")).as_py():
        return None

    tables, fields = [], dict[str, pa.Field]()
    for first, last in _pieces(ends):
        piece = data[starts[first] : ends[last - 1]]
        table = _read_with_arrow(piece, lines[first:last], pa.schema(fields.values())) if fields else None
        if table is None:
            try:
                table = documents.read(piece, None, True, place, decimal_mark).table
            except SourceError:
                return None
            fields |= {f.name: f for f in table.schema if f.name not in fields or f.type != pa.null()}
        if table.num_rows != has_record[first:last].sum():
            return None
        tables.append(table)
    skipped = {} if has_record.all() else {"empty": int((~has_record).sum())}
    reread = partial(documents.records_in, data, None, True, place)
    return ParsedFile(
        json_records.joined(tables, reread, place, decimal_mark), np.flatnonzero(has_record) + 1, skipped, reread
    )


def _pieces(ends: Positions) -> Iterator[tuple[int, int]]:
    """Yield ranges of lines. The first are small, because Python must read any range with a new key or type."""
    first, size = 0, _FIRST_PIECE
    while first < len(ends):
        last = min(int(ends.searchsorted(ends[first] + size)) + 1, len(ends))
        yield first, last
        first, size = last, min(2 * size, _PIECE)


def _read_with_arrow(piece: pa.Buffer, lines: pa.Array, schema: pa.Schema) -> pa.Table | None:
    """Return the piece's rows in this schema, or None if Arrow cannot read them exactly."""
    known = pa.schema(_without_large_lists(pa.struct(schema)))
    options = pyarrow.json.ParseOptions(explicit_schema=known, unexpected_field_behavior="error")
    with ThreadPoolExecutor(1) as thread:
        has_floats = any("float" in arrow.type_name(field.type) for field in schema)
        rounds = thread.submit(lambda: has_floats and _may_round(lines))
        try:
            table = pyarrow.json.read_json(pa.BufferReader(piece), parse_options=options)
            # A JSON escape can produce half of a surrogate pair, which only a full validation finds.
            table.validate(full=True)
        except pa.ArrowInvalid:
            return None
    return None if rounds.result() or any(map(_has_huge_float, table.columns)) else frames.to_table(table)


def _without_large_lists(type_: pa.DataType) -> pa.DataType:
    """Return the type with plain lists for large ones, which Arrow's JSON reader cannot make."""
    if pa.types.is_struct(type_):
        return pa.struct([(field.name, _without_large_lists(field.type)) for field in type_])
    return pa.list_(_without_large_lists(type_.value_type)) if arrow.is_list(type_) else type_


def _has_huge_float(values: pa.ChunkedArray) -> bool:
    """Return whether a float is infinite, or so large that it may be a rounded integer."""
    if arrow.is_list(values.type):
        return _has_huge_float(pc.list_flatten(values))
    if pa.types.is_struct(values.type):
        return any(map(_has_huge_float, values.flatten()))
    return pa.types.is_floating(values.type) and bool(pc.any(pc.greater_equal(pc.abs(values), 2.0**53)).as_py())


def _may_round(lines: pa.Array) -> bool:
    """Return whether any decimal number, even one inside a string, has more digits than a float holds."""
    words = lines.filter(pc.match_substring_regex(lines, _LONG_NUMBER))
    for separator in ",:[]}":
        words = pc.split_pattern(words, separator).flatten()
        words = words.filter(pc.greater(pc.binary_length(words), 14))
    words = pc.utf8_trim_whitespace(words)
    words = words.filter(pc.match_substring_regex(words, r"^-?\d+(\.\d+|(\.\d+)?[eE][-+]?\d+)$"))
    numbers = words.cast(pa.float64())
    differs = pc.not_equal(numbers.cast(words.type), words)
    return not all(map(formatting.is_exactly, words.filter(differs).to_pylist(), numbers.filter(differs).to_pylist()))
