"""An Arrow table's rows, for people and for programs."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING, Any

from mdh_assets.cli import output

if TYPE_CHECKING:
    import pyarrow as pa


def show(table: pa.Table, widest: int = 50) -> None:
    """Print rows. Numbers get no thousands separators, as they may be ids or years."""
    from mdh_assets.tables import formatting

    columns = [list(map(formatting.PLAIN.value, column.to_pylist())) for column in table.columns]
    output.table(table.column_names, zip(*columns, strict=True), widest)


def records(table: pa.Table) -> Any:
    """Return rows as JSON values. JSON has no NaN or infinity, so those are given as text."""
    return json.loads(json.dumps(table.to_pylist(), default=output.plain), parse_constant=str)
