"""The `File` source, which finds files, has each one read, and notices when they change."""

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
from mdh_assets.sources.base import Extract, ReadRequest, Source
from mdh_assets.sources.files import compression, formats, joining, locations, writers
from mdh_assets.sources.files.content import FileContent, ParsedFile
from mdh_assets.sources.files.layout import Layout, check_options
from mdh_assets.sources.files.locations import FileInfo
from mdh_assets.sources.placeholders import fill_partition
from mdh_assets.tables import row_numbers

_NullWords = str | float | Sequence[str | float]


class File(Source):
    """A source that reads one file or a glob: CSV, TSV, JSON, JSON Lines, Parquet or xlsx, gzipped or not.

    Most files need no options. If a file can be read in two ways, it is refused, and the error names the option to set.

    Example:
        ```python
        source = mdh.File("exports/sales_*.csv", date_format="%d/%m/%Y", nulls=["NA"])
        ```

    Args:
        path: A path, an `s3://` URL or a glob. A relative path starts at the working directory. A glob's files are read
            in order of name and joined by column name. The path may hold `{partition}`, `{partition_start}` and
            `{partition_end}`, each with an optional format, as in `{partition_start:%Y%m%d}`.
        encoding: The encoding of a text file, such as "cp1252".
        separator: The character between cells. By default it is detected among comma, semicolon, tab and `|`.
        quoting: False if quotes are plain text. True allows a tab and a line break in one quoted cell of a TSV.
        header: The header's row number, counted from 1, or the column names of a file that has no header. By default
            the header is found below any title rows.
        footer: How many rows to leave out at the end, such as totals, notes or a second table. 0 takes every row as
            data. By default a file that seems to have such rows is refused.
        ragged: What to do with rows of the wrong width: "skip" leaves them out, and "pad" fills short ones with nulls.
            By default they are refused.
        sheet: The name of a workbook's sheet. By default it is the only sheet in use, or the only one with the
            contract's columns.
        records: The dotted path of the list of records in a JSON document, such as "data.items".
        date_format: How dates are written: one strptime format, a list of them, or a dict by column. "epoch_s",
            "epoch_ms", "epoch_us" and "epoch_ns" read times that are given as numbers.
        decimal: The decimal mark, "." or ",".
        nulls: The words or numbers that mean null, for every column or as a dict by column. By default only an empty
            cell is null.
        types: The type in which steps get a column, as in `{"price": str}`. Use it when a step repairs the column for
            the contract.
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
        nulls: _NullWords | Mapping[str, _NullWords] = (),
        types: Mapping[str, Any] | None = None,
    ) -> None:
        self.path = os.fspath(path)
        self.layout = Layout(separator, encoding, quoting, header, footer, ragged, sheet, records)
        check_options(self.layout, decimal, types)
        words = (
            {str(name): _as_strings(some) for name, some in nulls.items()}
            if isinstance(nulls, Mapping)
            else _as_strings(nulls)
        )
        self.parse_options = ParseOptions(True, date_format, decimal, words, dict(types or {}))

    def describe(self) -> str:
        return self.path

    def read(self, request: ReadRequest) -> Extract:
        pattern = fill_partition(self.path, request.partition)
        files, decimal_mark = locations.find_complete(pattern), self.parse_options.mark
        if not files:
            raise locations.not_found(pattern)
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
        return Extract(joining.join(parsed_files, pattern, decimal_mark), origins, _token(files))

    def check_exists(self) -> None:
        if not locations.find(fill_partition(self.path, None)):
            raise locations.not_found(self.path)

    def probe(self, request: ReadRequest) -> str | None:
        files = locations.find(fill_partition(self.path, request.partition))
        return _token(files) if files else None

    def is_arriving(self, request: ReadRequest, unchanged_for: float, settles_after: float) -> bool:
        if unchanged_for < settles_after:
            return True
        files = locations.find(fill_partition(self.path, request.partition))
        return writers.find([file.place for file in files]) is not None

    def await_arrival(self, request: ReadRequest, token: str, settles_after: float) -> None:
        since = -math.inf
        while (now := self.probe(request)) is not None:
            if now != token:
                token, since = now, time.monotonic()
            elif since == -math.inf or not self.is_arriving(request, time.monotonic() - since, settles_after):
                return
            time.sleep(settles_after / 4)

    def _parse(self, file: FileInfo, data: pa.Buffer, request: ReadRequest, previous: ParsedFile | None) -> ParsedFile:
        data, decimal_mark = compression.decompress(data, file.place), self.parse_options.mark
        return formats.read(
            FileContent(data, file.place, file.suffix, self.layout, decimal_mark, request.expected_columns, previous)
        )


def _as_strings(words: _NullWords) -> tuple[str, ...]:
    return tuple(map(str, [words] if isinstance(words, str | int | float) else words or ()))


def _token(files: Sequence[FileInfo]) -> str:
    """Return a token that changes when a file is added, removed or written."""
    return hashlib.sha256(repr(files).encode()).hexdigest()
