"""The SQLite or Postgres database behind a catalog: its URL, its transactions, and what its faults mean."""

from __future__ import annotations

import errno
import os
import signal
import socket
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import closing, contextmanager, suppress
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import Any, TypeVar

import sqlalchemy as sa

from mdh_assets.core import secrets
from mdh_assets.core.errors import Damaged, Unavailable, UsageError

_NOT_PERMITTED = ("42501", "25006", "SQLITE_READONLY")
T = TypeVar("T")

CONNECT_SECONDS = 10
SILENCE_SECONDS = 20.0
"""How long a statement may wait while the server gives no sign of working on it."""
# Whoever meets a silent server goes on to record that, or to try again. Those connections must not each wait in full.
_HURRIED_CONNECT_SECONDS, _HURRIED_FOR_SECONDS = 3, 60
_KEEPALIVES = {"keepalives_idle": 10, "keepalives_interval": 5, "keepalives_count": 3, "tcp_user_timeout": 30_000}
_interrupted = threading.Event()


class Disconnected(Unavailable):
    """The connection to Postgres was lost or refused, so the same work may succeed on a new one."""


class Silent(Exception):
    """A Postgres server stopped answering. It is raised as an error of the driver, which SQLAlchemy then wraps."""


class NotPermitted(UsageError):
    """The catalog's user may not do this, as when a reader tries to write."""


class Database:
    """`file` is the SQLite file, and is None for Postgres. Nothing is opened before the first transaction."""

    def __init__(self, url: str | Path) -> None:
        if isinstance(url, str):
            secrets.check_url(url, "The catalog URL")
        try:
            self.url = sa.URL.create("sqlite", database=str(url)) if isinstance(url, Path) else sa.make_url(url)
            if self.url.drivername in ("postgres", "postgresql"):
                self.url = self.url.set(drivername="postgresql+psycopg2")
            self.file = Path(self.url.database or "") if self.url.get_backend_name() == "sqlite" else None
            if not (self.file or self.url.get_backend_name() == "postgresql"):
                raise ValueError
            # The password is for the catalog that the environment names, and no other server is offered it.
            if url == os.environ.get("MDH_CATALOG_URL") and not self.file and self.url.password is None:
                self.url = self.url.set(password=os.environ.get("MDH_CATALOG_PASSWORD") or None)
            _engine(self.url, os.getpid())
        except (sa.exc.ArgumentError, ValueError, ImportError):
            raise UsageError(
                "The catalog URL cannot be used. Set MDH_CATALOG_URL to a URL such as "
                "postgresql://user:password@host/database or sqlite:////data/catalog.db."
            ) from None

    @property
    def place(self) -> str:
        return str(self.file.parent if self.file else self.url.set(query={}))

    def execute_alone(self, statement: str) -> None:
        """Run a statement, such as VACUUM, that cannot run in a transaction."""
        with self._translating(), _engine(self.url, os.getpid()).connect() as db:
            db.execution_options(isolation_level="AUTOCOMMIT").exec_driver_sql(statement)

    @contextmanager
    def transaction(self, write: bool) -> Iterator[sa.Connection]:
        with self._translating(), _engine(self.url, os.getpid()).connect() as db, db.begin():
            if self.file:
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
                raise NotPermitted(f"{cause} Use credentials that allow this.") from None
            if error.connection_invalidated or isinstance(error, sa.exc.OperationalError):
                is_silent = isinstance(error.orig, Silent)
                kind = Unavailable if self.file or is_silent else Disconnected
                failure = kind(f"{cause} Check its disk, permissions or server, and try again.")
                failure.has_waited = is_silent
                raise failure from None
            if type(error) is sa.exc.DatabaseError:
                raise Damaged(f"{cause} It is damaged: restore it from a copy.") from None
            raise


@lru_cache(maxsize=16)
def _engine(url: sa.URL, pid: int) -> sa.Engine:
    """Return this process's engine. A forked process must not share its parent's connections."""
    if url.get_backend_name() != "sqlite":
        engine = sa.create_engine(url, hide_parameters=True, pool_pre_ping=True, pool_size=2)
        Watchdog(engine, is_one_server=True)
        return engine
    engine = sa.create_engine(
        url, poolclass=sa.NullPool, hide_parameters=True, connect_args={"timeout": 60, "isolation_level": None}
    )

    @sa.event.listens_for(engine, "connect")
    def configure(connection: Any, _: Any) -> None:
        connection.execute("PRAGMA foreign_keys = ON")
        connection.execute("PRAGMA synchronous = EXTRA")

    return engine


