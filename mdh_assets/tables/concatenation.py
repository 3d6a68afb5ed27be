"""Concatenation of tables whose schemas differ, as those of several files or partitions may."""

from __future__ import annotations

from collections.abc import Sequence

import pyarrow as pa

from mdh_assets.tables import categories
from mdh_assets.tables.arrow import annotate, build, cast, is_text, needs_mask, notes
from mdh_assets.tables.formatting import TEXT, column_as_text
from mdh_assets.tables.widening import common_type


def concatenate(tables: Sequence[pa.Table]) -> pa.Table:
    """Return the rows of all the tables, with columns matched by name. A column whose types disagree becomes text."""
    if len(tables) == 1:
        return tables[0]
    schema, _ = merge_schemas([table.schema for table in tables])

    tables = [in_schema(table, schema) for table in tables]
    return build(list(zip(schema, pa.concat_tables(tables).columns, strict=True)), schema)


def in_schema(table: pa.Table, schema: pa.Schema) -> pa.Table:
    """Return the table cast to a schema from `merge_schemas`. A column that the table lacks is filled with nulls."""

    def column(field: pa.Field) -> pa.ChunkedArray:
        if table.schema.get_field_index(field.name) < 0:
            return pa.chunked_array([pa.nulls(table.num_rows, field.type)])
        return cast(column_as_text(table[field.name]) if is_text(field.type) else table[field.name], field.type)

    return pa.Table.from_arrays(list(map(column, schema)), schema=schema)


def merge_schemas(schemas: Sequence[pa.Schema]) -> tuple[pa.Schema, list[str]]:
    """Return a schema that fits all the tables, and the names of the columns that became text as their types clash."""
    if len(schemas) == 1:
        return schemas[0], []
    by_name: dict[str, list[pa.Field]] = {}
    for schema in schemas:
        for field in schema:
            by_name.setdefault(field.name, []).append(field)
    fields, conflicts = [], []
    for name, same_name in by_name.items():
        typed = [field for field in same_name if field.type != pa.null()] or same_name
        common = common_type([field.type for field in typed])
        merged = typed[0].with_type(common or pa.null())
        if common is None:
            conflicts.append(name)
            nested = any(pa.types.is_nested(field.type) for field in typed)
            merged = annotate(pa.field(name, TEXT), was_nested=nested or None)
        elif all(categories.of_field(field) is not None for field in typed):
            known = pa.chunked_array([categories.of_field(field).cast(merged.type) for field in typed]).unique()  # type: ignore[union-attr]
            merged = categories.with_categories(merged, known, categories.is_ordered(merged))
        elif categories.of_field(merged) is not None:
            merged = merged.remove_metadata()
        may_have_nulls = len(typed) < len(schemas) or any(notes(field).get("dtype") == "masked" for field in typed)
        fields.append(annotate(merged, dtype="masked") if may_have_nulls and needs_mask(merged) else merged)
    return annotate(pa.schema(fields), **(notes(schemas[0]) if schemas else {})), conflicts
