"""Gives a whole table the column names and types that its contract declares."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from mdh_assets.core.errors import SourceError, UsageError, suggest
from mdh_assets.core.names import fold
from mdh_assets.parsing import casting, numbers, times
from mdh_assets.parsing.ambiguity import AmbiguousValue
from mdh_assets.parsing.declared_type import DeclaredType
from mdh_assets.parsing.options import ParseOptions
from mdh_assets.tables import arrow, widening
from mdh_assets.tables.masks import Mask, only, to_mask

_LABEL_TYPES = {"string": pa.large_string(), "integer": pa.int64(), "floating": pa.float64(), "boolean": pa.bool_()}


class ColumnDeclarations(Protocol):
    """What a contract says of names and types. `validation.contract.Contract` has these methods, and describes them."""

    @property
    def names(self) -> list[str]: ...
    @property
    def key(self) -> tuple[str, ...]: ...
    def declared_for(self, name: str) -> list[Any]: ...
    def declared_type(self, name: str) -> DeclaredType | None: ...
    def allowed(self, name: str) -> list[Any]: ...
    def completed(self, table: pa.Table) -> pa.Table: ...


class AmbiguousCell(Exception):
    """A cell that can be read in two ways. The caller knows its place in the file, and turns it into an error."""

    def __init__(self, column: str, is_declared: bool, cell: str, doubt: AmbiguousValue) -> None:
        super().__init__(column)
        self.column, self.is_declared, self.cell, self.doubt = column, is_declared, cell, doubt

    def error(self, place: str) -> SourceError:
        """Return the error. A name that the contract does not declare may be a cell, so it is private."""
        column = f"Column {self.column!r}" if self.is_declared else "A column"
        return SourceError(
            f"{column} is ambiguous at {place}: {self.doubt.doubt}. Settle it with {self.doubt.option}.",
            f"The cell is {self.cell!r}." + ("" if self.is_declared else f" Its column is {self.column!r}."),
        )


@dataclass(frozen=True)
class Coercer:
    """Types a table's columns, before the steps and again after them.

    `other_partitions` is the schema of the dataset's other partitions, or None if it is not partitioned.
    """

    contract: ColumnDeclarations
    parse_options: ParseOptions = field(default_factory=ParseOptions)
    other_partitions: pa.Schema | None = None

    def before_steps(self, raw: pa.Table) -> tuple[pa.Table, dict[str, Mask]]:
        """Return the typed table, row for row, and for each rule the rows that could not be typed."""
        table = self._with_contract_names(raw) if self.parse_options.match_headers else raw
        if self.parse_options.nulls:
            words = self.parse_options.nulls_by_column(table.column_names)
            table = arrow.build([(f, _nulled(table[f.name], words.get(f.name))) for f in table.schema], table.schema)
        names = {fold(name): name for name in table.column_names}
        for option, value in (("date_format", self.parse_options.date_format), ("nulls", self.parse_options.nulls)):
            if isinstance(value, Mapping) and self.other_partitions is None and raw.num_rows:
                self._check_named(option, list(value), [*table.column_names, *self.contract.names])
        overrides = {}
        for name, declared in self.parse_options.types.items():
            if fold(name) not in names and self.other_partitions is None and raw.num_rows:
                raise UsageError(
                    f"types= names {name!r}, but the source has no such column.",
                    suggest(name, table.column_names).strip(),
                )
            overrides[names.get(fold(name), name)] = DeclaredType.of(declared)
        return self._typed(table, overrides)

    def after_steps(self, table: pa.Table) -> tuple[pa.Table, dict[str, Mask]]:
        """Return the same as `before_steps` for the steps' result, with the contract's defaults filled in."""
        table, failures = self._typed(self.contract.completed(table), {})
        return self._in_contract_order(table) if self.parse_options.match_headers else table, failures

    def _check_named(self, option: str, named: list[str], columns: list[str]) -> None:
        known = set(map(fold, columns))
        for name in named:
            if fold(name) not in known and not self.contract.declared_for(name):
                raise UsageError(
                    f"{option}= names {name!r}, but neither the source nor the contract has such a column.",
                    suggest(name, columns).strip(),
                )

    def _with_contract_names(self, table: pa.Table) -> pa.Table:
        present = set(table.column_names)
        absent = [name for name in (*self.contract.names, *self.contract.key) if name not in present]
        wanted = {fold(name): name for name in absent}
        spellings = Counter(map(fold, table.column_names))
        fields = [
            field.with_name(wanted.get(fold(field.name), field.name)) if spellings[fold(field.name)] == 1 else field
            for field in table.schema
        ]
        return arrow.with_fields(table, fields, table.schema)

    def _in_contract_order(self, table: pa.Table) -> pa.Table:
        """Put the declared columns in the contract's order. The other columns keep their positions."""
        present, declared = set(table.column_names), set(self.contract.names)
        ordered = (name for name in self.contract.names if name in present)
        return table.select([next(ordered) if name in declared else name for name in table.column_names])

    def _declared_type(self, field: pa.Field, override: DeclaredType | None) -> DeclaredType | None:
        """Return a column's declared type. Text declared only as a category takes the type of its allowed labels."""
        declared = override or self.contract.declared_type(field.name)
        if declared and _is_open_category(field, declared):
            kind = pd.api.types.infer_dtype(self.contract.allowed(field.name))
            return replace(declared, type=_LABEL_TYPES.get(kind))
        return declared

    def _typed(self, table: pa.Table, overrides: dict[str, DeclaredType]) -> tuple[pa.Table, dict[str, Mask]]:
        for name in table.column_names:
            for spelling in self.parse_options.formats_for(name):
                times.check_format(spelling)
        declared_types = [self._declared_type(field, overrides.get(field.name)) for field in table.schema]
        with ThreadPoolExecutor(pa.cpu_count()) as threads:
            typed = list(threads.map(self._column, table.schema, table.columns, declared_types))
        failures = {
            f"{field.name}: not a valid {declared.name}": failed
            for (field, _, failed), declared in zip(typed, declared_types, strict=True)
            if declared and failed is not None and failed.any()
        }
        return arrow.build([(field, values) for field, values, _ in typed], table.schema), failures

    def _column(
        self, field: pa.Field, column: pa.ChunkedArray, declared: DeclaredType | None
    ) -> tuple[pa.Field, pa.ChunkedArray, Mask | None]:
        if "untyped" not in arrow.notes(field) and (declared is None or declared.is_nested):
            column = self._like_other_partitions(field.name, column, declared)
            field = field if field.type == column.type else pa.field(field.name, column.type)
        try:
            if declared is not None:
                if _is_open_category(field, declared):
                    column = self._inferred(field, column)
                field, values, failed = casting.cast(field, column, declared, self.parse_options)
                return arrow.annotate(field, untyped=None), values, failed
            if "untyped" in arrow.notes(field):
                values = self._inferred(field, column)
                return pa.field(field.name, values.type), values, None
        except AmbiguousValue as doubt:
            cell = str(column[doubt.position].as_py())
            raise AmbiguousCell(field.name, field.name in self.contract.names, cell, doubt) from None
        return field, column, None

    def _usual_type(self, name: str) -> pa.DataType:
        position = -1 if self.other_partitions is None else self.other_partitions.get_field_index(name)
        return self.other_partitions.field(position).type if self.other_partitions and position >= 0 else pa.null()

    def _like_other_partitions(
        self, name: str, column: pa.ChunkedArray, declared: DeclaredType | None
    ) -> pa.ChunkedArray:
        """Give a column the other partitions' type where its own values are too few to show that type.

        One day's JSON may have only empty objects, or only whole numbers, where other days have more.
        """
        usual = self._usual_type(name)
        if (declared or self.other_partitions is not None) and not arrow.is_text(usual) and _is_empty_objects(column):
            return pa.chunked_array([pa.nulls(len(column))])
        if widening.common_type([column.type, usual]) is not None:
            return column
        widened = widening.widen([column, pa.chunked_array([], usual)], widening.integers_to_floats)
        return widened[0] if widened else column

    def _inferred(self, field: pa.Field, column: pa.ChunkedArray) -> pa.ChunkedArray:
        if self.other_partitions is None:
            return casting.infer(field, column, self.parse_options)
        # One day's cells say little about a column, so the type of the other days wins where nothing is lost.
        usual = self._usual_type(field.name)
        if column.null_count == len(column):
            return pa.chunked_array([pa.nulls(len(column))])
        if arrow.is_text(usual):
            return column
        values = casting.infer(field, column, self.parse_options)
        if pa.types.is_floating(usual) and pa.types.is_integer(values.type):
            # The text is parsed as it would be if the contract declared the other days' type.
            floats = numbers.convert(values, usual)
            return floats if floats.null_count == values.null_count else values
        return values


