"""The graph between versions: up to the sources that they were made from, and down to what uses them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

import sqlalchemy as sa

from mdh_assets.core.errors import NotFound, suggest
from mdh_assets.core.records import UNPARTITIONED, Version
from mdh_assets.core.refs import Ref
from mdh_assets.store.catalog import history
from mdh_assets.store.catalog import tables as t
from mdh_assets.store.catalog.history import among
from mdh_assets.store.storage import Storage


@dataclass(frozen=True)
class Lineage:
    """Nodes are versions, sources and consumers, by id. An edge goes from an input to what was made from it."""

    root: str
    nodes: dict[str, dict[str, Any]] = field(default_factory=dict)
    edges: list[tuple[str, str]] = field(default_factory=list)

    def mermaid(self) -> str:
        numbers = {node: f"n{number}" for number, node in enumerate(self.nodes)}
        shapes = {"version": '["{}"]', "consumer": '(["{}"])'}
        lines = ["flowchart LR"]
        for node, facts in self.nodes.items():
            # As entity codes, no character of a name can end its label or start markup.
            label = "".join(c if c.isalnum() or c in " ./@_-:" else f"#{ord(c)};" for c in facts["name"])
            lines.append(f"  {numbers[node]}" + shapes.get(facts["kind"], '[("{}")]').format(label))
        return "\n".join([*lines, *(f"  {numbers[source]} --> {numbers[made]}" for source, made in self.edges)])


def trace(storage: Storage, text: str | Version) -> Lineage:
    """`text` is a ref, or the name of a consumer."""
    with storage.catalog.reading() as db:
        used = sa.select(t.consumers.c.version_id).filter_by(name=str(text))
        roots = history.find(db, t.versions.c.id.in_(used))
        graph = Lineage(f"consumer {text}" if roots else _resolve(db, str(text)).ref)
        if roots:
            graph.edges.extend((_add_version(graph, version), _add_consumer(graph, str(text))) for version in roots)
        else:
            roots = [history.resolve(db, Ref.parse(graph.root))]
            _add_version(graph, roots[0])
            _descend(db, graph, roots[0])
        seen: set[tuple[int, str | None]] = set()
        for version in roots:
            _ascend(db, graph, version, None, seen)
    graph.edges[:] = dict.fromkeys(graph.edges)
    return graph


def _resolve(db: sa.Connection, text: str) -> Version:
    if ":" in text.partition("@")[0]:
        hint = suggest(text, db.scalars(sa.select(t.consumers.c.name).distinct()))
        raise NotFound(f"Nothing named {text!r} has read from this hub.{hint or ' Read with used_by= to record it.'}")
    return history.resolve(db, Ref.parse(text))


def _add_version(graph: Lineage, version: Version) -> str:
    facts = {"kind": "version", "name": version.ref, "rows": version.rows, "digest": version.digest}
    graph.nodes.setdefault(version.ref, facts)
    return version.ref


def _add_consumer(graph: Lineage, name: str) -> str:
    graph.nodes.setdefault(f"consumer {name}", {"kind": "consumer", "name": name})
    return f"consumer {name}"


def _add_source(graph: Lineage, origin: Mapping[str, Any]) -> str:
    node = f"{origin['kind']} {origin['place']} {origin['sha256'] or ''}".rstrip()
    facts = {"kind": origin["kind"], "name": origin["place"], "rows": origin["rows"], "sha256": origin["sha256"]}
    graph.nodes.setdefault(node, facts)
    return node


def _by_id(db: sa.Connection, ids: Collection[int]) -> dict[int, Version]:
    return {version.id: version for version in history.find(db, among(t.versions.c.id, ids))}


def _ascend(db: sa.Connection, graph: Lineage, version: Version, only: str | None, seen: set[Any]) -> None:
    """Follows the attempts that made the version's partitions, or just the partition `only`."""
    if (version.id, only) in seen:
        return
    seen.add((version.id, only))
    made_by = {member.attempt_id: key for key, member in history.members(db, version, only).items()}
    own = db.execute(sa.select(t.attempts.c.partition, t.attempts.c.judges).filter_by(id=version.attempt_id)).one()
    if own.judges and only in (None, own.partition):
        made_by = {id_: key for id_, key in made_by.items() if key != own.partition} | {
            version.attempt_id: own.partition
        }
    elif not own.judges and version.stage == "validated":
        # A rollback, whose one input is the version that it restored.
        made_by = {version.attempt_id: only or UNPARTITIONED}
    inputs = defaultdict(list)
    for row in db.execute(sa.select(t.inputs).where(among(t.inputs.c.attempt_id, made_by))):
        inputs[row.attempt_id, row.stage].append(row.version_id)
    outputs = {
        (row.attempt_id, row.version_id)
        for row in db.execute(sa.select(t.outputs).where(among(t.outputs.c.attempt_id, made_by)))
    }
    origins = {
        row.id: row.origins
        for row in db.execute(sa.select(t.attempts.c.id, t.attempts.c.origins).where(among(t.attempts.c.id, made_by)))
    }
    versions = _by_id(db, {id_ for ids in inputs.values() for id_ in ids})

    for attempt_id, partition in made_by.items():
        following = [version]
        for made in following:
            sources = [versions[id_] for id_ in inputs[attempt_id, made.stage]]
            for source in sources:
                graph.edges.append((_add_version(graph, source), made.ref))
                if (attempt_id, source.id) in outputs:
                    following.append(source)
                else:
                    alike = partition and source.structure.get("partitions") == made.structure.get("partitions")
                    _ascend(db, graph, source, partition if alike else None, seen)
            if not sources:
                graph.edges.extend((_add_source(graph, origin), made.ref) for origin in origins[attempt_id] or ())


def made_from(db: sa.Connection, ids: Collection[int]) -> list[sa.Row[Any]]:
    i, o = t.inputs.c, t.outputs.c
    query = sa.select(i.version_id.label("source"), o.version_id.label("made"), o.attempt_id, o.stage)
    same_step = (i.attempt_id == o.attempt_id) & (i.stage == o.stage)
    return list(
        db.execute(
            query.join_from(t.inputs, t.outputs, same_step).where(
                among(i.version_id, ids), i.version_id != o.version_id
            )
        )
    )


def _descend(db: sa.Connection, graph: Lineage, root: Version) -> None:
    versions, frontier = {root.id: root}, {root.id}
    while edges := made_from(db, frontier):
        frontier = {edge.made for edge in edges} - versions.keys()
        versions |= _by_id(db, frontier)
        graph.edges.extend((versions[edge.source].ref, _add_version(graph, versions[edge.made])) for edge in edges)
    for row in db.execute(sa.select(t.consumers).where(among(t.consumers.c.version_id, versions))):
        graph.edges.append((versions[row.version_id].ref, _add_consumer(graph, row.name)))
