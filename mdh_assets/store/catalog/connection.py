"""The connection to the catalog, its transactions, and the check of its format."""

from __future__ import annotations

import threading
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any, TypeVar

import sqlalchemy as sa
import tenacity

from mdh_assets.core.errors import NotFound, UsageError
from mdh_assets.store.catalog import tables as t
from mdh_assets.store.catalog.database import Database, Disconnected

FORMAT = max(file.name[:4] for file in (Path(__file__).parent / "migrations" / "versions").glob("[0-9]*.py"))
"""The newest stored format, which is the number of the last migration."""
T = TypeVar("T")
Connection = sa.Connection
_MIGRATION_LOCK = 0x6D6468

# Alembic keeps the running migration in module globals.
_migrating = threading.Lock()


class Catalog:
    """A catalog at a URL, or in a SQLite file. It connects on first use, and only a write creates it."""

    def __init__(self, url: str | Path) -> None:
        self._database = Database(url)
        self.url, self._file = self._database.url, self._database.file
        self._current = False

    @property
    def place(self) -> str:
        return self._database.place

    def check_exists(self) -> None:
        self._open(create=False)

    def create(self) -> None:
        self._open(create=True)

    @contextmanager
    def reading(self) -> Iterator[sa.Connection]:
        """Open a transaction that sees one consistent state of the catalog."""
        self._open(create=False)
        with self._database.transaction(write=False) as db:
            yield db

    @contextmanager
    def writing(self, dry_run: bool = False) -> Iterator[Connection]:
        """Open a transaction that writes. A `dry_run` is rolled back at its end, and never creates the catalog."""
        self._open(create=not dry_run)
        with self._database.transaction(write=True) as db:
            yield db
            if dry_run:
                db.rollback()

    def write(self, work: Callable[[Connection], T], dry_run: bool = False) -> T:
        """Call `work` in a transaction, and call it again if the connection is lost.

        The first commit may have got through, so `work` must be safe to repeat.
        """
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(Disconnected),
            stop=tenacity.stop_after_attempt(5),
            wait=tenacity.wait_exponential(0.1),
            reraise=True,
        )

        def once() -> T:
            with self.writing(dry_run) as db:
                return work(db)

        return retrying(once)

    def compact(self, tables: Sequence[sa.Table] = tuple(t.metadata.sorted_tables)) -> None:
        """Rewrite these tables, so that the database's own files keep no trace of deleted rows."""
        self._database.execute_alone(
            "VACUUM" if self._file else f"VACUUM FULL {', '.join(table.name for table in tables)}"
        )

    def _open(self, create: bool) -> None:
        if self._current:
            return
        found = None
        if not self._file or self._file.exists():
            with self._database.transaction(write=False) as db:
                if sa.inspect(db).has_table("mdh_format"):
                    found = db.scalar(sa.text("SELECT version_num FROM mdh_format"))
        if found is None and not create:
            raise NotFound(
                f"There is no hub at {self.place}. Publish something first with `mdh run` or `mdh put`, "
                "or set MDH_HOME to an existing hub."
            )
        if found is not None and found > FORMAT:
            raise UsageError(
                f"The hub at {self.place} is in format {found}, and this release reads up to {FORMAT}. "
                "Upgrade mdh-assets."
            )
        if found != FORMAT:
            self._migrate()
        self._current = True

    def _migrate(self) -> None:
        from alembic import command, config

        if self._file:
            try:
                self._file.parent.mkdir(parents=True, exist_ok=True)
            except OSError as error:
                raise UsageError(
                    f"A hub cannot be made at {self.place}: {error.strerror}. Set MDH_HOME to a writable folder."
                ) from None
        with _migrating, self._database.transaction(write=True) as db:
            if not self._file:
                db.execute(sa.select(sa.func.pg_advisory_xact_lock(_MIGRATION_LOCK)))
            settings = config.Config(attributes={"connection": db})
            settings.set_main_option("script_location", "mdh_assets.store.catalog:migrations")
            command.upgrade(settings, FORMAT)


def insert_missing(db: sa.Connection, table: sa.Table, **values: Any) -> None:
    """Insert a row unless it is there, even if another writer is inserting it at this moment."""
    insert = import_module(f"sqlalchemy.dialects.{db.dialect.name}").insert
    db.execute(insert(table).values(**values).on_conflict_do_nothing())


def among(column: sa.ColumnElement[Any], values: Collection[Any]) -> sa.ColumnElement[bool]:
    """Return `column IN values` with the values inlined, since databases limit the number of bound parameters."""
    return column.in_(sa.bindparam(None, list(values), column.type, expanding=True, literal_execute=True))
