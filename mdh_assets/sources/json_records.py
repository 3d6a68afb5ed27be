"""Parsing JSON and turning its records into tables, for both `File` and `Http`.

A column keeps its JSON type if all its values have the same one, and becomes text otherwise.
"""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import chain, islice
from typing import Any

import numpy as np
import pyarrow as pa

from mdh_assets.core.errors import SourceError, suggest
from mdh_assets.sources.limits import DEEPEST_NESTING, MOST_CELLS, MOST_CELLS_PER_VALUE, MOST_COLUMNS
from mdh_assets.tables import concatenation, formatting, frames, widening

Record = dict[str, Any]
BATCH = 50_000
_SPACE = re.compile(r"[ \t\r\n]*")


class _RepeatedKey(ValueError):
    pass


def _parse_object(pairs: list[tuple[str, Any]]) -> Record:
    record = dict(pairs)
    if len(record) < len(pairs):
        raise _RepeatedKey
    return record


def _parse_number(text: str) -> float | str:
    """Return a number as a float, or as text if it has more digits than a float holds."""
    value = float(text)
    return value if (len(text) < 16 and abs(value) < 1e308) or formatting.is_exactly(text, value) else text


_DECODER = json.JSONDecoder(object_pairs_hook=_parse_object, parse_float=_parse_number)


def documents_in(text: str, place: str) -> Iterator[tuple[int, Any]]:
    """Yield the starting line and the value of each JSON document in the text."""
    line, start, end = 1, 0, 0
    while (following := _SPACE.match(text, end).end()) < len(text):  # type: ignore[union-attr]
        line, start = line + text.count("\n", start, following), following
        try:
            document, end = _DECODER.raw_decode(text, start)
        except json.JSONDecodeError as error:
            raise SourceError(
                f"{place} is not valid JSON at line {error.lineno}, column {error.colno}: {error.msg.lower()}. "
                "Check that it is whole, and is JSON."
            ) from None
        except _RepeatedKey:
            raise SourceError(f"An object from line {line} of {place} has the same key twice. Remove one.") from None
        except ValueError:
            raise SourceError(f"A number from line {line} of {place} has thousands of digits. Quote it.") from None
        except RecursionError:
            raise _too_deep(place) from None
        yield line, document


def _too_deep(place: str) -> SourceError:
    return SourceError(f"{place} nests deeper than the limit of {DEEPEST_NESTING} levels. Flatten it first.")


def parse(data: bytes, place: str) -> Any:
    """Return the one JSON document that UTF-8 bytes hold."""
    try:
        documents = [document for _, document in documents_in(data.decode("utf-8-sig"), place)]
    except UnicodeDecodeError:
        raise SourceError(f"{place} is not UTF-8 text, as JSON must be.") from None
    if len(documents) != 1:
        raise SourceError(f"{place} holds {len(documents)} JSON documents, where one was expected.")
    return documents[0]


def records_at(document: Any, path: str | None, place: str) -> list[Record]:
    """Return the list of records at a dotted path. With no path, the document itself must be that list."""
    for name in path.split(".") if path else ():
        if not isinstance(document, dict) or name not in document:
            hint = suggest(name, document) if isinstance(document, dict) else ""
            raise SourceError(f"{place} has nothing at records={path!r}. Check the path.", hint.strip())
        document = document[name]
    if not isinstance(document, list):
        inner = next(_lists_in(document, path), None)
        # The keys of an object may be data, such as ids.
        raise SourceError(
            f"{place} is not a list of records{f' at {path!r}' if path else ''}. Give their path with records=.",
            f"Set records={inner!r} if those are its records." if inner else "",
        )
    if set(map(type, document)) - {dict}:
        number = next(number for number, item in enumerate(document, 1) if not isinstance(item, dict))
        raise SourceError(f"Item {number} of the records in {place} is not an object, so it has no column names.")
    return document


def _lists_in(document: Any, path: str | None, depth: int = 3) -> Iterator[str]:
    """Yield the paths of lists that could be the records, to suggest in an error."""
    for name, value in document.items() if isinstance(document, dict) and depth else ():
        inner = f"{path}.{name}" if path else name
        if isinstance(value, list) and all(isinstance(item, dict) for item in value[:1]):
            yield inner
        yield from _lists_in(value, inner, depth - 1)


