"""What depends on a dataset, on one of its versions, or on one of its columns."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass

import sqlalchemy as sa

from mdh_assets.core.errors import NotFound, suggest
from mdh_assets.core.records import Version
from mdh_assets.core.refs import Ref
from mdh_assets.hub.lineage.graph import made_from
from mdh_assets.store.catalog import history
from mdh_assets.store.catalog import tables as t
from mdh_assets.store.catalog.history import among
from mdh_assets.store.storage import Storage


@dataclass(frozen=True)
class Dependent:
    """`name` is a dataset's stage or a consumer. `certainty` is "affected" or "may be affected"."""

    kind: str
    name: str
    versions: tuple[str, ...]
    includes_latest: bool
    certainty: str = "affected"


def impact(storage: Storage, text: str | Version, column: str | None = None) -> list[Dependent]:
    """What depends on one version or, for a ref without '@', on any version."""
    ref, v = Ref.parse(text), t.versions.c
    with storage.catalog.reading() as db:
        start = history.resolve(db, ref)
        if column is not None and column not in (names := [found.name for found in history.columns(db, start)]):
            raise NotFound(f"{start.ref} has no column {column!r}.{suggest(column, names)}")
        line = sa.select(v.id).where(history.of_stage(start.dataset_id, start.stage))
        seeds = {start.id} if "@" in str(text) else set(db.scalars(line))
        reached = _reach(db, seeds | _holding(db, [(start.attempt_id, start.stage)]))
        return list(_effects(db, reached, seeds, column))


def consumers_of(db: sa.Connection, version_ids: set[int]) -> list[str]:
    """Those that read one of these versions, or anything made from one."""
    return sorted(
        set(db.scalars(sa.select(t.consumers.c.name).where(among(t.consumers.c.version_id, _reach(db, version_ids)))))
    )


def _reach(db: sa.Connection, start: set[int]) -> set[int]:
    reached, frontier = set(start), start
    while edges := made_from(db, frontier):
        steps = [(edge.attempt_id, edge.stage) for edge in edges]
        frontier = ({edge.made for edge in edges} | _holding(db, steps)) - reached
        reached |= frontier
    return reached


def _holding(db: sa.Connection, steps: Collection[tuple[int, str]]) -> set[int]:
    """Every version that still holds a partition which one of these attempts stored at that stage."""
    m, v, wanted = t.members.c, t.versions.c, set(steps)
    spans = defaultdict(list)
    for row in db.execute(sa.select(t.members).where(among(m.attempt_id, {attempt_id for attempt_id, _ in wanted}))):
        if (row.attempt_id, row.stage) in wanted:
            spans[row.dataset_id, row.stage].append((row.since, row.until))
    found = set()
    for line, ranges in spans.items():
        ranges.sort(reverse=True)
        until = 0
        for id_, number in db.execute(
            sa.select(v.id, v.number).where(history.of_stage(*line), v.number >= ranges[-1][0]).order_by(v.number)
        ):
            while ranges and ranges[-1][0] <= number:
                until = max(until, ranges.pop()[1])
            if number < until:
                found.add(id_)
    return found


def _effects(db: sa.Connection, reached: set[int], seeds: set[int], column: str | None) -> Iterator[Dependent]:
    """Python code may use a column without keeping it, so one that is not seen downstream may still matter."""
    v = t.versions.c
    query = sa.select(v.id, t.datasets.c.name, v.dataset_id, v.stage, v.major, v.minor).join(t.datasets)
    lines, refs = defaultdict(list), {}
    for row in db.execute(query.where(among(v.id, reached)).order_by(v.id)):
        refs[row.id] = f"{Ref(row.name, row.stage).path}@{row.major}.{row.minor}"
        if row.id not in seeds:
            lines[row.dataset_id, row.stage].append(row.id)
    for line, ids in lines.items():
        head = history.head(db, *line)
        assert head is not None
        kept = column is None or column in [found.name for found in history.columns(db, history.by_id(db, ids[-1]))]
        name, certainty = Ref(head.name, head.stage).path, "affected" if kept else "may be affected"
        yield Dependent("dataset", name, tuple(refs[id_] for id_ in ids), head.id in reached, certainty)
    uses = defaultdict(list)
    for row in db.execute(sa.select(t.consumers).where(among(t.consumers.c.version_id, reached))):
        uses[row.name].append(row)
    for name, rows in sorted(uses.items()):
        named = column is None or any(column in (row._mapping["columns"] or ()) for row in rows)
        versions = tuple(refs[row.version_id] for row in rows)
        yield Dependent("consumer", name, versions, False, "affected" if named else "may be affected")


def downstream(storage: Storage, name: str) -> list[str]:
    """The other datasets and the consumers that depend on any stage of this dataset."""
    for stage in ("raw", "validated"):
        with suppress(NotFound):
            effects = impact(storage, f"{name}/{stage}")
            names = (e.name.partition("/")[0] if e.kind == "dataset" else e.name for e in effects)
            return [other for other in dict.fromkeys(names) if other != name]
    return []
