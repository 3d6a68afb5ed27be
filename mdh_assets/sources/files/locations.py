"""Finding the files that a path or a glob names, on disk or in S3, and loading their bytes."""

from __future__ import annotations

import glob
import os
import re
import stat
import time
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.fs

from mdh_assets.core import filesystems
from mdh_assets.core.errors import SourceError, Unavailable, suggest
from mdh_assets.sources.files import writers

_WAIT_SECONDS = 2.0


@dataclass(frozen=True)
class FileInfo:
    """A file as it was when it was found. `stamp` changes whenever the file is written.

    Its repr feeds a stored token, so renaming the class or a field would make every `File` look changed.
    """

    place: str
    size: int
    stamp: int

    @classmethod
    def of(cls, place: str) -> FileInfo | None:
        """Return the file at this path, or None if there is none."""
        if "://" in place:
            return next(iter(_find_objects(place, exact=True)), None)
        try:
            found = os.stat(place)  # noqa: PTH116
        except (FileNotFoundError, NotADirectoryError):
            return None
        # Unlike the time of modification, the time of change cannot be set back by `cp -p` or rsync.
        return cls(place, found.st_size, found.st_ctime_ns) if stat.S_ISREG(found.st_mode) else None

    @property
    def suffix(self) -> str:
        return Path(self.place.lower().removesuffix(".gz")).suffix

    def load(self) -> pa.Buffer:
        """Return the file's bytes, or raise `Unavailable` if it has changed since it was found."""
        fs, path, remote = filesystems.resolve(self.place)
        try:
            with fs.open_input_file(path) as file:
                data = file.read_buffer()
        except OSError as error:
            kind = Unavailable if remote else SourceError
            raise kind(f"{self.place} cannot be read: {error}. Check the path and its permissions.") from None
        if FileInfo.of(self.place) != self:
            raise Unavailable(f"{self.place} changed while it was being read. Run again once it is complete.")
        return data


def find(pattern: str) -> list[FileInfo]:
    """Return the matching files in order of name. A local glob skips hidden files and spreadsheets' lock files."""
    if "://" in pattern:
        return _find_objects(pattern, exact=not glob.has_magic(pattern))
    path = str(Path(pattern).expanduser())
    if exact := FileInfo.of(path):
        return [exact]
    matches = sorted(place for place in glob.glob(path, recursive=True) if "/~$" not in f"/{place}")  # noqa: PTH207
    return list(filter(None, map(FileInfo.of, matches)))


def find_complete(pattern: str) -> list[FileInfo]:
    """Return the matching files once none is open for writing. Raise `Unavailable` if one still is after a short wait.

    A writer that begins later changes the file's stamp, which `FileInfo.load` notices.
    """
    deadline = time.monotonic() + _WAIT_SECONDS
    while True:
        files = find(pattern)
        if (writer := writers.find([file.place for file in files])) is None:
            return files
        if time.monotonic() >= deadline:
            raise Unavailable(
                f"{writer.place} is still open for writing in {writer.program}, so it may be incomplete. "
                "Run again once it is closed, or read a copy if it always stays open."
            )
        time.sleep(_WAIT_SECONDS / 10)


def _find_objects(pattern: str, exact: bool) -> list[FileInfo]:
    from fsspec.utils import glob_translate

    fs, path, scheme = filesystems.resolve(pattern)
    try:
        if exact:
            found = [fs.get_file_info(path)]
        else:
            folder = re.split(r"[*?[]", path)[0].rpartition("/")[0]
            listed = fs.get_file_info(pyarrow.fs.FileSelector(folder, allow_not_found=True, recursive=True))
            wanted = re.compile(glob_translate(path))
            found = [info for info in listed if wanted.match(info.path)]
    except OSError as error:
        raise Unavailable(f"{pattern} cannot be listed: {error}. Check the AWS_ settings.") from None
    files = (FileInfo(scheme + info.path, info.size, info.mtime_ns) for info in found if info.is_file)
    return sorted(files, key=lambda file: file.place)


def not_found(pattern: str) -> SourceError:
    """Return the error for a pattern that matches no file."""
    if "://" in pattern:
        return SourceError(f"There is no file {pattern}. Check the bucket and the key.")
    path = Path(pattern).expanduser()
    if path.is_dir():
        return SourceError(f"{path} is a folder, and cannot be read. Name its files, as in '{path / '*.csv'}'.")
    near = suggest(path.name, (other.name for other in path.parent.glob("*")))
    return SourceError(f"There is no file {path.absolute()}.{near or ' Check the path and the working directory.'}")
