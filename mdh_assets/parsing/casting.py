"""Gives one column its declared type, or the type that its text shows, without changing a value."""

from __future__ import annotations

from collections.abc import Callable

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from mdh_assets.parsing import booleans, numbers, times
from mdh_assets.parsing.ambiguity import AmbiguousValue
from mdh_assets.parsing.declared_type import DEFAULT_DECIMAL, DeclaredType
from mdh_assets.parsing.options import ParseOptions
from mdh_assets.tables import arrow, categories
from mdh_assets.tables.formatting import TEXT
from mdh_assets.tables.masks import Mask, matches, only, quick_cast, to_mask, trimmed


def cast(
    field: pa.Field, column: pa.ChunkedArray, target: DeclaredType, parse_options: ParseOptions
) -> tuple[pa.Field, pa.ChunkedArray, Mask | None]:
    """The typed column, and which cells could not be typed. A column with no way to the type is left alone."""
    values, failed = column, None
    if not target.admits(column.type):
        values = _convert(field, column, target.type, parse_options)
        if values is None:
            return field, column, None
        if values.null_count > column.null_count:
            failed = to_mask(values.is_null()) & to_mask(_present(column))
    if pa.types.is_floating(values.type) and pc.any(nan := pc.is_nan(values)).as_py():
        values = only(values, ~to_mask(nan))
    if target.type is not None and target.dtype not in ("arrow", "category"):
        values = _in_usual_width(values, target.type)
    typed = pa.field(field.name, values.type)
    if target.dtype == "category":
        known = target.categories
        if known is None:
            earlier = categories.of_field(field)
            known = values.unique().drop_null().sort() if earlier is None else categories.encode(values, earlier)[1]
        return (
            categories.with_categories(typed, known, target.ordered or categories.is_ordered(field)),
            values,
            failed,
        )
    if target.type is None or target.is_nested:
        return field, values, failed
    return arrow.annotate(typed, dtype=target.dtype), values, failed


def _in_usual_width(values: pa.ChunkedArray, declared: pa.DataType) -> pa.ChunkedArray:
    """Where a declared type admits several widths, one of them if nothing is lost, so that partitions agree."""
    usual = declared
    if pa.types.is_timestamp(declared):
        usual = pa.timestamp("us", declared.tz)
    elif declared == pa.duration("ns"):
        usual = pa.duration("us")
    elif declared != DEFAULT_DECIMAL:
        return values
    return values if (resized := quick_cast(values, usual)) is None else resized


def _present(column: pa.ChunkedArray) -> pa.ChunkedArray:
    if arrow.is_text(column.type):
        return pc.not_equal(pc.utf8_trim_whitespace(column), "")
    return pc.invert(column.is_null(nan_is_null=True))


def _convert(
    field: pa.Field, column: pa.ChunkedArray, type_: pa.DataType, parse_options: ParseOptions
) -> pa.ChunkedArray | None:
    kinds, source = pa.types, column.type
    if kinds.is_nested(type_) or kinds.is_nested(source):
        return None
    if column.null_count == len(column):
        empty = pa.timestamp("us", type_.tz) if kinds.is_timestamp(type_) else type_
        return pa.chunked_array([pa.nulls(len(column), empty)])
    if arrow.is_text(type_):
        # A float has no one spelling, and may already have lost the digits of a code.
        return column.cast(type_) if kinds.is_integer(source) else None
    if arrow.is_number(type_) and arrow.is_number(source):
        return numbers.convert(column, type_)
    if kinds.is_timestamp(type_) or kinds.is_date(type_):
        return _to_time(column, type_, parse_options.formats_for(field.name))
    if kinds.is_boolean(type_) and (arrow.is_text(source) or arrow.is_number(source)):
        return booleans.from_text(column.cast(TEXT))
    if not arrow.is_text(source):
        return None
    if arrow.is_number(type_):
        return numbers.from_text(column.cast(TEXT), type_, _marks(field, parse_options))
    if kinds.is_duration(type_):
        # pandas would read a bare number as nanoseconds.
        spans = only(column, matches(column, r"\s*[-+]?P?T?\d.*[:A-Za-z].*")).to_pandas()
        return pa.chunked_array([pa.array(pd.to_timedelta(spans, errors="coerce"))])
    return None


def _marks(field: pa.Field, parse_options: ParseOptions) -> numbers.Marks:
    """Semicolons separate cells where commas mark decimals, so there 1.234 may be a whole number.

    No mark is usual where such a file clashes with another kind in one glob.
    """
    kind = arrow.notes(field).get("untyped")
    return numbers.Marks(
        parse_options.decimal, {"semicolon": ",", "clashing": None}.get(kind or "", "."), kind in ("text", "semicolon")
    )


def _to_time(column: pa.ChunkedArray, type_: pa.DataType, formats: tuple[str, ...]) -> pa.ChunkedArray | None:
    kinds, source = pa.types, column.type
    zone = getattr(type_, "tz", None)
    if kinds.is_timestamp(source) or kinds.is_date(source):
        if getattr(source, "tz", None) not in (None, "UTC") and zone is None:
            return None
        moments = times.in_zone(column if kinds.is_timestamp(source) else column.cast(pa.timestamp("us")), zone)
    elif arrow.is_text(source) or arrow.is_number(source):
        moments = times.from_text(column.cast(TEXT), zone, formats)
    else:
        return None
    if kinds.is_timestamp(type_):
        return moments
    days = moments.cast(pa.date32(), safe=False)
    return only(days, to_mask(pc.equal(days.cast(moments.type), moments)))


def infer(field: pa.Field, column: pa.ChunkedArray, parse_options: ParseOptions) -> pa.ChunkedArray:
    """Numbers, booleans or times where every cell is one and nothing is lost; else the text."""
    formats = parse_options.formats_for(field.name)
    if not isinstance(parse_options.date_format, dict):
        # A format meant for all dates must not make times of every whole number.
        formats = tuple(spelling for spelling in formats if spelling not in times.EPOCH_UNITS)

    readers: list[Callable[[pa.ChunkedArray], pa.ChunkedArray | None]] = [
        lambda text: numbers.infer(text, _marks(field, parse_options)),
        booleans.infer,
        lambda text: times.infer(text, formats),
    ]
    if formats and isinstance(parse_options.date_format, dict):
        readers.reverse()
    sample = trimmed(column.slice(0, 256))
    for read in readers:
        try:
            if sample.null_count < len(sample) and read(sample) is None:
                continue
        except AmbiguousValue:
            pass  # The rest of the column may settle it.
        text = trimmed(column)
        if text.null_count < len(text) and (values := read(text)) is not None:
            return values
    return column
