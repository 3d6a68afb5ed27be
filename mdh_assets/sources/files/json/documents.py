"""Reading a JSON or JSON Lines file with Python. This module defines what such a file means."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import partial
from itertools import chain, islice

import numpy as np
import pyarrow as pa

from mdh_assets.core.errors import SourceError
from mdh_assets.sources.files.content import ParsedFile
from mdh_assets.sources.json_records import Record, documents_in, in_batches, joined, records_at


def read(data: pa.Buffer, path: str | None, by_line: bool, place: str, decimal_mark: str) -> ParsedFile:
    """Return a file's records, numbered by line in JSON Lines and by position in a list.

    `path` is the dotted path of the records in each document. With `by_line`, the file is taken for JSON Lines even if
    it is empty or holds a single object.
    """
    lines = list[int]()
    reread = partial(records_in, data, path, by_line, place)
    table = joined(in_batches(reread(lines), place, decimal_mark), reread, place, decimal_mark)
    text = str(data, "utf-8") if lines else ""
    has_gaps = lines and text.count("\n", 0, -1) >= len(lines)
    empty = len(re.findall(r"^[ \t\r]*\n", text, re.MULTILINE)) if has_gaps else 0
    numbers = np.array(lines, np.int64) if lines else np.arange(1, table.num_rows + 1)
    return ParsedFile(table, numbers, {"empty": empty} if empty else {}, records=reread)


def records_in(
    data: pa.Buffer, path: str | None, by_line: bool, place: str, lines: list[int] | None = None
) -> Iterator[Record]:
    """Yield the file's records, and append the line of each to `lines` unless the file is one list."""
    documents = documents_in(str(data, "utf-8"), place)
    first = list(islice(documents, 2))
    if not first and not by_line:
        raise SourceError(f"{place} is empty. Check how it was exported.")
    if len(first) == 1 and not (by_line and path is None and isinstance(first[0][1], dict)):
        yield from records_at(first[0][1], path, place)
        return
    for line, document in chain(first, documents):
        if path is None and not isinstance(document, dict):
            raise SourceError(f"Line {line} of {place} is not an object, so it has no column names.")
        records = records_at(document, path, f"line {line} of {place}") if path else [document]
        if lines is not None:
            lines += [line] * len(records)
        yield from records
