"""Rows from files."""

from __future__ import annotations

import hashlib
import math
import os
import re
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from mdh_assets.core.errors import SourceError, UsageError
from mdh_assets.core.names import fold
from mdh_assets.core.records import Origin
from mdh_assets.parsing.options import ParseOptions
from mdh_assets.sources import json_records
from mdh_assets.sources.base import Extract, ReadRequest, Source, fill
from mdh_assets.sources.files import delimited, delimited_text, json_lines, locations
from mdh_assets.sources.files.grid import Heading, Layout, ParsedFile
from mdh_assets.sources.files.locations import FileInfo
from mdh_assets.tables import arrow, concatenation, formatting, frames, row_numbers

_FEW_ROWS = 10_000
_Words = str | float | Sequence[str | float]


class File(Source):
    """One file or a glob: CSV, TSV, JSON, JSON Lines, Parquet or xlsx, gzipped or not.

    The options say what cannot be known from the file. docs/sources.md describes them.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        encoding: str = "utf-8",
        separator: str | None = None,
        quoting: bool | None = None,
        header: int | Sequence[str] | None = None,
        footer: int | None = None,
        ragged: Literal["skip", "pad"] | None = None,
        sheet: str | None = None,
        records: str | None = None,
        date_format: str | Sequence[str] | Mapping[str, str | Sequence[str]] | None = None,
        decimal: Literal[".", ","] | None = None,
        nulls: _Words | Mapping[str, _Words] = (),
        types: Mapping[str, Any] | None = None,
    ) -> None:
        self.path = os.fspath(path)
        self.layout = Layout(separator, encoding, quoting, header, footer, ragged, sheet, records)
        _check(self.layout, decimal, types)
        words = (
            {str(name): _texts(some) for name, some in nulls.items()} if isinstance(nulls, Mapping) else _texts(nulls)
        )
        self.parse_options = ParseOptions(True, date_format, decimal, words, dict(types or {}))

    def describe(self) -> str:
        return self.path

    def read(self, request: ReadRequest) -> Extract:
        tables, origins, readers = [], [], []
        spellings: dict[str, str] = {}
        pattern = fill(self.path, request.partition)
        files, mark = locations.find(pattern), self.parse_options.mark
        if not files:
            raise locations.missing(pattern)
        heading = None
        with ThreadPoolExecutor(1) as thread:
            for location in files:
                # Read once, so that the rows and the SHA-256 are of the same bytes.
                data = location.load()
                sha256 = thread.submit(hashlib.sha256, data)
                found = self._parse(
                    location, locations.unpacked(data, location.place), request.expected_columns, heading
                )
                tables.append(_spelt_as_before(found.table, spellings))
                heading = found.heading
                readers += [(found.records, found.table.column_names, tables[-1].column_names)] if found.records else []
                numbers, digest = row_numbers.encode(found.numbers), sha256.result().hexdigest()
                origins.append(Origin("file", location.place, found.table.num_rows, digest, numbers, found.skipped))

        def again() -> Iterator[json_records.Record]:
            for records, own, shared in readers:
                yield from (dict(zip(shared, map(record.get, own), strict=True)) for record in records())

        table = (
            json_records.joined(tables, again, pattern, mark) if len(readers) == len(files) else _joined(tables, mark)
        )
        return Extract(table, origins, _token(files))

    def check_exists(self) -> None:
        if not locations.find(fill(self.path, None)):
            raise locations.missing(self.path)

    def probe(self, request: ReadRequest) -> str | None:
        files = locations.find(fill(self.path, request.partition))
        return _token(files) if files else None

    def is_arriving(self, request: ReadRequest, unchanged_for: float, settles_after: float) -> bool:
        return unchanged_for < settles_after or locations.are_open(locations.find(fill(self.path, request.partition)))

    def await_arrival(self, request: ReadRequest, token: str, settles_after: float) -> None:
        since = -math.inf
        while (now := self.probe(request)) is not None:
            if now != token:
                token, since = now, time.monotonic()
            elif since == -math.inf or not self.is_arriving(request, time.monotonic() - since, settles_after):
                return
            time.sleep(settles_after / 4)

    def _parse(
        self, location: FileInfo, data: pa.Buffer, expected: Sequence[str], heading: Heading | None
    ) -> ParsedFile:
        place, suffix, mark = location.place, location.suffix, self.parse_options.mark
        if suffix in (".parquet", ".pq") or data[:4] == b"PAR1" == data[max(data.size - 4, 0) :]:
            return _parquet(data, place)
        if suffix in (".xlsx", ".xlsm", ".xls", ".zip") or data[:4] == b"PK\x03\x04":
            from mdh_assets.sources.files import excel

            return excel.read(data, self.layout, mark, expected, place)
        text = delimited_text.to_utf8(data, self.layout.encoding, place)
        if suffix in (".json", ".jsonl", ".ndjson") or re.match(rb'\s*(\[\s*)?\{\s*"', text[:64].to_pybytes()):
            by_line = None if self.layout.records else json_lines.read(text, place, mark)
            return by_line or json_records.read(text, self.layout.records, suffix != ".json", place, mark)
        return delimited.read(text, self.layout, expected, place, heading)


def _texts(words: _Words) -> tuple[str, ...]:
    return tuple(map(str, [words] if isinstance(words, str | int | float) else words or ()))


def _token(files: Sequence[FileInfo]) -> str:
    return hashlib.sha256(repr(files).encode()).hexdigest()


def _joined(tables: Sequence[pa.Table], mark: str) -> pa.Table:
    """Where one file's numbers join another's text, they get the declared decimal mark."""
    if len(tables) == 1:
        return tables[0]
    conflicts = concatenation.merge_schemas([table.schema for table in tables])[1]

    def spelt(table: pa.Table) -> pa.Table:
        for at, field in enumerate(table.schema):
            if field.name in conflicts and (pa.types.is_floating(field.type) or pa.types.is_decimal(field.type)):
                table = table.set_column(
                    at, field.name, pc.replace_substring(formatting.column_as_text(table[at]), ".", mark)
                )
        return table

    joined = concatenation.concatenate(list(map(spelt, tables)) if conflicts else tables)
    # All later work has a cost for each chunk of each column.
    joined = joined.combine_chunks() if joined.num_rows < _FEW_ROWS * len(tables) else joined
    kinds = {arrow.notes(table.field(0)).get("untyped") for table in tables if table.num_columns}
    if len(kinds) == 1 and not conflicts:
        return joined
    kind = "clashing" if "semicolon" in kinds else "mixed"
    fields = [
        arrow.annotate(field, untyped=kind) if "untyped" in arrow.notes(field) or field.name in conflicts else field
        for field in joined.schema
    ]
    return arrow.with_fields(joined, fields)


def _spelt_as_before(table: pa.Table, spellings: dict[str, str]) -> pa.Table:
    """Files of one glob share a column whatever its case and spacing. The first file's spelling stands."""
    folded = Counter(map(fold, table.column_names))
    fields = [
        field.with_name(spellings.setdefault(fold(field.name), field.name)) if folded[fold(field.name)] == 1 else field
        for field in table.schema
    ]
    same = [field.name for field in fields] == table.column_names and not table.schema.metadata
    return table if same else arrow.with_fields(table, fields)


