"""Removes one person's rows from all history. Each step is its own transaction, and is safe to repeat."""

from __future__ import annotations

import secrets
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from typing import Any

import pyarrow as pa

from mdh_assets.core.errors import NotFound, UsageError, suggest
from mdh_assets.core.names import fold
from mdh_assets.core.refs import check_name
from mdh_assets.hub.maintenance import gc
from mdh_assets.hub.maintenance.erasure import guard as erase_guard
from mdh_assets.hub.maintenance.erasure import quotes, strays, unchecked
from mdh_assets.hub.maintenance.erasure import rewrite as erase_rewrite
from mdh_assets.hub.maintenance.erasure import sources as erase_sources
from mdh_assets.hub.maintenance.erasure.plan import Erased, as_numbers, other_spellings, plan_of
from mdh_assets.hub.maintenance.erasure.reader import DatasetReader
from mdh_assets.hub.maintenance.erasure.search import Search
from mdh_assets.profiling import profile
from mdh_assets.publishing import erased
from mdh_assets.publishing.erased import Erasure
from mdh_assets.store.catalog import Connection, datasets, edges, erasures, journal, manifests
from mdh_assets.store.storage import Storage
from mdh_assets.tables import arrow


def erase(storage: Storage, name: str, column: str, value: Any, apply: bool) -> Erased:
    if value is None or not str(value).strip():
        raise UsageError("Give the value that identifies the person. An empty one would match everyone without it.")
    storage.check(for_writing=True)
    with storage.catalog.reading() as db:
        ids = edges.datasets_reading(db, dataset := datasets.id_of(db, check_name(name)))
        salt = erasures.shared_salt(db) or secrets.token_hex(16)
    reader = DatasetReader(storage, name, dataset)
    erasure = _describe(reader, column, value, salt)
    same, similar = other_spellings(reader, erasure)
    spellings = [erasure, *same]
    if apply:
        storage.prepare_to_write()
        # This comes first, so that no run brings the rows back while they are being removed.
        ids = storage.catalog.write(lambda db: _register(db, dataset, spellings))
        storage.flush_journal()
    searches = [_search(storage, other, its_id, spellings) for other, its_id in ids.items()]
    plan = plan_of(storage, searches, similar)
    if apply:
        with storage.catalog.writing() as db:
            for search in sorted(searches, key=lambda search: search.reader.dataset):
                _register_sources(db, search)
        for search in searches:
            # This needs the names that the rewrite removes, so a second try could not do it afterwards.
            _redact(search)
            erase_rewrite.rewrite(search)
            unchecked.record(search.reader, erasure)
            _scrub(search)
        # The store's journal, and files that the catalog does not know, may hold the rows too.
        storage.checkpoint()
        gc.sweep(storage)
        erasures.compact(storage.catalog)
        with storage.writing() as db:
            for its_id in ids.values():
                # This includes the spellings of an interrupted try, which are no longer found.
                erasures.finish(db, its_id, [row.asked_at for row in _registered(db, its_id, erasure)])
            journal.require_checkpoint(db)
    return plan


def _describe(reader: DatasetReader, column: str, value: Any, salt: str) -> Erasure:
    schemas = reader.schemas.values()
    types = [cells.type for schema in schemas for cells, _ in erased.cells(column, schema.empty_table())]
    # Any text column might hold JSON with this field, so only its cells can show a mistyped name.
    is_declared = any(fold(column) in map(fold, erase_sources.paths(schema)) for schema in schemas)
    found = (cells for table in reader.every_part(column) for cells, _ in erased.cells(column, table))
    if not is_declared and not any(map(len, found)) and not reader.damaged and not _is_erased_by(reader, column):
        # A source may have renamed the column of someone who is erased already. Its run is refused, so nothing has it.
        for each in erased.of_dataset(reader.storage, reader.name):
            if each.like(str(value)).hash == each.hash:
                return Erasure.of(column, value, each.is_number, salt)
        hint = suggest(column, {path for schema in schemas for path in erase_sources.paths(schema)})
        raise NotFound(f"No version of {reader.name} has a plain column or a nested field {column!r}.{hint}")
    is_number = any(map(arrow.is_number, types))
    if is_number and len(meant := as_numbers(str(value))) == 1:
        value = meant.pop()
    return Erasure.of(column, value, is_number, salt)


def _is_erased_by(reader: DatasetReader, column: str) -> bool:
    return any(each.column_name == column for each in erased.of_dataset(reader.storage, reader.name))


def _registered(db: Connection, dataset: int, erasure: Erasure) -> list[erasures.StoredErasure]:
    """Return the dataset's earlier erasures of the same value."""
    return [
        row
        for row in erasures.of_dataset(db, dataset)
        if (row.column_name, row.stage == "raw") == (erasure.column_name, erasure.stage == "raw")
        and Erasure.of(row.column_name, erasure.spelling, row.is_number, row.salt).hash == row.hash
    ]


