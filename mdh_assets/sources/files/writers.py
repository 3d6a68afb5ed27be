"""Tells whether a program still has a file open for writing. Only Linux shows that, so elsewhere none is found."""

from __future__ import annotations

import errno
import os
import signal
import stat
import sys
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

_PROCESSES = "/proc"
# A network file system may refuse a lease on a file that nobody is writing.
_LOCAL = ("bcachefs", "btrfs", "ext2", "ext3", "ext4", "f2fs", "overlay", "tmpfs", "xfs", "zfs")


@dataclass(frozen=True)
class Writer:
    """A file that is open for writing. `pid` is None if the process that has it open cannot be seen."""

    place: str
    pid: int | None

    @property
    def program(self) -> str:
        if self.pid == os.getpid():
            return "this program"
        with suppress(psutil.Error):
            if self.pid is not None:
                return f"{psutil.Process(self.pid).name()} (process {self.pid})"
        return "another program"


@dataclass(frozen=True)
class _Handle:
    pid: int
    number: str
    flags: int


def find(places: Sequence[str]) -> Writer | None:
    """Return the writer of one of these files, or None if there is no sign of one."""
    if sys.platform != "linux":
        return None
    # The kernel answers for one file at once. The processes are searched only where it does not say no.
    answers = {place: _is_open_for_writing(place) for place in places if "://" not in place}
    doubtful = {os.path.realpath(place): place for place, answer in answers.items() if answer is not False}
    if not doubtful:
        return None
    handles: dict[str, list[_Handle]] = {}
    for path, handle in _writing_handles(doubtful):
        handles.setdefault(path, []).append(handle)
    mounts = _mounts() if any(answers.values()) else []
    for path, place in doubtful.items():
        for handle in handles.get(path, ()):
            if not _is_handed_over(handle, handles[path]):
                return Writer(place, handle.pid)
        if answers[place] and path not in handles and _is_local(path, mounts):
            return Writer(place, None)
    return None


def _is_open_for_writing(place: str) -> bool | None:
    """Ask for a read lease, which Linux refuses while anyone can write. Return None if it may not be asked for."""
    import fcntl

    try:
        descriptor = os.open(place, os.O_RDONLY | os.O_NONBLOCK)
    except OSError:
        return None
    try:
        # A writer that arrives during the lease sends a signal. SIGURG is ignored, where the usual SIGIO would kill.
        fcntl.fcntl(descriptor, fcntl.F_SETSIG, signal.SIGURG)
        fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_UNLCK)
    except OSError as error:
        return True if error.errno == errno.EAGAIN else None
    finally:
        os.close(descriptor)
    return False


def _writing_handles(paths: Collection[str]) -> Iterator[tuple[str, _Handle]]:
    """Yield the handles that can write to these files. `psutil` is several times slower, as it looks at every file."""
    for pid in filter(str.isdigit, _listing(_PROCESSES)):
        for number in _listing(f"{_PROCESSES}/{pid}/fd"):
            link = f"{_PROCESSES}/{pid}/fd/{number}"
            try:
                if (path := os.readlink(link)) not in paths or not os.lstat(link).st_mode & stat.S_IWUSR:  # noqa: PTH115
                    continue
                details = Path(_PROCESSES, pid, "fdinfo", number).read_text()
                flags = int(details.split("flags:")[1].split()[0], 8)
            except (OSError, IndexError):
                continue
            yield path, _Handle(int(pid), number, flags)


def _listing(folder: str) -> list[str]:
    try:
        return os.listdir(folder)  # noqa: PTH208
    except OSError:
        return []


def _is_handed_over(handle: _Handle, all_handles: Sequence[_Handle]) -> bool:
    """Return whether this is a temporary file of this program, or of the one that started it.

    Closing a `NamedTemporaryFile` deletes it, so it has to be read while it is open. Its flags tell it from a file
    that `open` has opened. A forked worker has a copy of the same handle.
    """
    temporary = os.O_RDWR | os.O_NOFOLLOW | os.O_CLOEXEC
    if handle.flags & temporary != temporary:
        return False
    family = {os.getpid()}
    with suppress(psutil.Error):
        family |= {parent.pid for parent in psutil.Process().parents()}
    return any(_Handle(pid, handle.number, handle.flags) in all_handles for pid in family)


def _mounts() -> list[tuple[str, str]]:
    """Return each mount's folder and file system, with the one that covers the others last."""
    try:
        mounts = [(mount.mountpoint.rstrip("/"), mount.fstype) for mount in psutil.disk_partitions(all=True)]
    except OSError:
        return []
    return sorted(mounts, key=lambda mount: len(mount[0]))


def _is_local(path: str, mounts: Sequence[tuple[str, str]]) -> bool:
    return next((kind in _LOCAL for folder, kind in reversed(mounts) if f"{path}/".startswith(f"{folder}/")), False)
