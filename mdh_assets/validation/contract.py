"""A Pandera schema as a contract: the types that it declares, and which rows break which of its rules."""

from __future__ import annotations

import difflib
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import pandera.pandas as pandera
import pyarrow as pa
import pyarrow.compute as pc
from pandera.engines.pandas_engine import PydanticModel

from mdh_assets.core import functions
from mdh_assets.core.errors import UsageError
from mdh_assets.parsing.declared_type import DeclaredType
from mdh_assets.profiling import loggable
from mdh_assets.tables import arrow, frames
from mdh_assets.tables.masks import Mask, to_mask

_LONGEST_RULE = 60
_MOST_HINTS = 20


@dataclass
class Violations:
    """How a table breaks its contract.

    Attributes:
        rows: For each rule, the rows that break it.
        broken: The failures that no row explains, such as a missing column.
        raised: The checks that raised an error.
        private: The text of those errors, which may quote cells.
    """

    rows: dict[str, Mask] = field(default_factory=dict)
    broken: list[str] = field(default_factory=list)
    raised: list[str] = field(default_factory=list)
    private: list[str] = field(default_factory=list)

    def add(self, rule: str, failed: Mask) -> None:
        if failed.any():
            self.rows[rule] = self.rows.get(rule, False) | failed


class Contract:
    """A Pandera schema and a key.

    Each Pandera check is run by itself, which gives its exact rows and lets no setting turn it off.
    """

    def __init__(self, schema: Any = None, key: Sequence[str] = ()) -> None:
        if schema is None:
            schema = pandera.DataFrameSchema()
        if isinstance(schema, type) and issubclass(schema, pandera.DataFrameModel):
            schema = schema.to_schema()
        if not isinstance(schema, pandera.DataFrameSchema):
            raise UsageError(
                f"schema= takes a pandera.pandas DataFrameModel or DataFrameSchema, not {type(schema).__name__}."
            )
        self.schema = schema
        self.key = tuple(key)
        levels = getattr(schema.index, "indexes", [schema.index] if schema.index else [])
        self._columns: dict[str, Any] = {level.name: level for level in levels if level.name} | schema.columns
        if schema.parsers or any(column.parsers for column in self._columns.values()):
            raise UsageError("The contract has parsers, which would change values unseen. Make each one a step.")
        if any(isinstance(holder.dtype, PydanticModel) for holder in (schema, *self._columns.values())):
            raise UsageError("The contract's dtype is a PydanticModel, which would not be enforced. Declare columns.")
        for name in self._columns:
            if not isinstance(name, str):
                raise UsageError(f"The contract's column name {name!r} is not text. Name it {str(name)!r}.")
        self._patterns = {name: column for name, column in self._columns.items() if getattr(column, "regex", False)}
        if any(not level.name and level.checks for level in levels):
            raise UsageError("The contract checks an index that has no name, and so is not stored. Name it.")

    @property
    def names(self) -> list[str]:
        """The declared columns, apart from those that are declared by a pattern."""
        return [name for name in self._columns if name not in self._patterns]

    @property
    def descriptions(self) -> dict[str, str]:
        return {name: column.description for name, column in self._columns.items() if column.description}

    def declared_for(self, name: str) -> list[Any]:
        """Return the Pandera columns that apply to a column: its own, and each pattern that matches its name."""
        own = [self._columns[name]] if name in self._columns and name not in self._patterns else []
        return own + [column for pattern, column in self._patterns.items() if re.match(pattern, name)]

    def allowed(self, name: str) -> list[Any]:
        """Return the values that the contract itself lists for a column, as categories or in `isin`."""
        values: list[Any] = []
        for column in self.declared_for(name):
            values += getattr(column.dtype, "categories", None) or ()
            for check in column.checks:
                values += check.statistics.get("allowed_values", ()) if check.name == "isin" else ()
        return values

    def labels(self, names: Sequence[str]) -> dict[str, frozenset[str]]:
        """Return the allowed values of these columns as text. They are no secret, so logs may name them."""
        return {name: frozenset(map(str, values)) for name in names if (values := self.allowed(name))}

    def declared_type(self, name: str) -> DeclaredType | None:
        """Return a column's declared type, or None if the contract leaves it open."""
        column = min(self.declared_for(name), key=lambda column: column.dtype is None, default=None)
        dtype = self.schema.dtype or (column and column.dtype)
        return None if dtype is None else DeclaredType.of(dtype, column is not None and column.nullable)

    def completed(self, table: pa.Table) -> pa.Table:
        """Return the table with defaults filled in, and columns added or filtered, as the contract asks."""
        columns = {field.name: (field, values) for field, values in zip(table.schema, table.columns, strict=True)}
        for name in self.names:
            column = self._columns[name]
            default = None if pd.isna(column.default) is True else column.default
            if name not in columns and self.schema.add_missing_columns and (column.nullable or default is not None):
                columns[name] = pa.field(name, pa.null()), pa.chunked_array([pa.nulls(table.num_rows)])
            if name in columns and default is not None:
                columns[name] = _filled(*columns[name], default)
        if self.schema.strict == "filter":
            for name in self._undeclared(table):
                del columns[name]
        return arrow.build(list(columns.values()), table.schema)

    def _undeclared(self, table: pa.Table) -> Iterator[str]:
        index = arrow.index_names(table.schema)
        return (name for name in table.column_names if not self.declared_for(name) and name not in index)

    def check(self, table: pa.Table, again: bool = False) -> Violations:
        """Check a table. `again` skips the rules that look at each row alone, which the survivors still pass."""
        violations = Violations(broken=list(self._structure(table)))
        if not (self._columns or self.key or self.schema.checks or self.schema.unique or self.schema.dtype):
            return violations
        frame = frames.to_frame(table.replace_schema_metadata())
        index = arrow.index_names(table.schema)
        typed = True
        for name in table.column_names:
            if (type_ := self.declared_type(name)) and not type_.admits(table[name].type):
                found = loggable.type_name(arrow.type_name(table[name].type))
                violations.broken.append(f"column {name!r} is {found}, and the contract declares {type_.name}")
                typed = False
                continue
            if not again:
                self._check_cells(violations, table, frame, name, type_)
            for check in (check for column in self.declared_for(name) for check in column.checks):
                if not (again and _judges_rows_alone(check)):
                    _run(violations, check, frame, name)
        if not again:
            self._check_uniqueness(violations, table, frame)
        # Checks across columns would only raise on a frame whose structure is already reported as broken.
        if typed and not self._missing(table):
            for check in self.schema.checks:
                _run(violations, check, frame.set_index(index) if index else frame, None)
        return violations

    def _missing(self, table: pa.Table) -> list[str]:
        needed = [name for name in self.names if getattr(self._columns[name], "required", True)]
        present = set(table.column_names)
        return [name for name in dict.fromkeys([*needed, *self.key]) if name not in present]

    def _structure(self, table: pa.Table) -> Iterator[str]:
        names, undeclared = table.column_names, list(self._undeclared(table))
        for position, name in enumerate(self._missing(table)):
            near = difflib.get_close_matches(name, undeclared, n=1) if position < _MOST_HINTS else []
            yield f"column {name!r} is missing" + (f" (there is {near[0]!r})" if near else "")
        for pattern, column in self._patterns.items():
            if column.required and not any(re.match(pattern, name) for name in names):
                yield f"no column matches {pattern!r}"
        if self.schema.strict is True:
            yield from (f"column {name!r} is not in the strict contract" for name in undeclared)
        order = dict.fromkeys(name for name in names if name in self.schema.columns)
        if self.schema.ordered and list(order) != [name for name in self.schema.columns if name in order]:
            yield "the columns are not in the contract's order"

    def _check_cells(
        self, violations: Violations, table: pa.Table, frame: pd.DataFrame, name: str, type_: DeclaredType | None
    ) -> None:
        declared, values = self.declared_for(name), table[name]
        if name in self.key or not all(column.nullable for column in declared):
            violations.add(f"{name}: not_nullable", to_mask(values.is_null(nan_is_null=True)))
        if type_ and type_.categories is not None:
            known = pc.is_in(values, value_set=type_.categories.cast(values.type))
            violations.add(f"{name}: not a declared category", to_mask(values.is_valid()) & ~to_mask(known))
        if type_ and type_.refuses_null_items and arrow.is_list(values.type):
            lists = pc.list_parent_indices(values).filter(pc.list_flatten(values).is_null())
            violations.add(f"{name}: holds a null", np.isin(np.arange(len(values)), lists.to_numpy()))
        for column in declared:
            if column.unique and self.key != (name,):
                violations.add(f"{name}: unique", _repeated(table, frame[[name]], column.report_duplicates))

    def _check_uniqueness(self, violations: Violations, table: pa.Table, frame: pd.DataFrame) -> None:
        together = self.schema.unique or []
        groups = together if together and not isinstance(together[0], str) else [together]
        for names, report in [(self.key, "all"), *((group, self.schema.report_duplicates) for group in groups)]:
            if names and set(names) <= set(frame.columns):
                violations.add(f"{', '.join(names)}: unique", _repeated(table, frame[list(names)], report))


