"""The file formats that `File` reads: how each is recognised, and which function reads it.

To add a format, write a module beside this one with a function `read(file: FileContent) -> ParsedFile`, and list it in
`FORMATS`. `parquet.py` is the shortest example.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass

from mdh_assets.sources.files import csv, json, parquet
from mdh_assets.sources.files.content import FileContent, ParsedFile


@dataclass(frozen=True)
class Format:
    """A file is in this format if its name ends in one of `suffixes`, or if `matches` is true of its content."""

    suffixes: tuple[str, ...]
    matches: Callable[[FileContent], bool]
    read: Callable[[FileContent], ParsedFile]


def _is_parquet(file: FileContent) -> bool:
    return bool(file.data[:4] == b"PAR1" == file.data[max(file.data.size - 4, 0) :])


def _is_zip(file: FileContent) -> bool:
    return bool(file.data[:4] == b"PK\x03\x04")


def _is_json(file: FileContent) -> bool:
    return re.match(rb'\s*(\[\s*)?\{\s*"', file.text[:64].to_pybytes()) is not None


def _read_excel(file: FileContent) -> ParsedFile:
    # openpyxl is slow to import, so only a workbook pays for it.
    from mdh_assets.sources.files import excel

    return excel.read(file)


# The first format that fits is used. Binary formats come first, because `file.text` refuses a file that is not text.
FORMATS = (
    Format((".parquet", ".pq"), _is_parquet, parquet.read),
    Format((".xlsx", ".xlsm", ".xls", ".zip"), _is_zip, _read_excel),
    Format((".json", ".jsonl", ".ndjson"), _is_json, json.read),
    Format((".csv", ".tsv"), lambda _: True, csv.read),
)


def read(file: FileContent) -> ParsedFile:
    """Return the file's rows, as the first format that fits it reads them."""
    return next(known for known in FORMATS if file.suffix in known.suffixes or known.matches(file)).read(file)
