"""The connection to the catalog, its transactions, and the check of its format."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from importlib import import_module
from pathlib import Path
from typing import Any, TypeVar

import sqlalchemy as sa
import tenacity

from mdh_assets.core.errors import Damaged, NotFound, Unavailable, UsageError
from mdh_assets.store.catalog import tables as t

FORMAT = max(file.name[:4] for file in (Path(__file__).parent / "migrations" / "versions").glob("[0-9]*.py"))
"""The newest stored format, which is the number of the last migration."""
T = TypeVar("T")
Connection = sa.Connection
_MIGRATION_LOCK = 0x6D6468
_NOT_PERMITTED = ("42501", "25006", "SQLITE_READONLY")

# Alembic keeps the running migration in module globals.
_migrating = threading.Lock()


class _Disconnected(Unavailable):
    pass


class Catalog:
    """A catalog at a URL, or in a SQLite file. It connects on first use, and only a write creates it."""

    def __init__(self, url: str | Path) -> None:
        try:
            self.url = sa.URL.create("sqlite", database=str(url)) if isinstance(url, Path) else sa.make_url(url)
            if self.url.drivername in ("postgres", "postgresql"):
                self.url = self.url.set(drivername="postgresql+psycopg2")
            self._file = Path(self.url.database or "") if self.url.get_backend_name() == "sqlite" else None
            if not (self._file or self.url.get_backend_name() == "postgresql"):
                raise ValueError
            _engine(self.url, os.getpid())
        except (sa.exc.ArgumentError, ValueError, ImportError):
            raise UsageError(
                "The catalog URL cannot be used. Set MDH_CATALOG_URL to a URL such as "
                "postgresql://user:password@host/database or sqlite:////data/catalog.db."
            ) from None
        self._current = False

    @property
    def place(self) -> str:
        return str(self._file.parent if self._file else self.url.set(query={}))

    def check_exists(self) -> None:
        self._open(create=False)

    def create(self) -> None:
        self._open(create=True)

    @contextmanager
    def reading(self) -> Iterator[sa.Connection]:
        """Open a transaction that sees one consistent state of the catalog."""
        self._open(create=False)
        with self._transaction(write=False) as db:
            yield db

    @contextmanager
    def writing(self, dry_run: bool = False) -> Iterator[Connection]:
        """Open a transaction that writes. A `dry_run` is rolled back at its end, and never creates the catalog."""
        self._open(create=not dry_run)
        with self._transaction(write=True) as db:
            yield db
            if dry_run:
                db.rollback()

    def write(self, work: Callable[[Connection], T], dry_run: bool = False) -> T:
        """Call `work` in a transaction, and call it again if the connection is lost.

        The first commit may have got through, so `work` must be safe to repeat.
        """
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(_Disconnected),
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
        with self._translating(), _engine(self.url, os.getpid()).connect() as db:
            names = "" if self._file else f" FULL {', '.join(table.name for table in tables)}"
            db.execution_options(isolation_level="AUTOCOMMIT").exec_driver_sql(f"VACUUM{names}")

    @contextmanager
    def _transaction(self, write: bool) -> Iterator[sa.Connection]:
        with self._translating(), _engine(self.url, os.getpid()).connect() as db, db.begin():
            if self._file:
                # Taking the write lock first makes writers queue, where upgrading a read lock would fail.
                db.exec_driver_sql("BEGIN IMMEDIATE" if write else "BEGIN")
            elif not write:
                db.exec_driver_sql("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ READ ONLY")
            yield db

    @contextmanager
    def _translating(self) -> Iterator[None]:
        try:
            yield
        except sa.exc.DBAPIError as error:
            cause = f"The catalog at {self.place} failed: {str(error.orig).strip().splitlines()[0]}."
            code = getattr(error.orig, "pgcode", None) or getattr(error.orig, "sqlite_errorname", "")
            if code.startswith(_NOT_PERMITTED):
                raise UsageError(f"{cause} Use credentials that allow this.") from None
            if error.connection_invalidated or isinstance(error, sa.exc.OperationalError):
                kind = Unavailable if self._file else _Disconnected
                raise kind(f"{cause} Check its disk, permissions or server, and try again.") from None
            if type(error) is sa.exc.DatabaseError:
                raise Damaged(f"{cause} It is damaged: restore it from a copy.") from None
            raise

    def _open(self, create: bool) -> None:
        if self._current:
            return
        found = None
        if not self._file or self._file.exists():
            with self._transaction(write=False) as db:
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
        with _migrating, self._transaction(write=True) as db:
            if not self._file:
                db.execute(sa.select(sa.func.pg_advisory_xact_lock(_MIGRATION_LOCK)))
            settings = config.Config(attributes={"connection": db})
            settings.set_main_option("script_location", "mdh_assets.store.catalog:migrations")
            command.upgrade(settings, FORMAT)


@lru_cache(maxsize=16)
def _engine(url: sa.URL, pid: int) -> sa.Engine:
    """Return this process's engine. A forked process must not share its parent's connections."""
    if url.get_backend_name() != "sqlite":
        return sa.create_engine(url, hide_parameters=True, pool_pre_ping=True, pool_size=2)
    engine = sa.create_engine(
        url, poolclass=sa.NullPool, hide_parameters=True, connect_args={"timeout": 60, "isolation_level": None}
    )

    @sa.event.listens_for(engine, "connect")
    def configure(connection: Any, _: Any) -> None:
        connection.execute("PRAGMA foreign_keys = ON")
        connection.execute("PRAGMA synchronous = EXTRA")

    return engine


def insert_missing(db: sa.Connection, table: sa.Table, **values: Any) -> None:
    """Insert a row unless it is there, even if another writer is inserting it at this moment."""
    insert = import_module(f"sqlalchemy.dialects.{db.dialect.name}").insert
    db.execute(insert(table).values(**values).on_conflict_do_nothing())


def among(column: sa.ColumnElement[Any], values: Collection[Any]) -> sa.ColumnElement[bool]:
    """Return `column IN values` with the values inlined, since databases limit the number of bound parameters."""
    return column.in_(sa.bindparam(None, list(values), column.type, expanding=True, literal_execute=True))
