"""A table split into the chunks that become its parts, with their digests."""

from __future__ import annotations

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.fs

from mdh_assets.store.catalog.manifests import Manifest
from mdh_assets.store.parts import chunking, readability
from mdh_assets.tables import digest


@dataclass(frozen=True)
class ChunkedTable:
    """A table, the chunks that would be its parts, each chunk's digest, and the digest of the whole."""

    table: pa.Table
    chunks: Sequence[pa.Table]
    digests: Sequence[str]
    digest: str

    def without_rows(self) -> Manifest:
        return Manifest(self.table.schema, self.digest, self.table.num_rows, (), has_rows=False)


def chunk(table: pa.Table, *, in_one_part: bool = False) -> ChunkedTable:
    readability.check(table)
    chunks = [] if not table.num_columns else [table] if in_one_part else chunking.split(table)
    with ThreadPoolExecutor(pa.cpu_count()) as threads:
        digests = list(threads.map(digest.of_table, chunks))
    return ChunkedTable(table, chunks, digests, digest.of_manifest(table.schema, digests))
