"""Rows from files."""

from __future__ import annotations

import hashlib
import math
import os
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Literal

import pyarrow as pa

from mdh_assets.core.records import Origin
from mdh_assets.parsing.options import ParseOptions
from mdh_assets.sources.base import Extract, ReadRequest, Source, fill
from mdh_assets.sources.files import compression, formats, joining, locations
from mdh_assets.sources.files.content import FileContent, ParsedFile
from mdh_assets.sources.files.layout import Layout, check_options
from mdh_assets.sources.files.locations import FileInfo
from mdh_assets.tables import row_numbers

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
        check_options(self.layout, decimal, types)
        words = (
            {str(name): _texts(some) for name, some in nulls.items()} if isinstance(nulls, Mapping) else _texts(nulls)
        )
        self.parse_options = ParseOptions(True, date_format, decimal, words, dict(types or {}))

    def describe(self) -> str:
        return self.path

    def read(self, request: ReadRequest) -> Extract:
        pattern = fill(self.path, request.partition)
        files, mark = locations.find(pattern), self.parse_options.mark
        if not files:
            raise locations.missing(pattern)
        parsed_files, origins, parsed = [], [], None
        with ThreadPoolExecutor(1) as thread:
            for file in files:
                # The file is loaded once, so that the rows and the SHA-256 come from the same bytes.
                data = file.load()
                sha256 = thread.submit(hashlib.sha256, data)
                parsed = self._parse(file, data, request, previous=parsed)
                parsed_files.append(parsed)
                numbers, digest = row_numbers.encode(parsed.numbers), sha256.result().hexdigest()
                origins.append(Origin("file", file.place, parsed.table.num_rows, digest, numbers, parsed.skipped))
        return Extract(joining.join(parsed_files, pattern, mark), origins, _token(files))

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

    def _parse(self, file: FileInfo, data: pa.Buffer, request: ReadRequest, previous: ParsedFile | None) -> ParsedFile:
        data, mark = compression.decompress(data, file.place), self.parse_options.mark
        return formats.read(
            FileContent(data, file.place, file.suffix, self.layout, mark, request.expected_columns, previous)
        )


def _texts(words: _Words) -> tuple[str, ...]:
    return tuple(map(str, [words] if isinstance(words, str | int | float) else words or ()))


def _token(files: Sequence[FileInfo]) -> str:
    return hashlib.sha256(repr(files).encode()).hexdigest()
