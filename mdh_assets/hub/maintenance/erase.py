"""Removes one person's rows from all history. Each step is its own transaction, and is safe to repeat."""

from __future__ import annotations

import logging
import secrets
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

import pyarrow as pa

from mdh_assets.core.errors import NotFound, UsageError, suggest
from mdh_assets.core.refs import check_name
from mdh_assets.hub import reading
from mdh_assets.hub.lineage import impact
from mdh_assets.hub.maintenance import gc
from mdh_assets.hub.maintenance.erase_plan import Erased, as_numbers, find, other_spellings, plan_of
from mdh_assets.profiling import profile
from mdh_assets.publishing import erased
from mdh_assets.publishing.analysis import AnalyzedTable
from mdh_assets.publishing.erased import Erasure
from mdh_assets.store.catalog import Connection, datasets, erasures, manifests, parts
from mdh_assets.store.parts.chunked import chunk
from mdh_assets.store.storage import Storage
from mdh_assets.tables import arrow

log = logging.getLogger(__name__)


def erase(storage: Storage, name: str, column: str, value: Any, apply: bool) -> Erased:
    if value is None or not str(value).strip():
        raise UsageError("Give the value that identifies the person. An empty one would match everyone without it.")
    names = [check_name(name), *impact.downstream(storage, name)]
    with storage.catalog.reading() as db:
        known = set(datasets.names(db))
        ids = {other: datasets.id_of(db, other) for other in names if other == name or other in known}
        schemas = list(manifests.schemas_of(db, ids[name]).values())
        salt = erasures.shared_salt(db) or secrets.token_hex(16)
    erasure = _describe(name, column, value, schemas, salt)
    same, similar = other_spellings(storage, erasure, ids[name])
    spellings = [erasure, *same]
    if apply:
        # This comes first, so that no run brings the rows back while they are being removed.
        storage.catalog.write(lambda db: _register(db, sorted(ids.values()), spellings))
    found = {other: find(storage, spellings, dataset) for other, dataset in ids.items()}
    plan = replace(plan_of(storage, erasure, ids, found), similar=similar)
    if apply:
        for other, dataset in ids.items():
            for number, manifest_id in enumerate(found[other], 1):
                log.info("%s: rewriting %s of %s", other, number, len(found[other]))
                _rewrite(storage, spellings, other, dataset, manifest_id)
            _scrub(storage, erasure, dataset)
        erasures.compact(storage.catalog)
        with storage.catalog.writing() as db:
            for dataset in ids.values():
                # This includes the spellings of an interrupted try, which are no longer found.
                erasures.finish(db, dataset, [row.asked_at for row in _registered(db, dataset, erasure)])
    return plan


def _describe(name: str, column: str, value: Any, schemas: Sequence[pa.Schema], salt: str) -> Erasure:
    probe = Erasure(column, False, "", "")
    types = [schema.field(found).type for schema in schemas for found in probe.columns_in(schema)]
    if not types:
        hint = suggest(column, {found for schema in schemas for found in schema.names})
        raise NotFound(f"No version of {name} has a plain column {column!r}.{hint}")
    is_number = any(map(arrow.is_number, types))
    if is_number and len(meant := as_numbers(str(value))) == 1:
        value = meant.pop()
    return Erasure.of(column, value, is_number, salt)


def _registered(db: Connection, dataset: int, erasure: Erasure) -> list[erasures.StoredErasure]:
    """Return the dataset's earlier erasures of the same value."""
    return [
        row
        for row in erasures.of_dataset(db, dataset)
        if row.column_name == erasure.column_name
        and Erasure.of(row.column_name, erasure.spelling, row.is_number, row.salt).hash == row.hash
    ]


def _register(db: Connection, dataset_ids: Sequence[int], spellings: Sequence[Erasure]) -> None:
    for dataset in dataset_ids:
        datasets.lock(db, dataset)
        asked_at = next((row.asked_at for row in _registered(db, dataset, spellings[0])), datetime.now(UTC))
        for each in spellings:
            if resumed := [row.id for row in _registered(db, dataset, each)]:
                # Runs must stop this time too, since `_scrub` deletes the parts that they have not committed yet.
                erasures.resume(db, dataset, resumed)
            else:
                erasures.add(db, dataset, each.column_name, each.is_number, each.salt, each.hash, asked_at)


def _rewrite(storage: Storage, spellings: Sequence[Erasure], name: str, dataset: int, manifest_id: int) -> None:
    """Store a manifest's remaining rows. They are chunked afresh, to get the digest that a later run gives."""
    with storage.catalog.reading() as db:
        is_profiled = bool(manifests.profiles(db, [manifest_id]))
    table = reading.of_manifest(storage, manifest_id, name)
    kept = erased.without(spellings, table, erased.rows(spellings, table))
    if is_profiled:
        rows = AnalyzedTable(kept)
        new = rows.with_profile(storage.parts.write(dataset, name, rows.chunked))
    else:
        new = storage.parts.write(dataset, name, chunk(kept, in_one_part=True))
    with storage.catalog.writing() as db:
        erasures.replace_rows(db, dataset, manifest_id, new)


def _scrub(storage: Storage, erasure: Erasure, dataset: int) -> None:
    """Remove what may quote the rows: profiles that cannot be taken again, the text of errors, and unused parts."""
    with storage.catalog.writing() as db:
        datasets.lock(db, dataset)
        schemas = manifests.schemas_of(db, dataset)
        for manifest in manifests.summaries(db, dataset, has_rows=False):
            if erasure.columns_in(schema := schemas[manifest.schema_id]):
                bare = pa.schema([field.remove_metadata() for field in schema])
                blank = profile.of(bare.empty_table()).to_json()
                if manifests.profiles(db, [manifest.id]).get(manifest.id) != blank:
                    erasures.amend(db, manifest.id, bare, blank)
        erasures.clear_quotes(db, dataset)
        unused = [each.part for each in parts.unused(db, [dataset])]
        parts.mark_for_deletion(db, unused)
    gc.delete_parts(storage, unused)
