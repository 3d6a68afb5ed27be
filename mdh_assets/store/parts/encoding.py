"""How a table is best written as Parquet."""

from __future__ import annotations

from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.fs

from mdh_assets.tables import arrow

_SAMPLE_ROWS = 2048
_PROSE_BYTES = 64


def parquet_options(table: pa.Table) -> dict[str, Any]:
    """Dictionaries where values repeat, deltas for other integers and times, and no ranges of prose or raw cells."""
    sample = table.slice(0, _SAMPLE_ROWS)
    repeating, deltas, ranged = [], {}, []
    nested = {field.name for field in sample.schema if pa.types.is_nested(field.type)}
    for field, column in zip(sample.schema, sample.columns, strict=True):
        # Parquet calls the member b of the column a `a.b` too.
        if field.name.partition(".")[0] in nested or field.name in nested or field.type in (pa.null(), pa.float16()):
            continue
        if pc.count_distinct(column).as_py() < 0.6 * sample.num_rows:
            repeating.append(field.name)
        elif pa.types.is_signed_integer(field.type) or pa.types.is_timestamp(field.type):
            deltas[field.name] = "DELTA_BINARY_PACKED"
        if "untyped" not in arrow.notes(field) and column.nbytes <= _PROSE_BYTES * sample.num_rows:
            ranged.append(field.name)
    return {
        "compression": "zstd",
        "use_dictionary": repeating,
        "column_encoding": deltas,
        "write_statistics": ranged,
        "write_page_checksum": True,
    }