def _register(db: Connection, dataset: int, spellings: Sequence[Erasure]) -> dict[str, int]:
    """Record the erasure in the dataset and in all that have read it, and return their ids by name.

    A run that records its inputs after this finds the erasure unfinished, and reads nothing.
    """
    datasets.lock_all(db)
    ids = edges.datasets_reading(db, dataset)
    for its_id in ids.values():
        asked_at = next((row.asked_at for row in _registered(db, its_id, spellings[0])), datetime.now(UTC))
        for each in spellings:
            if resumed := [row.id for row in _registered(db, its_id, each)]:
                # Runs must stop this time too, since `_scrub` deletes the parts that they have not committed yet.
                erasures.resume(db, its_id, resumed)
            else:
                erasures.add(db, its_id, each.column_name, each.is_number, each.salt, each.hash, asked_at)
    journal.require_checkpoint(db)
    return ids


def _search(storage: Storage, name: str, dataset: int, spellings: Sequence[Erasure]) -> Search:
    """Search a dataset, with what an earlier try learnt from rows that are now gone."""
    with storage.catalog.reading() as db:
        own = _registered(db, dataset, spellings[0])
        asked, finished = {row.asked_at for row in own}, erasures.finished(db, dataset)
        sources = {e.column_name for e in erasures.of_dataset(db, dataset) if e.stage == "raw" and e.asked_at in asked}
        siblings = {
            row.column_name
            for row in erasures.of_dataset(db, dataset)
            if row.stage is None and row.asked_at not in asked and row.id in finished and _has_value(row, spellings)
        }
    is_name_reused = any(row.stage == "cleaned" for row in own)
    return Search(DatasetReader(storage, name, dataset), spellings, sources, is_name_reused, siblings)


def _has_value(row: erasures.StoredErasure, spellings: Sequence[Erasure]) -> bool:
    texts = {text for each in spellings for text in (str(each.spelling), f"{each.spelling}.0")}
    return any(Erasure.of(row.column_name, text, row.is_number, row.salt).hash == row.hash for text in texts)


def _register_sources(db: Connection, search: Search) -> None:
    """Record under which columns later runs will find the person in the source."""
    dataset, spellings = search.reader.dataset, search.spellings
    datasets.lock(db, dataset)
    own = [row for each in spellings for row in _registered(db, dataset, each)]
    if search.is_name_reused:
        erasures.limit_to(db, [row.id for row in own], "cleaned")
    for each in search.in_raw():
        if not _registered(db, dataset, each):
            erasures.add(db, dataset, each.column_name, each.is_number, each.salt, each.hash, own[0].asked_at, "raw")


def _scrub(search: Search) -> None:
    """Remove what may quote the rows: profiles that cannot be taken again, the text of errors, and unread parts."""
    storage, dataset = search.reader.storage, search.reader.dataset
    names = [search.spellings[0].column_name, *search.raw_columns]
    with storage.catalog.writing() as db:
        datasets.lock(db, dataset)
        blanks, expired = {}, manifests.summaries(db, dataset, has_rows=False)
        saved, quote = manifests.profiles(db, [each.id for each in expired]), quotes.of(search.spellings)
        quoting = {each.schema_id for each in expired if any(map(quote.search, _texts(saved.get(each.id))))}
        for schema_id in {each.schema_id for each in expired}:
            schema = manifests.load_schema(db, schema_id)
            renamed = quotes.renamed_schema(schema, search.new_names)
            if search.differs_in_raw or strays.has_column(names, schema) or schema_id in quoting or renamed != schema:
                bare = pa.schema([field.remove_metadata() for field in renamed])
                blanks[schema_id] = bare, profile.of(bare.empty_table()).to_json()
        wanted = {each.id: blanks[each.schema_id] for each in expired if each.schema_id in blanks}
        erasures.amend(db, dataset, {id_: blank for id_, blank in wanted.items() if saved.get(id_) != blank[1]})
        erasures.clear_quotes(db, dataset)
    erase_guard.delete_unused_parts(storage, dataset)
    gc.delete_parts(storage, search.reader.damaged)


def _redact(search: Search) -> None:
    """Take the value, and the names of columns that were the person's, out of the catalog's texts."""
    spellings = [str(each.spelling) for each in search.spellings]
    quote = quotes.pattern([text for text in (*spellings, *search.new_names) if strays.is_distinctive(text)])
    # A short number in a message is a count, unless it is quoted as a name. A column's name must stay as it is.
    names = {name for schema in search.reader.schemas.values() for name in schema.names} - search.new_names.keys()

    def redacted(text: str) -> str:
        if text in names or text in search.new_names:
            return text if text in names else search.new_names[text] or quotes.ERASED
        for name in search.new_names:
            text = text.replace(repr(name), repr(quotes.ERASED))
        return quote.sub(quotes.ERASED, text)

    with search.reader.storage.catalog.writing() as db:
        erasures.redact(db, search.reader.dataset, redacted)


def _texts(saved: Any) -> Iterator[str]:
    """Yield every text in a saved profile."""
    if isinstance(saved, str):
        yield saved
    elif isinstance(saved, dict | list):
        for each in [*saved, *saved.values()] if isinstance(saved, dict) else saved:
            yield from _texts(each)
