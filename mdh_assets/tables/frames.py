"""Exact conversion between users' DataFrames and the Arrow tables that the rest of the product works on."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from mdh_assets.core.errors import UsageError
from mdh_assets.tables import categories
from mdh_assets.tables.arrow import annotate, build, index_names, is_list, needs_mask, notes, type_name
from mdh_assets.tables.formatting import TEXT

_MASKED_DTYPES = {
    pa.bool_(): pd.BooleanDtype(),
    pa.float32(): pd.Float32Dtype(),
    pa.float64(): pd.Float64Dtype(),
    **{pa.type_for_alias(f"int{bits}"): pd.api.types.pandas_dtype(f"Int{bits}") for bits in (8, 16, 32, 64)},
    **{pa.type_for_alias(f"uint{bits}"): pd.api.types.pandas_dtype(f"UInt{bits}") for bits in (8, 16, 32, 64)},
}
_MISSING_MARKERS = {"nan": np.nan, "<NA>": pd.NA, "NaT": pd.NaT}
# Arrow converts columns of objects exactly if pandas infers one of these kinds, so they need no check.
_UNIFORM_KINDS = {"string", "bytes", "boolean", "integer", "floating", "empty"}


def to_table(data: pd.DataFrame | pa.Table) -> pa.Table:
    """Convert a user's DataFrame or Arrow table to a table with notes, from which `to_frame` can rebuild it.

    Raises:
        UsageError: A column or the index would not read back as it is. The message says which.
    """
    convert: Callable[[str, Any], tuple[pa.Field, Any]]
    if isinstance(data, pa.Table):
        named, convert, table_notes = list(zip(data.column_names, data.columns, strict=True)), _from_arrow, {}
    elif isinstance(data, pd.DataFrame):
        index = _index_columns(data)
        named, convert = [*index, *data.items()], _from_series
        table_notes = {"index": [name for name, _ in index] or None, "columns_name": data.columns.name}
    else:
        raise UsageError(f"Expected a pandas DataFrame or a pyarrow Table, not {type(data).__name__}.")
    if len(data) and not named:
        raise UsageError("The frame has rows but no columns. Keep at least one column.")
    columns: dict[str, tuple[pa.Field, Any]] = {}
    for name, values in named:
        # A name may have been a cell, so it goes in the private half of an error.
        if not isinstance(name, str):
            raise UsageError("A column's name is not text. Use df.rename(columns=str).", f"The name is {name!r}.")
        if name in columns:
            raise UsageError("Two columns or index levels share a name. Rename or drop one.", f"The name is {name!r}.")
        try:
            columns[name] = convert(name, values)
            type_name(columns[name][0].type)
        except (pa.ArrowException, TypeError, ValueError, OverflowError) as error:
            raise UsageError(
                "A column cannot be stored exactly. Give its values one plain type, such as text.",
                f"Column {name!r}: {error}",
            ) from None
    return build(list(columns.values()), annotate(pa.schema([]), **table_notes))


def _index_columns(frame: pd.DataFrame) -> list[tuple[str, pd.Series]]:
    """Return the named levels of the index. An unnamed level of integers only numbers the rows, and is not stored."""
    levels = []
    for position, name in enumerate(frame.index.names):
        level = frame.index.get_level_values(position)
        if name is not None:
            levels.append((name, pd.Series(level, dtype=level.dtype)))
        elif len(level) and not pd.api.types.is_integer_dtype(level):
            raise UsageError(
                "The index holds values but has no name. Name it with df.rename_axis('name'), "
                "or drop it with df.reset_index(drop=True)."
            )
    return levels


def _from_arrow(name: str, values: pa.ChunkedArray) -> tuple[pa.Field, Any]:
    if pa.types.is_dictionary(values.type):
        known = values.unify_dictionaries().combine_chunks().dictionary.drop_null()
        field, plain = _from_arrow(name, values.cast(values.type.value_type))
        return categories.with_categories(field, known, values.type.ordered), plain
    plainer = {pa.string_view(): TEXT, pa.binary_view(): pa.large_binary(), pa.date64(): pa.date32()}
    values = values.cast(plainer[values.type]) if values.type in plainer else values
    return pa.field(name, values.type), values


def _from_series(name: str, series: pd.Series) -> tuple[pa.Field, Any]:
    dtype = series.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        field, known = _from_series(name, pd.Series(dtype.categories, dtype=dtype.categories.dtype))
        codes = series.cat.codes.to_numpy()
        known = pa.chunked_array(known).combine_chunks()
        return categories.with_categories(field, known, dtype.ordered), known.take(pa.array(codes, mask=codes < 0))
    values = pa.array(series, from_pandas=True)
    field, values = _from_arrow(name, values if isinstance(values, pa.ChunkedArray) else pa.chunked_array([values]))
    if isinstance(dtype, pd.ArrowDtype) and categories.of_field(field) is None:
        return annotate(field, dtype="arrow"), values
    if isinstance(dtype, pd.StringDtype):
        kind = "string" if dtype.na_value is pd.NA else None
        return annotate(field.with_type(TEXT), dtype=kind), values.cast(TEXT)
    if pd.api.types.is_object_dtype(dtype):
        return _annotate_objects(field, series, values), values
    return annotate(field, dtype="masked" if dtype == _MASKED_DTYPES.get(field.type, "") else None), values


def _annotate_objects(field: pa.Field, series: pd.Series, values: pa.ChunkedArray) -> pa.Field:
    """Return the field with the notes for a column of objects, or raise if its values would read back changed."""
    cells = series.to_numpy()
    absent = values.is_null().to_numpy()
    present = cells[~absent]
    kind = "object"
    if len(present) and isinstance(present[0], np.ndarray):
        kind = "arrays"
    elif pd.api.types.infer_dtype(present) not in _UNIFORM_KINDS:
        read_back = values.drop_null().to_pylist()
        if read_back != present.tolist() or len({getattr(cell, "tzinfo", None) for cell in present}) > 1:
            raise ValueError("Its values would read back changed, as tuples, sets and dicts with differing keys do.")
    missing = str(cells[absent.argmax()]) if absent.any() else None
    return annotate(field, dtype=kind, missing=missing if missing in _MISSING_MARKERS else None)


def to_frame(table: pa.Table) -> pd.DataFrame:
    """Rebuild the DataFrame that `to_table` was given. The caller may change it without changing the table."""
    converted = {
        field.name: pd.Series(values, dtype=values.dtype, copy=False)
        for field, column in zip(table.schema, table.columns, strict=True)
        if (values := _to_array(field, column)) is not None
    }
    frame = table.select([name for name in table.column_names if name not in converted]).to_pandas(ignore_metadata=True)
    if converted:
        frame = pd.concat([frame, pd.DataFrame(converted, copy=False)], axis=1)[table.column_names]
    if index := index_names(table.schema):
        frame = frame.set_index(index)
    frame.columns.name = notes(table.schema).get("columns_name")
    return frame


def _to_array(field: pa.Field, column: pa.ChunkedArray) -> Any:
    """Return the pandas array for a column, or None if Arrow's own conversion gives the right one."""
    noted = notes(field)
    kind = noted.get("dtype")
    if (known := categories.of_field(field)) is not None:
        codes, known = categories.encode(column, known)
        return pd.Categorical.from_codes(
            codes.fill_null(-1).to_numpy().copy(), pd.Index(known.to_pandas()), noted.get("ordered", False)
        )
    if kind == "arrow":
        return pd.arrays.ArrowExtensionArray(column)
    if kind == "string":
        return pd.StringDtype().__from_arrow__(column)
    if kind == "masked" or (column.null_count and needs_mask(field)):
        return _MASKED_DTYPES[field.type].__from_arrow__(column)
    # Lists of floats stay NumPy arrays, as Arrow gives them. Other nested values become Python lists and dicts.
    is_embedding = is_list(field.type) and pa.types.is_floating(field.type.value_type)
    if kind == "object" or (kind is None and pa.types.is_nested(field.type) and not is_embedding):
        cells = np.fromiter(column.to_pylist(), dtype=object, count=len(column))
        if "missing" in noted:
            cells[column.is_null().to_numpy()] = _MISSING_MARKERS[noted["missing"]]
        return cells
    return None


def to_arrow(table: pa.Table) -> pa.Table:
    """Return the table as users get it, with categorical columns as dictionary arrays and without notes."""
    columns = {}
    for field, column in zip(table.schema, table.columns, strict=True):
        if (known := categories.of_field(field)) is not None:
            codes, known = categories.encode(column, known)
            ordered = categories.is_ordered(field)
            column = pa.DictionaryArray.from_arrays(codes.combine_chunks(), known, ordered=ordered)
        columns[field.name] = column
    return pa.table(columns)