class Watchdog:
    """Makes an engine's waits for Postgres end on Ctrl-C, and when the server goes silent.

    A time limit would also cut off a long VACUUM, or a wait for a lock. So each call to the driver runs on a thread,
    and if it takes long, a second connection asks whether the server is still at work. psycopg2's own wait callback
    is of no use here, since it would apply to Dagster's connections too.

    Args:
        engine: The engine to watch.
        is_one_server: Whether every connection reaches the same server, which can then be asked about another session.

    Attributes:
        settings: The driver's arguments for a connection.
    """

    def __init__(self, engine: sa.Engine, is_one_server: bool) -> None:
        _, given = engine.dialect.create_connect_args(engine.url)
        self.settings: dict[str, Any] = {"connect_timeout": CONNECT_SECONDS, **_KEEPALIVES, **given}
        self._engine, self._is_one_server, self._hurried_until = engine, is_one_server, 0.0
        if engine.driver == "psycopg2":
            sa.event.listen(engine, "do_connect", lambda *_: self._connect())

    def run(self, work: Callable[[], T], abandon: Callable[[], object], session: int | None = None) -> T:
        """Return what `work` returns. If the wait for it ends early, call `abandon`, which should make it stop."""
        result, answer, heard_at = _on_thread(work), None, time.monotonic()
        is_main = threading.current_thread() is threading.main_thread()
        try:
            while not wait([result], SILENCE_SECONDS / 8).done:
                if _interrupted.is_set() and not is_main:
                    raise KeyboardInterrupt
                if answer and answer.done() and answer.result():
                    heard_at = time.monotonic()
                if time.monotonic() - heard_at > SILENCE_SECONDS:
                    if session and self._is_one_server:
                        _on_thread(partial(self._end_session, session))
                    raise _silence(SILENCE_SECONDS)
                if answer is None or answer.done():
                    answer = _on_thread(partial(self._is_at_work, session))
        except BaseException:
            self._hurried_until = time.monotonic() + _HURRIED_FOR_SECONDS
            abandon()
            # Each idle connection to a silent server would cost another full wait.
            self._engine.dispose()
            wait([result], 1)
            raise
        return result.result()

    def _connect(self) -> Any:
        import psycopg2

        began, settings = time.monotonic(), dict(self.settings)
        if hurried := began < self._hurried_until:
            settings["connect_timeout"] = _HURRIED_CONNECT_SECONDS
        try:
            connection = _on_thread(partial(psycopg2.connect, connection_factory=_connection_class(), **settings))
            connection.result().watchdog, self._hurried_until = self, 0.0
            return connection.result()
        except psycopg2.OperationalError as error:
            if not _has_timed_out(began, settings):
                raise
            if not hurried:
                self._hurried_until = time.monotonic() + _HURRIED_FOR_SECONDS
            raise _silence(time.monotonic() - began) from error

    def _is_at_work(self, session: int | None) -> bool:
        """Return whether the server answers and, where it can tell, is working on the session's statement."""
        import psycopg2

        began = time.monotonic()
        try:
            with closing(psycopg2.connect(**self.settings)) as connection, connection.cursor() as cursor:
                cursor.execute(
                    "SELECT pg_backend_pid(), EXISTS (SELECT FROM pg_stat_activity "
                    "WHERE pid = %s AND coalesce(state, '') NOT LIKE 'idle%%')",
                    [session],
                )
                own, is_busy = cursor.fetchone()
                # A pooler makes up the ids of its sessions, so the server does not know them.
                can_tell = session and self._is_one_server and own == connection.get_backend_pid()
                return bool(is_busy or not can_tell)
        except psycopg2.Error as error:
            # A server that turns the question away, as when it has too many connections, has answered.
            return not _has_timed_out(began, self.settings) and os.strerror(errno.ECONNREFUSED) not in str(error)

    def _end_session(self, session: int) -> None:
        """End a session whose connection was lost without the server's knowledge, or it would keep its locks."""
        import psycopg2

        with closing(psycopg2.connect(**self.settings)) as connection, connection.cursor() as cursor:
            cursor.execute(
                "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE pid = %s AND usename = session_user "
                "AND datname = current_database() AND state LIKE 'idle in transaction%%' AND pg_backend_pid() = %s",
                [session, connection.get_backend_pid()],
            )


def let_ctrl_c_end_every_wait() -> None:
    """Make Ctrl-C end the long waits of other threads too, which Python does not interrupt. This is for a command.

    The signal is read from Python's wake-up socket, because Dagster replaces the signal's handler during a run.
    """
    reader, writer = socket.socketpair()
    writer.setblocking(False)
    signal.set_wakeup_fd(writer.fileno(), warn_on_full_buffer=False)
    # A forked worker's signals are its own.
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=partial(signal.set_wakeup_fd, -1))

    def listen() -> None:
        with reader, writer:
            while True:
                if signal.SIGINT in reader.recv(64):
                    _interrupted.set()

    _on_thread(listen)


def _has_timed_out(began: float, settings: dict[str, Any]) -> bool:
    limit = str(settings["connect_timeout"])
    return limit.isdigit() and time.monotonic() - began > int(limit) - 0.5 > 0


def _on_thread(work: Callable[[], T]) -> Future[T]:
    """Start the work on a thread that, unlike an executor's, does not keep the process from ending."""
    result: Future[T] = Future()

    def run() -> None:
        try:
            result.set_result(work())
        except BaseException as error:
            result.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return result


def _silence(seconds: float) -> Exception:
    import psycopg2

    class NoAnswer(Silent, psycopg2.OperationalError):  # type: ignore[misc]
        pass

    return NoAnswer(f"the server gave no answer for {seconds:.0f} seconds")


@cache
def _connection_class() -> type:
    """Return a class of connection whose calls go through its watchdog. A SQLite hub never imports the driver."""
    from psycopg2 import extensions

    class Cursor(extensions.cursor):  # type: ignore[misc]
        def execute(self, *arguments: Any) -> Any:
            return self.connection.watched(partial(super().execute, *arguments))

        def executemany(self, *arguments: Any) -> Any:
            return self.connection.watched(partial(super().executemany, *arguments))

    class Connection(extensions.connection):  # type: ignore[misc]
        watchdog: Watchdog

        def cursor(self, *arguments: Any, **options: Any) -> Any:
            return super().cursor(*arguments, **{"cursor_factory": Cursor, **options})

        def commit(self) -> None:
            self.watched(super().commit)

        def rollback(self) -> None:
            if self.closed or self.status != extensions.STATUS_READY:
                self.watched(super().rollback)

        def watched(self, work: Callable[[], T]) -> T:
            return work() if self.closed else self.watchdog.run(work, self._cut, self.get_backend_pid())

        def _cut(self) -> None:
            """Shut the socket, so that the call that waits on it fails."""
            with suppress(OSError, self.Error), socket.socket(fileno=socket.dup(self.fileno())) as line:
                line.shutdown(socket.SHUT_RDWR)

    return Connection
