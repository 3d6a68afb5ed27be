"""The store's side of the journal: checkpoints of the catalog, and the entries that came after them.

catalog/journal.py says what the journal is for. A checkpoint's name has the hub's id, which marks the store as that
hub's. Each file is gzip: one line of JSON about the file, and then the JSON that the catalog gave.
"""

from __future__ import annotations

import gzip
import json
import re
import zlib
from collections.abc import Mapping
from typing import NamedTuple

from mdh_assets.core.errors import Damaged
from mdh_assets.store.catalog import FORMAT
from mdh_assets.store.catalog.journal import Position
from mdh_assets.store.files import StoreFiles

_CHECKPOINTS, _ENTRIES = "_journal/checkpoints", "_journal/entries"
_CHECKPOINT = re.compile(rf"{_CHECKPOINTS}/(\w+)-(\d+)-(\w+)\.gz")
_ANY_FILE = re.compile(r"_journal/(?:checkpoints|entries)/(\w+)-(\d+)\b.*")


class JournalFile(NamedTuple):
    """`catalog` says where the catalog was, for people. `content` is a snapshot, or an entry's changes."""

    token: str
    format: str
    catalog: str
    content: bytes


class StoreJournal:
    def __init__(self, files: StoreFiles) -> None:
        self._files = files

    def checkpoints(self) -> dict[str, Position]:
        """Return the newest checkpoint's position by hub id. There are several ids only if stores have been mixed."""
        names = filter(None, map(_CHECKPOINT.fullmatch, sorted(self._files.listing(_CHECKPOINTS))))
        return {name[1]: Position(int(name[2]), name[3]) for name in names}

    def checkpoint(self, hub_id: str, position: Position) -> JournalFile | None:
        return self._read(_checkpoint_path(hub_id, position))

    def entry(self, hub_id: str, number: int) -> JournalFile | None:
        return self._read(_entry_path(hub_id, number))

    def last_number(self, hub_id: str) -> int:
        """Return the highest number that any file of this hub has. This lists the whole journal."""
        names = map(_ANY_FILE.fullmatch, self._files.listing("_journal"))
        return max(
            (int(name[2]) for name in names if name and name[1] == hub_id and name[0].endswith(".gz")), default=0
        )

    def write_entries(self, hub_id: str, entries: Mapping[Position, bytes], catalog: str) -> None:
        for position, changes in entries.items():
            self._write(_entry_path(hub_id, position.number), JournalFile(position.token, FORMAT, catalog, changes))
        # An erasure may have purged the journal meanwhile, and these entries may quote its rows.
        checkpoint = self.checkpoints().get(hub_id, Position(0, ""))
        self._files.delete(_entry_path(hub_id, number) for number, _ in entries if number <= checkpoint.number)

    def write_checkpoint(self, hub_id: str, position: Position, snapshot: bytes, catalog: str) -> None:
        """Write a checkpoint, and then delete every file that the newest checkpoint replaces."""
        self._write(path := _checkpoint_path(hub_id, position), JournalFile(position.token, FORMAT, catalog, snapshot))
        self._files.sync_folders([path])
        newest = self.checkpoints()[hub_id]
        kept = _checkpoint_path(hub_id, newest)
        names = filter(None, map(_ANY_FILE.fullmatch, self._files.listing("_journal")))
        self._files.delete(
            name[0] for name in names if name[0] != kept and (name[1] != hub_id or int(name[2]) <= newest.number)
        )

    def _write(self, path: str, file: JournalFile) -> None:
        self._files.write_atomically(path, gzip.compress(json.dumps(file[:3]).encode() + b"\n" + file.content, 1))

    def _read(self, path: str) -> JournalFile | None:
        if (data := self._files.read(path)) is None:
            return None
        try:
            heading, _, content = gzip.decompress(data).partition(b"\n")
            return JournalFile._make([*json.loads(heading), content])
        except (OSError, EOFError, zlib.error, ValueError):
            raise Damaged(f"The journal's file {self._files.place}/{path} is damaged.") from None


def _checkpoint_path(hub_id: str, position: Position) -> str:
    return f"{_CHECKPOINTS}/{hub_id}-{position.number:012}-{position.token}.gz"


def _entry_path(hub_id: str, number: int) -> str:
    return f"{_ENTRIES}/{hub_id}-{number:012}.gz"