def _filled(field: pa.Field, values: pa.ChunkedArray, default: Any) -> tuple[pa.Field, pa.ChunkedArray]:
    if not values.null_count and values.type != pa.null():
        return field, values
    try:
        if values.type == pa.null():
            values = values.cast(pa.scalar(default).type)
            field = pa.field(field.name, values.type)
        return field, values.fill_null(pa.scalar(default).cast(values.type))
    except pa.ArrowException:
        raise UsageError(
            f"The default {default!r} of column {field.name!r} is not a valid {arrow.type_name(values.type)}. "
            "Give one of the column's type."
        ) from None


def _repeated(table: pa.Table, columns: pd.DataFrame, report: str) -> Mask:
    """Return the rows that repeat these columns' values. As in SQL, a null is never a repeat."""
    for name in columns:
        if pa.types.is_nested(table[name].type):
            raise UsageError(f"Column {name!r} holds lists or dicts, so it cannot be a key or unique. Use another.")
    first = columns.iloc[:, 0]
    if first.dtype.kind in "iu" and not first.hasnans and ((ids := first.to_numpy())[1:] > ids[:-1]).all():
        return np.zeros(len(columns), bool)
    keep = {"exclude_first": "first", "exclude_last": "last"}.get(report, False)
    return np.asarray(columns.duplicated(keep=keep) & columns.notna().all(axis="columns"))