def _is_open_category(field: pa.Field, declared: DeclaredType) -> bool:
    return declared.dtype == "category" and declared.type is None and "untyped" in arrow.notes(field)


def _nulled(column: pa.ChunkedArray, words: Sequence[str] | None) -> pa.ChunkedArray:
    """Return the column with null in place of these words. A word such as -999 also matches -999.0."""
    if not words or not (arrow.is_text(column.type) or arrow.is_number(column.type)):
        return column
    figures = [word for word in words if re.fullmatch(r"-?\d+(\.\d*)?", word)]
    if pa.types.is_floating(column.type):
        gaps = pa.array(map(float, figures), pa.float64()).cast(column.type)
        # Arrow cannot look among 16-bit floats.
        return only(column, ~to_mask(pc.is_in(column.cast(pa.float64()), gaps.cast(pa.float64()))))
    whole = [word.partition(".")[0] for word in figures if float(word).is_integer()]
    spellings = [*words, *(word + ending for word in whole for ending in ("", ".0", ".00", ",0", ",00"))]
    text = pc.utf8_trim_whitespace(column.cast(pa.large_string()))
    return only(column, ~to_mask(pc.is_in(text, value_set=pa.array(spellings, text.type))))


def _is_empty_objects(column: pa.ChunkedArray) -> bool:
    """Return whether every cell is `{}`. Parquet has no object without members, so raw holds those as text."""
    return arrow.is_text(column.type) and bool(
        pc.all(pc.equal(column.slice(0, 256), "{}"), min_count=0).as_py() and pc.all(pc.equal(column, "{}")).as_py()
    )
