"""The `Sql` source, which reads all of a query's rows or, with a cursor, those that the raw stage lacks."""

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
    """A source that reads the result of a query, either whole or only its new rows.

    Rows are sorted by all their columns, so that the same rows make the same version. A query without a cursor keeps
    the order of its own `ORDER BY`.

    Example:
        ```python
        source = mdh.Sql(
            dg.EnvVar("SHOP_URL"),
            "SELECT id, text, created_at FROM reviews WHERE country IN :countries",
            params={"countries": ["FR", "DE"]},
            cursor="created_at",
        )
        ```

    Args:
        url: A SQLAlchemy URL, or a `dagster.EnvVar` that holds one and is looked up at each read. The drivers for
            Postgres and SQLite are included.
        query: One `SELECT` or `WITH` query. In a partitioned pipeline it may use `:partition`, `:partition_start` and
            `:partition_end`. Its text is recorded and logged, so keep secrets out of it.
        params: The values of the query's `:names`. A list fills `IN :name`.
        cursor: A column of times or numbers that grows as rows arrive. With it, each run appends the new rows to the
            raw stage. Without it, each run replaces the raw stage.
        lookback: How far behind the highest stored cursor a late row is still found: a `timedelta` for times (one hour
            by default) or a number for numbers (1,000 by default). For dates it is rounded up to whole days.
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
            table = self._fetch_all(database, values)
            added, token = table.num_rows, rows.token(table, identity)
        else:
            token = None
            # The token is taken first, so that rows which arrive during the read still count as new. If the probe
            # fails, the read fails too, with a better message.
            with suppress(SourceError):
                token = self.probe(request)
            table, added = self._fetch_new(database, values, self._cursor, self._stored_rows(request, identity))
        return Extract(table, [Origin("sql", f"{database.place}: {self._query}", added, identity)], token)

    def probe(self, request: ReadRequest) -> str:
        """Return a token that changes when the query has new rows. It holds no cell, so it may be logged."""
        database, values = Database(self._url), self._query.values(request.partition)
        if self._cursor is None:
            table = self._fetch_all(database, values)
        else:
            table = database.fetch(self._query.wrapped(self._cursor.summary(database)), values)
        return rows.token(table, self._identity(database, values))

    def _identity(self, database: Database, values: Mapping[str, Any]) -> str:
        """Return a hash of the database, query, parameters and cursor.

        The hash is stored with the raw stage, and a later run appends to that stage only if its own hash is the same.
        """
        read = (database.identity, self._query.text, sorted(values.items()), self._cursor and self._cursor.column)
        return hashlib.sha256(repr(read).encode()).hexdigest()

    def _stored_rows(self, request: ReadRequest, identity: str) -> pa.Table | None:
        """Return the raw stage to append to, or None if there is none or a different query made it."""
        if (previous := request.previous()) is None:
            return None
        if [origin.sha256 for origin in previous.origins] != [identity]:
            log.warning("%s: the database, query, parameters or cursor changed, so raw starts afresh", self)
            return None
        return previous.table

    def _fetch_all(self, database: Database, values: Mapping[str, Any]) -> pa.Table:
        table = database.fetch(self._query.text, values)
        if self._cursor is not None:
            self._cursor.check(table, database)
            return rows.sort(table, first=self._cursor.column)
        return table if self._query.is_ordered else rows.sort(table)

    def _fetch_new(
        self, database: Database, values: Mapping[str, Any], cursor: Cursor, stored: pa.Table | None
    ) -> tuple[pa.Table, int]:
        """Return the whole raw stage with the new rows in it, and how many rows are new."""
        if stored is not None and (window := cursor.window(stored, database)):
            condition, floor = window
            fetched = database.fetch(self._query.wrapped("*", condition), {**values, **floor})
            if set(fetched.column_names) == set(stored.column_names) and columns.are_compatible(stored, fetched):
                return _append(stored, fetched, cursor, database)
        fetched = self._fetch_all(database, values)
        if stored is None or not stored.num_rows:
            return fetched, fetched.num_rows
        if not columns.are_compatible(stored, fetched):
            log.warning("%s: a column changed its type, so raw starts afresh", self)
            return fetched, fetched.num_rows
        return _merge_full_read(stored, fetched)


def _append(stored: pa.Table, fetched: pa.Table, cursor: Cursor, database: Database) -> tuple[pa.Table, int]:
    """Return the stored rows followed by the fetched rows that are not among them, and how many those are."""
    before, fetched = columns.unify_types(stored, fetched)
    new = rows.subtract(fetched, before, by=cursor.column)
    if not new.num_rows:
        return stored, 0
    table = concatenation.concatenate([before, rows.sort(new, first=cursor.column)])
    cursor.check(table, database)
    return table, new.num_rows


def _merge_full_read(stored: pa.Table, fetched: pa.Table) -> tuple[pa.Table, int]:
    """Return the stored rows that the database no longer has, followed by all fetched rows, and the growth in rows.

    This is used when the cursor cannot narrow the read, as after a column was added. Padding the stored rows with nulls
    instead would misstate them, and the next look-back would add them a second time.
    """
    shared = [name for name in fetched.column_names if name in stored.column_names]
    before, fetched = columns.unify_types(stored.select(shared), fetched)
    gone = rows.subtract(before, fetched.select(shared))
    table = concatenation.concatenate([fetched.slice(0, 0), gone, fetched]) if gone.num_rows else fetched
    return table, table.num_rows - stored.num_rows
