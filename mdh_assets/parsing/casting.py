"""Gives one column its declared type, or the type that its text shows, without changing a value."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from types import NoneType, UnionType
from typing import Any, Union, get_args, get_origin

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandera.engines import pandas_engine

from mdh_assets.core.errors import UsageError
from mdh_assets.parsing import numbers, times
from mdh_assets.parsing.ambiguity import AmbiguousValue
from mdh_assets.parsing.options import ParseOptions
from mdh_assets.tables import arrow, categories, frames
from mdh_assets.tables.masks import Mask, matches, only, quick_cast, to_mask, trimmed

_TEXT = pa.large_string()
_TRUTHS = {"true": True, "t": True, "yes": True, "y": True, "1": True, "1.0": True}
_TRUTHS |= {"false": False, "f": False, "no": False, "n": False, "0": False, "0.0": False}
_ANY_LIST, _ANY_DICT = pa.list_(pa.null()), pa.struct([("any", pa.null())])
# pandera's precision and scale for a bare `Decimal`, and the type that text then gets.
_UNSTATED_DECIMAL, _ROOMY_DECIMAL = (28, 0), pa.decimal128(38, 18)


@dataclass(frozen=True)
class DeclaredType:
    """A declared type. `type` is None where any will do; `dtype` is the kind of pandas dtype to give.

    `generic` is a declaration such as `list[str]`, which also says what a nested value holds.
    """

    type: pa.DataType | None
    dtype: str | None = None
    categories: pa.Array | None = None
    ordered: bool = False
    generic: Any = None

    @classmethod
    def of(cls, declared: Any, nullable: bool = False) -> DeclaredType:
        """From anything that Pandera takes as a dtype."""
        if declared is None:
            return cls(None)
        try:
            engine = pandas_engine.Engine.dtype(declared)
        except TypeError:
            raise UsageError(f"{declared!r} is not a type. Use one that Pandera takes, such as str or int.") from None
        dtype = engine.type
        if isinstance(engine, pandas_engine.Date):
            return cls(pa.date32(), "object")
        if isinstance(engine, pandas_engine.Decimal):
            stated = (engine.precision, engine.scale)
            return cls(_ROOMY_DECIMAL if stated == _UNSTATED_DECIMAL else pa.decimal128(*stated), "object")
        if dtype is list or dtype is dict:
            hint = getattr(engine, "generic_type", None)
            generic = hint if get_origin(hint) in (list, dict) else None
            return cls(_ANY_LIST if dtype is list else _ANY_DICT, generic=generic)
        if isinstance(dtype, pd.CategoricalDtype) and dtype.categories is None:
            return cls(None, "category", ordered=bool(dtype.ordered))
        if isinstance(dtype, type) or pd.api.types.is_object_dtype(dtype):
            return cls(None)
        # Categorical dtypes are equal whatever the order of their categories, so they cannot key a cache.
        field = (_stored_as.__wrapped__ if isinstance(dtype, pd.CategoricalDtype) else _stored_as)(dtype)
        kind = arrow.notes(field).get("dtype")
        if kind is None and nullable and (pa.types.is_integer(field.type) or pa.types.is_boolean(field.type)):
            kind = "masked"
        return cls(field.type, kind, categories.of_field(field), categories.is_ordered(field))

    @property
    def name(self) -> str:
        if self.generic is not None:
            return str(self.generic)
        if self.type is not None and pa.types.is_timestamp(self.type):
            return f"timestamp in {self.type.tz}" if self.type.tz else "timestamp"
        loose = {None: "any", _ANY_LIST: "list", _ANY_DICT: "dict", _ROOMY_DECIMAL: "decimal"}
        return loose.get(self.type) or arrow.type_name(self.type)

    def admits(self, type_: pa.DataType) -> bool:
        kinds, wanted = pa.types, self.type
        if wanted is None or (kinds.is_nested(wanted) and kinds.is_null(type_)):
            return True
        if self.generic is not None:
            return _holds(self.generic, type_)
        if kinds.is_timestamp(wanted):
            return bool(kinds.is_timestamp(type_) and type_.tz == wanted.tz)
        alike = {
            _ANY_LIST: arrow.is_list(type_),
            _ANY_DICT: kinds.is_struct(type_) or kinds.is_map(type_),
            _ROOMY_DECIMAL: kinds.is_decimal(type_),
            pa.duration("ns"): kinds.is_duration(type_),
        }
        return bool(alike.get(wanted) or arrow.type_name(type_) == arrow.type_name(wanted))

    @property
    def is_nested(self) -> bool:
        return self.type is not None and bool(pa.types.is_nested(self.type))

    @property
    def refuses_null_items(self) -> bool:
        items = get_args(self.generic) if self.type == _ANY_LIST else ()
        return bool(items) and items[0] not in (Any, object) and NoneType not in get_args(items[0])


@cache
def _stored_as(dtype: Any) -> pa.Field:
    return frames.to_table(pd.DataFrame({"declared": pd.Series([], dtype=dtype)})).field(0)


def _holds(hint: Any, type_: pa.DataType) -> bool:
    """Whether the values of an Arrow type are what a Python type hint describes."""
    kinds, origin, inner = pa.types, get_origin(hint), get_args(hint)
    if hint is Any or kinds.is_null(type_):
        return True
    if origin in (Union, UnionType):
        return any(_holds(option, type_) for option in inner if option is not NoneType)
    if origin is list and inner:
        return arrow.is_list(type_) and _holds(inner[0], type_.value_type)
    if origin is dict and inner:
        if kinds.is_map(type_):
            return _holds(inner[0], type_.key_type) and _holds(inner[1], type_.item_type)
        return kinds.is_struct(type_) and _holds(inner[0], _TEXT) and all(_holds(inner[1], f.type) for f in type_)
    if hint in (int, float):
        return bool(kinds.is_integer(type_) or (hint is float and kinds.is_floating(type_)))
    return DeclaredType.of(hint).admits(type_)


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
    elif declared != _ROOMY_DECIMAL:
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
        return _to_truth(column.cast(_TEXT))
    if not arrow.is_text(source):
        return None
    if arrow.is_number(type_):
        return numbers.from_text(column.cast(_TEXT), type_, _marks(field, parse_options))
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


def _to_truth(text: pa.ChunkedArray) -> pa.ChunkedArray:
    words = pc.utf8_lower(pc.utf8_trim_whitespace(text))
    return pa.chunked_array([list(_TRUTHS.values())]).take(pc.index_in(words, pa.array(_TRUTHS, _TEXT)))


def _to_time(column: pa.ChunkedArray, type_: pa.DataType, formats: tuple[str, ...]) -> pa.ChunkedArray | None:
    kinds, source = pa.types, column.type
    zone = getattr(type_, "tz", None)
    if kinds.is_timestamp(source) or kinds.is_date(source):
        if getattr(source, "tz", None) not in (None, "UTC") and zone is None:
            return None
        moments = times.in_zone(column if kinds.is_timestamp(source) else column.cast(pa.timestamp("us")), zone)
    elif arrow.is_text(source) or arrow.is_number(source):
        moments = times.from_text(column.cast(_TEXT), zone, formats)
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

    def truths(text: pa.ChunkedArray) -> pa.ChunkedArray | None:
        return _to_truth(text) if matches(text, "(?i)true|false").sum() + text.null_count == len(text) else None

    readers: list[Callable[[pa.ChunkedArray], pa.ChunkedArray | None]] = [
        lambda text: numbers.infer(text, _marks(field, parse_options)),
        truths,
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
