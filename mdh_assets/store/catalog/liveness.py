"""Tells a running attempt from one whose process was killed, and so could not say that it ended."""

from __future__ import annotations

import os
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any, Literal

import psutil
import sqlalchemy as sa

from mdh_assets.core.errors import MdhError
from mdh_assets.core.records import Status
from mdh_assets.store.catalog import tables as t
from mdh_assets.store.catalog.connection import Catalog

_BEAT = timedelta(seconds=30)
_SILENCE = timedelta(minutes=10)


def host() -> str:
    """Return a name within which a process id means one process. Containers may share a host name."""
    namespace = Path("/proc/self/ns/pid")
    return f"{socket.gethostname()} {namespace.stat().st_ino}" if namespace.exists() else socket.gethostname()


def status(attempt: sa.Row[Any]) -> Status:
    """Return the status of an attempt or a retrain. Each reader works out `killed` anew, as readers may not write."""
    recorded: Status = attempt.status
    if recorded != "running":
        return recorded
    gone = attempt.host == host() and not _is_alive(attempt.pid)
    return "killed" if gone or datetime.now(UTC) - attempt.alive_at > _SILENCE else "running"


def _is_alive(pid: int) -> bool:
    try:
        return bool(psutil.Process(pid).status() != psutil.STATUS_ZOMBIE)
    except psutil.NoSuchProcess:
        return False


def this_process() -> dict[str, Any]:
    """Return the columns that mark an attempt or a retrain as running here and now."""
    return {"host": host(), "pid": os.getpid(), "alive_at": datetime.now(UTC)}


@contextmanager
def heartbeat(catalog: Catalog, of: Literal["attempts", "retrains"], row_id: int) -> Iterator[None]:
    """Show other machines, at intervals, that an attempt or a retrain is still running."""
    ended = threading.Event()

    def beat() -> None:
        while not ended.wait(_BEAT.total_seconds()):
            with suppress(MdhError), catalog.writing() as db:
                db.execute(sa.update(t.metadata.tables[of]).filter_by(id=row_id).values(alive_at=datetime.now(UTC)))

    threading.Thread(target=beat, daemon=True).start()
    try:
        yield
    finally:
        ended.set()
