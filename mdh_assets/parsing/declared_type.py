"""The type that a contract or `types=` declares for a column, translated from Pandera's terms into Arrow's."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache
from types import NoneType, UnionType
from typing import Any, Union, get_args, get_origin

import pandas as pd
import pyarrow as pa
from pandera.engines import pandas_engine

from mdh_assets.core.errors import UsageError
from mdh_assets.tables import arrow, categories, frames
from mdh_assets.tables.formatting import TEXT

# These two stand for a bare `list` and a bare `dict`, which admit any contents.
_ANY_LIST = pa.list_(pa.null())
_ANY_DICT = pa.struct([("any", pa.null())])
# Pandera gives a bare `Decimal` this precision and scale, which would refuse every fraction.
_UNSTATED_DECIMAL = (28, 0)
DEFAULT_DECIMAL = pa.decimal128(38, 18)
"""The type of a column that is declared as `Decimal` without a precision and a scale."""


@dataclass(frozen=True)
class DeclaredType:
    """The type that a column is declared to have.

    Attributes:
        type: The Arrow type, or None if any type will do.
        dtype: The kind of pandas dtype that readers get, as the column's `dtype` note holds it.
        categories: The declared categories, if there are any.
        ordered: Whether the categories are ordered.
        generic: A type hint such as `list[str]`, if the declaration also says what a nested value holds.
    """

    type: pa.DataType | None
    dtype: str | None = None
    categories: pa.Array | None = None
    ordered: bool = False
    generic: Any = None

    @classmethod
    def of(cls, declared: Any, nullable: bool = False) -> DeclaredType:
        """Return the declared type for anything that Pandera takes as a dtype."""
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
            return cls(DEFAULT_DECIMAL if stated == _UNSTATED_DECIMAL else pa.decimal128(*stated), "object")
        if dtype is list or dtype is dict:
            hint = getattr(engine, "generic_type", None)
            generic = hint if get_origin(hint) in (list, dict) else None
            return cls(_ANY_LIST if dtype is list else _ANY_DICT, generic=generic)
        if isinstance(dtype, pd.CategoricalDtype) and dtype.categories is None:
            return cls(None, "category", ordered=bool(dtype.ordered))
        if isinstance(dtype, type) or pd.api.types.is_object_dtype(dtype):
            return cls(None)
        # Categorical dtypes are equal whatever the order of their categories, so they cannot key a cache.
        field = (_field_for_dtype.__wrapped__ if isinstance(dtype, pd.CategoricalDtype) else _field_for_dtype)(dtype)
        kind = arrow.notes(field).get("dtype")
        if kind is None and nullable and (pa.types.is_integer(field.type) or pa.types.is_boolean(field.type)):
            kind = "masked"
        return cls(field.type, kind, categories.of_field(field), categories.is_ordered(field))

    @property
    def name(self) -> str:
        """The name that messages use, as in "not a valid decimal"."""
        if self.generic is not None:
            return str(self.generic)
        if self.type is not None and pa.types.is_timestamp(self.type):
            return f"timestamp in {self.type.tz}" if self.type.tz else "timestamp"
        open_types = {None: "any", _ANY_LIST: "list", _ANY_DICT: "dict", DEFAULT_DECIMAL: "decimal"}
        return open_types.get(self.type) or arrow.type_name(self.type)

    def admits(self, type_: pa.DataType) -> bool:
        """Return whether a column of this Arrow type meets the declaration without being converted."""
        kinds, wanted = pa.types, self.type
        if wanted is None or (kinds.is_nested(wanted) and kinds.is_null(type_)):
            return True
        if self.generic is not None:
            return _fits_hint(self.generic, type_)
        if kinds.is_timestamp(wanted):
            return bool(kinds.is_timestamp(type_) and type_.tz == wanted.tz)
        in_same_family = {
            _ANY_LIST: arrow.is_list(type_),
            _ANY_DICT: kinds.is_struct(type_) or kinds.is_map(type_),
            DEFAULT_DECIMAL: kinds.is_decimal(type_),
            pa.duration("ns"): kinds.is_duration(type_),
        }
        return bool(in_same_family.get(wanted) or arrow.type_name(type_) == arrow.type_name(wanted))

    @property
    def is_nested(self) -> bool:
        return self.type is not None and bool(pa.types.is_nested(self.type))

    @property
    def refuses_null_items(self) -> bool:
        """Whether a null item in a list breaks the declaration: true of `list[str]`, but not `list[str | None]`."""
        items = get_args(self.generic) if self.type == _ANY_LIST else ()
        return bool(items) and items[0] not in (Any, object) and NoneType not in get_args(items[0])


@cache
def _field_for_dtype(dtype: Any) -> pa.Field:
    """Return the Arrow field in which a column of this pandas dtype is stored."""
    return frames.to_table(pd.DataFrame({"declared": pd.Series([], dtype=dtype)})).field(0)


def _fits_hint(hint: Any, type_: pa.DataType) -> bool:
    """Return whether the values of an Arrow type are what a Python type hint describes."""
    kinds, origin, arguments = pa.types, get_origin(hint), get_args(hint)
    if hint is Any or kinds.is_null(type_):
        return True
    if origin in (Union, UnionType):
        return any(_fits_hint(option, type_) for option in arguments if option is not NoneType)
    if origin is list and arguments:
        return arrow.is_list(type_) and _fits_hint(arguments[0], type_.value_type)
    if origin is dict and arguments:
        if kinds.is_map(type_):
            return _fits_hint(arguments[0], type_.key_type) and _fits_hint(arguments[1], type_.item_type)
        return (
            kinds.is_struct(type_)
            and _fits_hint(arguments[0], TEXT)
            and all(_fits_hint(arguments[1], f.type) for f in type_)
        )
    if hint in (int, float):
        return bool(kinds.is_integer(type_) or (hint is float and kinds.is_floating(type_)))
    return DeclaredType.of(hint).admits(type_)
