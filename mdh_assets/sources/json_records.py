"""JSON and JSON Lines as tables. A column keeps JSON's type where all its values have one, and else becomes text."""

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
from mdh_assets.sources.limits import DEEPEST_NESTING, MOST_CELLS, MOST_COLUMNS, MOST_EMPTY
from mdh_assets.tables import concatenation, formatting, frames, widening

Record = dict[str, Any]
BATCH = 50_000
_SPACE = re.compile(r"[ \t\r\n]*")


class _RepeatedKey(ValueError):
    pass


def _object(pairs: list[tuple[str, Any]]) -> Record:
    record = dict(pairs)
    if len(record) < len(pairs):
        raise _RepeatedKey
    return record


def _number(text: str) -> float | str:
    """A number with more digits than a float holds stays text."""
    value = float(text)
    return value if (len(text) < 16 and abs(value) < 1e308) or formatting.is_exactly(text, value) else text


_DECODER = json.JSONDecoder(object_pairs_hook=_object, parse_float=_number)


def documents_in(text: str, place: str) -> Iterator[tuple[int, Any]]:
    """Each value in the text, with the line on which it starts."""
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
    """One UTF-8 JSON document."""
    try:
        documents = [document for _, document in documents_in(data.decode("utf-8-sig"), place)]
    except UnicodeDecodeError:
        raise SourceError(f"{place} is not UTF-8 text, as JSON must be.") from None
    if len(documents) != 1:
        raise SourceError(f"{place} holds {len(documents)} JSON documents, where one was expected.")
    return documents[0]


def records_at(document: Any, path: str | None, place: str) -> list[Record]:
    """The list of records at a dotted path, or that the document itself is."""
    for name in path.split(".") if path else ():
        if not isinstance(document, dict) or name not in document:
            hint = suggest(name, document) if isinstance(document, dict) else ""
            raise SourceError(f"{place} has nothing at records={path!r}.{hint or ' Check the path.'}")
        document = document[name]
    if not isinstance(document, list):
        inner = next(_lists_in(document, path), None)
        remedy = f"Set records={inner!r} if those are its records." if inner else "Give their path with records=."
        raise SourceError(f"{place} is not a list of records{f' at {path!r}' if path else ''}. {remedy}")
    if set(map(type, document)) - {dict}:
        number = next(number for number, item in enumerate(document, 1) if not isinstance(item, dict))
        raise SourceError(f"Item {number} of the records in {place} is not an object, so it has no column names.")
    return document


def _lists_in(document: Any, path: str | None, depth: int = 3) -> Iterator[str]:
    for name, value in document.items() if isinstance(document, dict) and depth else ():
        inner = f"{path}.{name}" if path else name
        if isinstance(value, list) and all(isinstance(item, dict) for item in value[:1]):
            yield inner
        yield from _lists_in(value, inner, depth - 1)


def in_batches(records: Iterator[Record], place: str, mark: str) -> list[pa.Table]:
    """Only one batch is held as Python objects at a time."""
    batches = iter(lambda: list(islice(records, BATCH)), [])
    return [to_table(batch, place, mark) for batch in batches] or [pa.table({})]


def joined(tables: list[pa.Table], again: Callable[[], Iterable[Record]], place: str, mark: str) -> pa.Table:
    """A column whose batches or files disagree on its type is typed as a whole, from the records read `again`."""
    schema, conflicts = concatenation.merge_schemas([table.schema for table in tables])
    _check_keys(len(schema), place)
    if not conflicts:
        return concatenation.concatenate(tables)
    batches = [dict(zip(table.column_names, table.columns, strict=True)) for table in tables]
    cells: dict[str, list[Any]] = {name: [] for name in conflicts if not _widened(batches, name)}
    for record in again() if cells else ():
        for name, values in cells.items():
            values.append(record.get(name))
    for name, values in cells.items():
        whole, start = _column(values, 1, place, mark), 0
        for batch, table in zip(batches, tables, strict=True):
            batch[name] = whole.slice(start, len(table))
            start += len(table)
    return concatenation.concatenate([pa.table(batch) for batch in batches])


def _widened(batches: list[dict[str, pa.ChunkedArray]], name: str) -> bool:
    """Give a column one type in all batches if that loses nothing, and return whether it did."""
    having = [batch for batch in batches if name in batch]
    widened = widening.widen([batch[name] for batch in having])
    for batch, column in zip(having, widened or (), strict=False):
        batch[name] = column
    return widened is not None


def to_table(records: list[Record], place: str, mark: str) -> pa.Table:
    """A column for every key that any record has. `mark` is the decimal mark for numbers that stand among text."""
    names = dict.fromkeys(chain.from_iterable(records))
    _check_keys(len(names), place)
    if len(names) * len(records) > max(MOST_CELLS, MOST_EMPTY * sum(map(len, records))):
        raise SourceError(
            f"The records of {place} share so few keys that their table passes the limit of {MOST_EMPTY} cells for "
            'each value. Keys that are data belong in a field, as in {"id": ..., "value": ...}.'
        )
    if records and not names:
        raise SourceError(f"The records of {place} are all empty objects.")
    try:
        columns = {name: _column([record.get(name) for record in records], 1, place, mark) for name in names}
        return frames.to_table(pa.table(columns))
    except UnicodeEncodeError:
        raise SourceError(f"{place} escapes half of a surrogate pair, which is not text. Export it again.") from None


def _check_keys(count: int, place: str) -> None:
    if count > MOST_COLUMNS:
        raise SourceError(f"The records of {place} have more than the limit of {MOST_COLUMNS:,} different keys.")


def _column(values: list[Any], depth: int, place: str, mark: str = ".") -> pa.Array:
    if depth > DEEPEST_NESTING:
        raise _too_deep(place)
    kinds = set(map(type, values)) - {type(None)}
    if kinds == {str}:
        return pa.array(values, pa.large_string())
    if kinds == {bool} or kinds <= {int, float}:
        try:
            return pa.array(values)
        except (pa.ArrowInvalid, OverflowError):
            pass  # An integer that 64 bits, or the floats beside it, cannot hold.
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
    return replace(formatting.JSON_SOURCE, decimal_mark=mark).values(values)
