"""Rows that a query returns: all of them, or with a cursor those that raw does not have yet."""

from __future__ import annotations

import hashlib
import logging
from collections.abc import Mapping
from contextlib import suppress
from datetime import timedelta
from typing import Any

import pyarrow as pa

from mdh_assets.core.errors import SourceError, UsageError
from mdh_assets.core.records import Origin
from mdh_assets.core.secrets import Deferred
from mdh_assets.sources.base import Extract, ReadRequest, Source
from mdh_assets.sources.sql import columns, rows
from mdh_assets.sources.sql.cursor import Cursor
from mdh_assets.sources.sql.database import Database, DatabaseUrl
from mdh_assets.sources.sql.query import Query
from mdh_assets.tables import concatenation

log = logging.getLogger(__name__)


class Sql(Source):
    """`url` is a SQLAlchemy URL, or a `dagster.EnvVar` that holds one. `params` fill the query's `:names`.

    `cursor` names a column that grows as rows arrive. Each run then appends the new rows to raw, and finds
    those that came late by up to `lookback`: an hour for times and 1,000 for numbers, unless given.
    """

    is_remote = True

    def __init__(
        self,
        url: DatabaseUrl,
        query: str,
        *,
        params: Mapping[str, Any] | None = None,
        cursor: str | None = None,
        lookback: timedelta | float | None = None,
    ) -> None:
        if cursor is None and lookback is not None:
            raise UsageError("lookback= applies to a cursor. Add cursor=, or leave it out to read every row.")
        # An EnvVar is also a str, whose text is the variable's name.
        self._url = url if isinstance(url, Deferred) else Database(url).url
        self._query = Query(query, params or {})
        self._cursor = None if cursor is None else Cursor(cursor, lookback)

    def __repr__(self) -> str:
        return self.describe()

    def describe(self) -> str:
        place = "a URL from the environment" if isinstance(self._url, Deferred) else Database(self._url).place
        return f"Sql({place}: {self._query})"

    def read(self, request: ReadRequest) -> Extract:
        database, values = Database(self._url), self._query.values(request.partition)
        identity = self._identity(database, values)
        if self._cursor is None:
            table = self._whole(database, values)
            added, token = table.num_rows, rows.token(table, identity)
        else:
            token = None
            # The token must be older than the rows. Whatever fails here fails below too, with more to say.
            with suppress(SourceError):
                token = self.probe(request)
            table, added = self._appended(database, values, self._cursor, self._stored(request, identity))
        return Extract(table, [Origin("sql", f"{database.place}: {self._query}", added, identity)], token)

    def probe(self, request: ReadRequest) -> str:
        """A token that changes when the query has new rows. It quotes no cell, so it may be logged."""
        database, values = Database(self._url), self._query.values(request.partition)
        if self._cursor is None:
            table = self._whole(database, values)
        else:
            table = database.fetch(self._query.wrapped(self._cursor.summary(database)), values)
        return rows.token(table, self._identity(database, values))

    def _identity(self, database: Database, values: Mapping[str, Any]) -> str:
        """Raw is appended to only by the read that began it."""
        read = (database.identity, self._query.text, sorted(values.items()), self._cursor and self._cursor.column)
        return hashlib.sha256(repr(read).encode()).hexdigest()

    def _stored(self, request: ReadRequest, identity: str) -> pa.Table | None:
        if (previous := request.previous()) is None:
            return None
        if [origin.sha256 for origin in previous.origins] != [identity]:
            log.warning("%s: the database, query, parameters or cursor changed, so raw starts afresh", self)
            return None
        return previous.table

    def _whole(self, database: Database, values: Mapping[str, Any]) -> pa.Table:
        table = database.fetch(self._query.text, values)
        if self._cursor is not None:
            self._cursor.check(table, database)
            return rows.in_order(table, first=self._cursor.column)
        return table if self._query.is_ordered else rows.in_order(table)

    def _appended(
        self, database: Database, values: Mapping[str, Any], cursor: Cursor, stored: pa.Table | None
    ) -> tuple[pa.Table, int]:
        """All of raw, and how many of its rows are new."""
        if stored is not None and (window := cursor.window(stored, database)):
            condition, floor = window
            fetched = database.fetch(self._query.wrapped("*", condition), {**values, **floor})
            if set(fetched.column_names) == set(stored.column_names) and columns.alike(stored, fetched):
                return _append(stored, fetched, cursor, database)
        fetched = self._whole(database, values)
        if stored is None or not stored.num_rows:
            return fetched, fetched.num_rows
        if not columns.alike(stored, fetched):
            log.warning("%s: a column changed its type, so raw starts afresh", self)
            return fetched, fetched.num_rows
        return _refill(stored, fetched)


def _append(stored: pa.Table, fetched: pa.Table, cursor: Cursor, database: Database) -> tuple[pa.Table, int]:
    before, fetched = columns.agree(stored, fetched)
    new = rows.without(fetched, before, by=cursor.column)
    if not new.num_rows:
        return stored, 0
    table = concatenation.concatenate([before, rows.in_order(new, first=cursor.column)])
    cursor.check(table, database)
    return table, new.num_rows


def _refill(stored: pa.Table, fetched: pa.Table) -> tuple[pa.Table, int]:
    """Every row in the query's present columns, below the stored rows that the database no longer has.

    Padding the stored rows with nulls instead would misstate them, and double them at the next look-back.
    """
    shared = [name for name in fetched.column_names if name in stored.column_names]
    before, fetched = columns.agree(stored.select(shared), fetched)
    gone = rows.without(before, fetched.select(shared))
    table = concatenation.concatenate([fetched.slice(0, 0), gone, fetched]) if gone.num_rows else fetched
    return table, table.num_rows - stored.num_rows