def _check(layout: Layout, decimal: str | None, types: object) -> None:
    try:
        "".encode(layout.encoding)
    except (LookupError, UnicodeError):
        raise UsageError(
            f"{layout.encoding!r} is not a text encoding. Use a name such as 'utf-8' or 'cp1252'."
        ) from None
    header = layout.header
    names = isinstance(header, list | tuple) and header and all(isinstance(name, str) for name in header)
    wrong = {
        "separator is one ASCII character": layout.separator is not None and len(layout.separator.encode()) != 1,
        "header is a row number from 1, or a list of column names": not (
            header is None or names or (type(header) is int and header > 0)
        ),
        'decimal is "." or ","': decimal not in (None, ".", ","),
        "types is a dict, as in types={'price': str}": not isinstance(types, Mapping | None),
        "footer is a number of rows": layout.footer is not None and layout.footer < 0,
        'ragged is "skip" or "pad"': layout.ragged not in (None, "skip", "pad"),
    }
    for rule, broken in wrong.items():
        if broken:
            raise UsageError(f"File: {rule}.")


def _parquet(data: pa.Buffer, place: str) -> ParsedFile:
    try:
        table = pq.ParquetFile(pa.BufferReader(data), page_checksum_verification=True).read()
    except (pa.ArrowException, OSError) as error:
        raise SourceError(f"{place} is not a whole Parquet file. Export it again.", str(error)) from None
    # pandas saves an index of evenly spaced integers only as a note.
    for index in (table.schema.pandas_metadata or {}).get("index_columns", ()):
        if isinstance(index, dict) and index["name"] is not None and str(index["name"]) not in table.column_names:
            values = np.arange(index["start"], index["stop"], index["step"])
            # Other tools pass the note on when they filter the rows.
            if len(values) == table.num_rows:
                table = table.append_column(str(index["name"]), pa.array(values))
    # pandas saves the row numbers of a filtered frame under this name.
    numbering = [f.name for f in table.schema if f.name == "__index_level_0__" and pa.types.is_integer(f.type)]
    return ParsedFile(frames.to_table(table.drop_columns(numbering)), np.arange(1, table.num_rows + 1))
