"""The reader of Parquet files."""

from __future__ import annotations

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from mdh_assets.core.errors import SourceError
from mdh_assets.sources.files.content import FileContent, ParsedFile
from mdh_assets.tables import frames


def read(file: FileContent) -> ParsedFile:
    try:
        table = pq.ParquetFile(pa.BufferReader(file.data), page_checksum_verification=True).read()
    except (pa.ArrowException, OSError) as error:
        raise SourceError(f"{file.place} is not a whole Parquet file. Export it again.", str(error)) from None
    # pandas saves an index of evenly spaced integers only in the file's metadata.
    for index in (table.schema.pandas_metadata or {}).get("index_columns", ()):
        if isinstance(index, dict) and index["name"] is not None and str(index["name"]) not in table.column_names:
            values = np.arange(index["start"], index["stop"], index["step"])
            # Other tools keep that metadata when they filter the rows, so it may no longer fit.
            if len(values) == table.num_rows:
                table = table.append_column(str(index["name"]), pa.array(values))
    # pandas saves the row numbers of a filtered frame under this name.
    numbering = [f.name for f in table.schema if f.name == "__index_level_0__" and pa.types.is_integer(f.type)]
    return ParsedFile(frames.to_table(table.drop_columns(numbering)), np.arange(1, table.num_rows + 1))
