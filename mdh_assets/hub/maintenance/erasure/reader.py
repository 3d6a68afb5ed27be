"""Reads a dataset's history for an erasure, and goes on past parts that are lost or damaged."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

import pyarrow as pa

from mdh_assets.core.errors import Damaged
from mdh_assets.core.records import Part
from mdh_assets.publishing import erased
from mdh_assets.store.catalog import erasures, manifests, parts
from mdh_assets.store.catalog.manifests import Manifest
from mdh_assets.store.storage import Storage


class DatasetReader:
    """One state of a dataset's catalog. `damaged` gathers the parts that could not be read."""

    def __init__(self, storage: Storage, name: str, dataset: int) -> None:
        self.storage, self.name, self.dataset = storage, name, dataset
        self.damaged: set[Part] = set()
        with storage.catalog.reading() as db:
            self.schemas = manifests.schemas_of(db, dataset)
            self.holders, self.cleanings = erasures.holders(db, dataset), erasures.cleanings(db, dataset)
            attempt_ids = erasures.passed_attempts(db, dataset)
            # These are the manifests of the runs that passed their checks, apart from their rejects.
            self.passed = {
                each.manifest_id
                for each in self.holders
                if each.stage == "validated" or (each.stage and each.attempt_id in attempt_ids)
            }
            self.manifests = {
                m.id: Manifest(self.schemas[m.schema_id], m.digest, m.rows, tuple(parts.of_manifests(db, [m.id])))
                for m in manifests.summaries(db, dataset)
            }

    def part(self, schema: pa.Schema, part: Part, columns: Sequence[str] | None = None) -> pa.Table:
        """Return a part's rows. Those of a damaged part are null, so that the rows after it keep their positions."""
        if part not in self.damaged:
            try:
                return self.storage.parts.read(schema, [replace(part, unchecked_by=None)], self.name, columns)
            except Damaged:
                self.damaged.add(part)
        fields = list(schema) if columns is None else [schema.field(name) for name in columns]
        return pa.Table.from_arrays([pa.nulls(part.rows, field.type) for field in fields], schema=pa.schema(fields))

    def table(self, manifest_id: int, column: str | None = None) -> pa.Table:
        """Return a manifest's rows, or only what is needed to search them by one column."""
        content = self.manifests[manifest_id]
        columns = None if column is None else erased.columns_for(column, content.schema)
        if not content.parts or columns == []:
            return content.schema.empty_table().select(content.schema.names if columns is None else columns)
        return pa.concat_tables([self.part(content.schema, part, columns) for part in content.parts])

    def every_part(self, column: str) -> Iterator[pa.Table]:
        """Yield what is needed to search by one column, once for each part that has it."""
        seen, held = set[Part](), {holder.manifest_id for holder in self.holders}
        for content in (self.manifests[manifest_id] for manifest_id in held):
            if columns := erased.columns_for(column, content.schema):
                yield from (self.part(content.schema, part, columns) for part in content.parts if part not in seen)
                seen.update(content.parts)

    def is_damaged(self, manifest_id: int) -> bool:
        return not self.damaged.isdisjoint(self.manifests[manifest_id].parts)
