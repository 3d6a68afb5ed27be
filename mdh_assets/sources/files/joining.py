"""Joining the files of one glob into one table, by column name."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from mdh_assets.core.names import fold
from mdh_assets.sources import json_records
from mdh_assets.sources.files.content import ParsedFile
from mdh_assets.tables import arrow, concatenation, formatting

_FEW_ROWS = 10_000


def join(files: Sequence[ParsedFile], pattern: str, decimal_mark: str) -> pa.Table:
    """Return the rows of all the files. JSON files are typed together, as if they were one file."""
    first_names: dict[str, str] = {}
    tables = [_with_first_names(file.table, first_names) for file in files]
    if not all(file.records for file in files):
        return _concatenate(tables, decimal_mark)

    def reread() -> Iterator[json_records.Record]:
        for file, table in zip(files, tables, strict=True):
            own_names, shared_names = file.table.column_names, table.column_names
            for record in file.records() if file.records else ():
                yield dict(zip(shared_names, map(record.get, own_names), strict=True))

    return json_records.joined(tables, reread, pattern, decimal_mark)


def _concatenate(tables: Sequence[pa.Table], decimal_mark: str) -> pa.Table:
    """Stack the tables. Where one file has numbers and another text, the numbers are written with `decimal_mark`."""
    if len(tables) == 1:
        return tables[0]
    conflicts = concatenation.merge_schemas([table.schema for table in tables])[1]

    def numbers_as_text(table: pa.Table) -> pa.Table:
        for position, field in enumerate(table.schema):
            if field.name in conflicts and (pa.types.is_floating(field.type) or pa.types.is_decimal(field.type)):
                table = table.set_column(
                    position,
                    field.name,
                    pc.replace_substring(formatting.column_as_text(table[position]), ".", decimal_mark),
                )
        return table

    joined = concatenation.concatenate(list(map(numbers_as_text, tables)) if conflicts else tables)
    # Small files are combined, because all later work has a cost for each chunk of each column.
    joined = joined.combine_chunks() if joined.num_rows < _FEW_ROWS * len(tables) else joined
    kinds = {arrow.notes(table.field(0)).get("untyped") for table in tables if table.num_columns}
    if len(kinds) == 1 and not conflicts:
        return joined
    # The note "untyped" tells the parser which decimal mark to expect. A file with semicolons suggests a comma, which
    # clashes with what the other files suggest.
    kind = "clashing" if "semicolon" in kinds else "mixed"
    fields = [
        arrow.annotate(field, untyped=kind) if "untyped" in arrow.notes(field) or field.name in conflicts else field
        for field in joined.schema
    ]
    return arrow.with_fields(joined, fields)


def _with_first_names(table: pa.Table, first_names: dict[str, str]) -> pa.Table:
    """Rename the columns that an earlier file has with another case or spacing, so that the files share them.

    `first_names` maps each folded name to the name that was seen first, and gains this table's new names.
    """
    folded = Counter(map(fold, table.column_names))
    fields = [
        field.with_name(first_names.setdefault(fold(field.name), field.name))
        if folded[fold(field.name)] == 1
        else field
        for field in table.schema
    ]
    same = [field.name for field in fields] == table.column_names and not table.schema.metadata
    return table if same else arrow.with_fields(table, fields)
