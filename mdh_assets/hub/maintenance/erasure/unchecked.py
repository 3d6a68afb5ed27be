"""Marks the parts that an erasure could not read, so that a file from a backup is not served until it is checked."""

from __future__ import annotations

from mdh_assets.core.names import fold
from mdh_assets.core.records import Part
from mdh_assets.hub.maintenance.erasure.reader import DatasetReader
from mdh_assets.publishing.erased import Erasure
from mdh_assets.store.catalog import datasets, parts
from mdh_assets.tables import digest


def record(reader: DatasetReader, erasure: Erasure) -> None:
    """Bring the marks up to date once an erasure has rewritten what the reader saw.

    Its own mark stays only on the parts that it could not read. The marks of other erasures pass on to the parts that
    have replaced a marked one.
    """
    own = {digest.of_json([fold(erasure.column_name), erasure.hash])}
    marked = {
        manifest_id: content
        for manifest_id, content in reader.manifests.items()
        if any(part.unchecked_by or part in reader.damaged for part in content.parts)
    }
    with reader.storage.catalog.writing() as db:
        datasets.lock(db, reader.dataset)
        marks: dict[Part, set[str]] = {}
        for manifest_id, before in marked.items():
            now = parts.of_manifests(db, [manifest_id]) if parts.are_stored(db, [manifest_id]) else []
            passed_on = {each for part in set(before.parts) - set(now) for each in _marks(part)}
            for part in now:
                others = (_marks(part) if part in before.parts else _marks(part) | passed_on) - own
                marks.setdefault(part, set()).update(others, own if part in reader.damaged else ())
        parts.set_unchecked(db, marks)


def _marks(part: Part) -> set[str]:
    return set((part.unchecked_by or "").split())