def in_batches(records: Iterator[Record], place: str, decimal_mark: str) -> list[pa.Table]:
    """Return a table for each batch of records, so that only one batch is held as Python objects at a time."""
    batches = iter(lambda: list(islice(records, BATCH)), [])
    return [to_table(batch, place, decimal_mark) for batch in batches] or [pa.table({})]


def joined(tables: list[pa.Table], reread: Callable[[], Iterable[Record]], place: str, decimal_mark: str) -> pa.Table:
    """Return the tables of several batches or files as one table.

    If they disagree on a column's type, the column is typed as a whole, from the records that `reread` returns.
    """
    schema, conflicts = concatenation.merge_schemas([table.schema for table in tables])
    _check_key_count(len(schema), place)
    if not conflicts:
        return concatenation.concatenate(tables)
    batches = [dict(zip(table.column_names, table.columns, strict=True)) for table in tables]
    cells: dict[str, list[Any]] = {name: [] for name in conflicts if not _widen_in_place(batches, name)}
    for record in reread() if cells else ():
        for name, values in cells.items():
            values.append(record.get(name))
    for name, values in cells.items():
        whole, start = _column(values, 1, place, decimal_mark), 0
        for batch, table in zip(batches, tables, strict=True):
            batch[name] = whole.slice(start, len(table))
            start += len(table)
    return concatenation.concatenate([pa.table(batch) for batch in batches])


def _widen_in_place(batches: list[dict[str, pa.ChunkedArray]], name: str) -> bool:
    """Give a column one type in all batches if that loses nothing, and return whether it did."""
    having = [batch for batch in batches if name in batch]
    widened = widening.widen([batch[name] for batch in having])
    for batch, column in zip(having, widened or (), strict=False):
        batch[name] = column
    return widened is not None


def to_table(records: list[Record], place: str, decimal_mark: str) -> pa.Table:
    """Return a table with a column for every key that any record has.

    `decimal_mark` is used for the numbers in a column that becomes text.
    """
    names = dict.fromkeys(chain.from_iterable(records))
    _check_key_count(len(names), place)
    if len(names) * len(records) > max(MOST_CELLS, MOST_CELLS_PER_VALUE * sum(map(len, records))):
        raise SourceError(
            f"The records of {place} share so few keys that their table passes the limit of {MOST_CELLS_PER_VALUE} "
            "cells for each value. If the keys are data, such as ids, move them into a field, as in "
            '{"id": ..., "value": ...}.'
        )
    if records and not names:
        raise SourceError(f"The records of {place} are all empty objects.")
    try:
        columns = {name: _column([record.get(name) for record in records], 1, place, decimal_mark) for name in names}
        return frames.to_table(pa.table(columns))
    except UnicodeEncodeError:
        raise SourceError(f"{place} escapes half of a surrogate pair, which is not text. Export it again.") from None


def _check_key_count(count: int, place: str) -> None:
    if count > MOST_COLUMNS:
        raise SourceError(f"The records of {place} have more than the limit of {MOST_COLUMNS:,} different keys.")


def _column(values: list[Any], depth: int, place: str, decimal_mark: str = ".") -> pa.Array:
    """Return the values as an array of their common type, or as text if they have none."""
    if depth > DEEPEST_NESTING:
        raise _too_deep(place)
    kinds = set(map(type, values)) - {type(None)}
    if kinds == {str}:
        return pa.array(values, pa.large_string())
    if kinds == {bool} or kinds <= {int, float}:
        try:
            return pa.array(values)
        except (pa.ArrowInvalid, OverflowError):
            pass  # An integer is too large for 64 bits, or for a column of floats. The column becomes text.
    absent = pa.array([value is None for value in values])
    if kinds == {list}:
        lists = [value or () for value in values]
        offsets = np.cumsum([0, *map(len, lists)])
        items = _column(list(chain.from_iterable(lists)), depth + 1, place)
        return pa.LargeListArray.from_arrays(offsets, items, mask=absent)
    if kinds == {dict}:
        objects = [value or {} for value in values]
        names = list(dict.fromkeys(chain.from_iterable(objects)))
        if 0 < len(names) <= widening.MOST_MEMBERS:
            fields = [_column([value.get(name) for value in objects], depth + 1, place) for name in names]
            return pa.StructArray.from_arrays(fields, names, mask=absent)
    return replace(formatting.JSON_SOURCE, decimal_mark=decimal_mark).values(values)