def _judges_rows_alone(check: Any) -> bool:
    builtin = check.name and pandera.Check.is_builtin_check(check.name) and check.name != "unique_values_eq"
    return bool(check.element_wise or builtin)


def _run(violations: Violations, check: Any, frame: pd.DataFrame, column: str | None) -> None:
    if check.raise_warning:
        return
    described = check.error if check.error and len(check.error) <= _LONGEST_RULE else check.name or check.error
    rule = f"{column}: {described}" if column else str(described)
    try:
        pandera.DataFrameSchema.register_default_backends(pd.DataFrame)
        result = check(frame.copy(deep=False), column) if column is None or check.groupby else check(frame[column])
        if result.check_passed:
            return
    except BaseException as error:
        if not functions.is_failure(error):
            raise
        violations.raised.append(f"the check {rule!r} raised {type(error).__name__}")
        violations.private.append(f"{rule}: {error}")
        return
    passed = result.check_output
    if isinstance(passed, pd.DataFrame):
        passed = passed.all(axis="columns")
    # A result by group, or for the table as a whole, points at no row.
    if isinstance(passed, pd.Series) and passed.index.equals(getattr(result.checked_object, "index", None)):
        failed = ~passed.astype(bool)
        violations.add(rule, np.asarray(failed if column is None else failed.reindex(frame.index, fill_value=False)))
    else:
        violations.broken.append(f"the check {rule!r} failed")
