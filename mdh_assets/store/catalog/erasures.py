"""The erasures that were asked for, and the changes that an erasure makes to the catalog's history."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any, NamedTuple

import pyarrow as pa
import sqlalchemy as sa

from mdh_assets.core.errors import Unavailable
from mdh_assets.core.records import SOURCE_CHECK, UNPARTITIONED, Counts, Version
from mdh_assets.core.refs import Stage
from mdh_assets.store.catalog import datasets, manifests
from mdh_assets.store.catalog import tables as t
from mdh_assets.store.catalog.connection import Catalog, Connection, among, insert_missing
from mdh_assets.store.catalog.manifests import Manifest
from mdh_assets.tables import concatenation, digest

_OVERTAKEN = "Rows were erased while this run was under way, so it stored nothing more. Run again."
_CLEARED = "Its message was cleared by an erasure."
_BUILT_IN_CHECKS = ("contract", "fits_history", "max_drift", SOURCE_CHECK)


class StoredErasure(NamedTuple):
    """The erased value is kept only as a salted hash. `after_attempt` is the last attempt that may have read it."""

    id: int
    column_name: str
    is_number: bool
    salt: str
    hash: str
    after_attempt: int
    asked_at: datetime
    stage: Stage | None


class Holder(NamedTuple):
    """A manifest that has rows, and the attempt that stored it. `stage` is None for an attempt's rejects."""

    manifest_id: int
    stage: Stage | None
    attempt_id: int
    partition: str


class Cleaning(NamedTuple):
    """An attempt that made the manifest `cleaned` from `raw`, with the manifests of its trace and its untyped rows."""

    attempt_id: int
    partition: str
    raw: int
    cleaned: int
    trace: int | None
    untyped: int | None
    counts: Counts


def of_dataset(db: Connection, dataset: int) -> list[StoredErasure]:
    query = sa.select(*t.erasures.c[StoredErasure._fields]).filter_by(dataset_id=dataset)
    return list(map(StoredErasure._make, db.execute(query)))


def shared_salt(db: Connection) -> str | None:
    """Return the salt that this hub's erasures share, if it has had any."""
    salt: str | None = db.scalar(sa.select(sa.func.min(t.erasures.c.salt)))
    return salt


def add(
    db: Connection,
    dataset: int,
    column_name: str,
    is_number: bool,
    salt: str,
    hash_: str,
    asked_at: datetime,
    stage: Stage | None = None,
) -> None:
    """Record an erasure, which stops every attempt on the dataset that is under way from storing more."""
    value = {"column_name": column_name, "is_number": is_number, "salt": salt, "hash": hash_, "stage": stage}
    last = _last_attempt(db, dataset)
    db.execute(sa.insert(t.erasures).values(**value, dataset_id=dataset, after_attempt=last, asked_at=asked_at))


def resume(db: Connection, dataset: int, ids: Collection[int]) -> None:
    """Make erasures that are being tried again unfinished, and stop the attempts that are under way now."""
    again = {"after_attempt": _last_attempt(db, dataset), "done_at": None}
    db.execute(sa.update(t.erasures).where(among(t.erasures.c.id, ids)).values(**again))


def limit_to(db: Connection, ids: Collection[int], stage: Stage) -> None:
    db.execute(sa.update(t.erasures).where(among(t.erasures.c.id, ids)).values(stage=stage))


def _last_attempt(db: Connection, dataset: int) -> int:
    return db.scalar(sa.select(sa.func.max(t.attempts.c.id)).filter_by(dataset_id=dataset)) or 0


def finish(db: Connection, dataset: int, asked_at: Collection[datetime]) -> None:
    """Mark the erasures that were asked for at these times as done."""
    own = sa.update(t.erasures).filter_by(dataset_id=dataset).where(t.erasures.c.asked_at.in_(asked_at))
    db.execute(own.values(done_at=datetime.now(UTC)))


def finished(db: Connection, dataset: int) -> set[int]:
    e = t.erasures.c
    return set(db.scalars(sa.select(e.id).where(e.dataset_id == dataset, e.done_at.is_not(None))))


def unfinished(db: Connection) -> dict[str, datetime]:
    """Return, for each dataset that has an unfinished erasure, when the oldest of those was asked for."""
    e, name = t.erasures.c, t.datasets.c.name
    query = sa.select(name, sa.func.min(e.asked_at)).join(t.erasures).where(e.done_at.is_(None)).group_by(name)
    return dict(sorted((dataset, asked_at) for dataset, asked_at in db.execute(query)))


def is_overtaken(db: Connection, dataset: int, attempt_id: int) -> bool:
    """Return whether an erasure began after this attempt did, so that the attempt may hold the erased rows."""
    e = t.erasures.c
    datasets.lock(db, dataset)
    return bool(db.scalar(sa.select(sa.exists().where(e.dataset_id == dataset, e.after_attempt >= attempt_id))))


def refuse_if_overtaken(db: Connection, dataset: int, attempt_id: int) -> None:
    if is_overtaken(db, dataset, attempt_id):
        raise Unavailable(_OVERTAKEN)


def refuse_if_unfinished(db: Connection, dataset: int, name: str) -> None:
    """Raise if the dataset's stored rows may still include some that are being erased."""
    datasets.lock(db, dataset)
    if db.scalar(sa.select(sa.exists().where(t.erasures.c.dataset_id == dataset, t.erasures.c.done_at.is_(None)))):
        raise Unavailable(
            f"An erasure in {name} is unfinished, so nothing was made from its rows. Run again when it has ended. "
            "If it was interrupted, run its `mdh erase` again first."
        )


def refuse_if_erased_from(db: Connection, inputs: Sequence[Version]) -> None:
    """Raise if rows are being erased from these versions, or have been since the versions were looked up."""
    for version in sorted(inputs, key=lambda version: version.dataset_id):
        refuse_if_unfinished(db, version.dataset_id, version.name)
        if db.scalar(sa.select(t.versions.c.digest).filter_by(id=version.id)) != version.digest:
            raise Unavailable(_OVERTAKEN)


def holders(db: Connection, dataset: int) -> list[Holder]:
    """Return each manifest of the dataset that has its rows, once for each place that it is in."""
    m, member, a = t.manifests.c, t.members.c, t.attempts.c
    stored = sa.select(m.id).where(m.dataset_id == dataset, m.has_rows)
    in_stages = stored.add_columns(member.stage, member.attempt_id, member.partition).join(t.members).order_by(m.id)
    in_rejects = (
        stored.add_columns(sa.null(), a.id, a.partition)
        .join_from(t.manifests, t.attachments)
        .join(t.attempts, t.attachments.c.attempt_id == a.id)
        .where(t.attachments.c.kind != "trace")
    )
    return [Holder._make(row) for query in (in_stages, in_rejects) for row in db.execute(query)]


def passed_attempts(db: Connection, dataset: int) -> set[int]:
    """Return the attempts on the dataset whose rows passed their checks."""
    a = t.attempts.c
    return set(db.scalars(sa.select(a.id).where(a.dataset_id == dataset, a.status.in_(["published", "unchanged"]))))


def passed_schemas(db: Connection, dataset: int) -> list[pa.Schema]:
    """Return the schemas, of every stage, that runs which passed their checks have stored."""
    query = (
        sa.select(t.manifests.c.schema_id)
        .join_from(t.members, t.manifests)
        .where(t.members.c.dataset_id == dataset, among(t.members.c.attempt_id, passed_attempts(db, dataset)))
    )
    return [manifests.load_schema(db, schema_id) for schema_id in db.scalars(query.distinct()).all()]


def cleanings(db: Connection, dataset: int) -> list[Cleaning]:
    """Return each attempt on the dataset that stored a cleaned stage or found it unchanged, oldest first."""
    a, kept = t.attempts.c, t.attachments.c

    def manifest(link: sa.Table, stage: Stage) -> sa.ScalarSelect[Any]:
        m, v = t.members.c, t.versions.c
        number = sa.select(v.number).where(
            link.c.attempt_id == a.id, link.c.stage == "cleaned", v.id == link.c.version_id
        )
        own = (m.dataset_id == dataset, m.stage == stage, m.partition == a.partition)
        at = number.correlate(t.attempts).scalar_subquery()
        return sa.select(m.manifest_id).where(*own, m.since <= at, m.until > at).correlate(t.attempts).scalar_subquery()

    attached = (
        sa.select(kept.manifest_id).where(kept.attempt_id == a.id, kept.kind == kind).scalar_subquery()
        for kind in ("trace", "untyped")
    )
    query = sa.select(a.id, a.partition, manifest(t.inputs, "raw"), manifest(t.outputs, "cleaned"), *attached, a.counts)
    rows = db.execute(query.where(a.dataset_id == dataset).order_by(a.id))
    return [Cleaning._make((*row[:-1], Counts.from_json(row[-1]))) for row in rows if row[2] and row[3] and row[-1]]


def replace_trace(db: Connection, dataset: int, attempt_ids: Collection[int], trace: Manifest) -> None:
    which = {"kind": "trace", "manifest_id": manifests.save(db, dataset, trace)[0]}
    db.execute(sa.delete(t.attachments).filter_by(kind="trace").where(among(t.attachments.c.attempt_id, attempt_ids)))
    db.execute(sa.insert(t.attachments), [{"attempt_id": attempt_id, **which} for attempt_id in attempt_ids])


def replace_rows(db: Connection, dataset: int, changes: Mapping[int, tuple[str, Manifest]]) -> None:
    """Give manifests other rows. `changes` has the digest that each had when it was read, and its new content.

    Content that was rolled back stays barred under its new digest.
    """
    datasets.lock(db, dataset)
    m, barred, amended = t.manifests.c, defaultdict(list), {}
    for row in db.execute(sa.select(t.rolled_back).filter_by(dataset_id=dataset)).mappings():
        barred[row["digest"]].append(row)
    # A manifest that has expired meanwhile stays so.
    for manifest_id, current in db.execute(sa.select(m.id, m.digest).where(among(m.id, changes), m.has_rows)).all():
        read, new = changes[manifest_id]
        if current != read:
            raise Unavailable("Another erasure changed these rows meanwhile. Run this one again to finish it.")
        manifests.set_parts(db, manifest_id, new.parts)
        db.execute(sa.update(t.manifests).filter_by(id=manifest_id).values(digest=new.digest, rows=new.rows))
        amended[manifest_id] = new.schema, new.profile
        for row in barred[read]:
            insert_missing(db, t.rolled_back, **{**row, "digest": new.digest})
    amend(db, dataset, amended)


def amend(db: Connection, dataset: int, changes: Mapping[int, tuple[pa.Schema, Any]]) -> None:
    """Give manifests other schemas and profiles, and bring each version that holds one up to date, once."""
    retyped, now = set(), datetime.now(UTC)
    for manifest_id, (schema, profile) in changes.items():
        db.execute(sa.update(t.profiles).filter_by(manifest_id=manifest_id).values(profile=profile))
        schema_id = manifests.save_schema(db, schema)
        other = sa.update(t.manifests).filter_by(id=manifest_id).where(t.manifests.c.schema_id != schema_id)
        if db.execute(other.values(schema_id=schema_id)).rowcount:
            retyped.add(manifest_id)
    schemas = _MergedSchemas(db)
    for version_id, members in _holding(db, dataset, changes):
        digests = {key: member.digest for key, member in members.items()}
        content = {
            "digest": digests.get(UNPARTITIONED) or digest.of_partitions(digests),
            "rows": sum(member.rows for member in members.values()),
        }
        if retyped and any(member.manifest_id in retyped for member in members.values()):
            content["schema_id"] = schemas.id_of([members[key].schema_id for key in sorted(members)])
        db.execute(sa.update(t.versions).filter_by(id=version_id).values(**content, amended_at=now))


def version_ids_holding(db: Connection, dataset: int, manifest_ids: Collection[int]) -> list[int]:
    return [version_id for version_id, _ in _holding(db, dataset, manifest_ids)]


class _Span(NamedTuple):
    stage: Stage
    since: int
    until: int
    partition: str
    manifest_id: int
    digest: str
    schema_id: str
    rows: int


def _holding(db: Connection, dataset: int, manifest_ids: Collection[int]) -> Iterator[tuple[int, dict[str, _Span]]]:
    """Yield each version that holds one of these manifests, with its partitions. The history is read only once."""
    starting, ending, v = defaultdict(list), defaultdict(list), t.versions.c
    query = sa.select(*t.members.c[_Span._fields[:5]], *t.manifests.c[_Span._fields[5:]]).join(t.manifests)
    for span in map(_Span._make, db.execute(query.where(t.members.c.dataset_id == dataset))):
        starting[span.stage, span.since].append(span)
        ending[span.stage, span.until].append(span)
    members, held = defaultdict[str, dict[str, _Span]](dict), defaultdict[str, int](int)
    history = sa.select(v.id, v.stage, v.number).filter_by(dataset_id=dataset).order_by(v.stage, v.number)
    for version_id, stage, number in db.execute(history).all():
        for span in ending[stage, number]:
            del members[stage][span.partition]
            held[stage] -= span.manifest_id in manifest_ids
        for span in starting[stage, number]:
            members[stage][span.partition] = span
            held[stage] += span.manifest_id in manifest_ids
        if held[stage]:
            yield version_id, members[stage]


class _MergedSchemas:
    """Saves the schemas of consecutive versions. Where partitions differ only in categories, each adds to the last."""

    def __init__(self, db: Connection) -> None:
        self._db, self._loaded = db, dict[str, pa.Schema]()
        self._ids: list[str] = []
        self._merged, self._merged_id = pa.schema([]), ""

    def id_of(self, schema_ids: Sequence[str]) -> str:
        if (ids := list(dict.fromkeys(schema_ids))) != self._ids:
            self._loaded |= {id_: manifests.load_schema(self._db, id_) for id_ in ids if id_ not in self._loaded}
            schemas = [self._loaded[id_] for id_ in ids]
            if self._ids and ids[:-1] == self._ids and self._merged.equals(schemas[-1]):
                schemas = [self._merged, schemas[-1]]
            self._ids, self._merged = ids, concatenation.merge_schemas(schemas)[0]
            self._merged_id = manifests.save_schema(self._db, self._merged)
        return self._merged_id


def clear_gate_messages(db: Connection, which: sa.ColumnElement[bool]) -> None:
    """Clear what the user's own gates said in these attempts. Unlike the built-in gates, they record no figures."""
    a, c = t.attempts.c, t.checks.c
    query = sa.select(t.checks).join(t.attempts).where(which, c.name.not_in(_BUILT_IN_CHECKS), c.summary != _CLEARED)
    for check in db.execute(query).all():
        if check.summary and not check.figures:
            own = sa.update(t.checks).filter_by(attempt_id=check.attempt_id, position=check.position)
            db.execute(own.values(summary=_CLEARED))
            # The error of a rejected attempt repeats the message.
            if not check.passed and (error := db.scalar(sa.select(a.error).filter_by(id=check.attempt_id))):
                error = error.replace(f"{check.name}: {check.summary}", f"{check.name}: {_CLEARED}")
                db.execute(sa.update(t.attempts).filter_by(id=check.attempt_id).values(error=error))


def redact(db: Connection, dataset: int, redacted: Callable[[str], str]) -> None:
    """Rewrite the texts about a dataset that may quote a cell or the name of a column."""

    def within(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: within(each) for key, each in value.items()}
        if isinstance(value, list):
            return list(map(within, value))
        return redacted(value) if isinstance(value, str) else value

    def in_figures(figures: dict[str, Any]) -> dict[str, Any]:
        """The keys of a figure, such as the rules that rows broke, may be names too."""
        return {
            name: {redacted(key): each for key, each in value.items()} if isinstance(value, dict) else value
            for name, value in within(figures).items()
        }

    def in_meta(declared: dict[str, Any]) -> dict[str, Any]:
        return {name: within(value) if name == "meta" else value for name, value in declared.items()}

    special: dict[str, Callable[[Any], Any]] = {"figures": in_figures, "declared": in_meta}
    attempt_ids, version_ids = (sa.select(each.c.id).filter_by(dataset_id=dataset) for each in (t.attempts, t.versions))
    for table, own, names in (
        (t.attempts, t.attempts.c.dataset_id == dataset, ["error"]),
        (t.checks, t.checks.c.attempt_id.in_(attempt_ids), ["summary", "figures"]),
        (t.versions, t.versions.c.dataset_id == dataset, ["cause", "message", "declared"]),
        (t.consumers, t.consumers.c.version_id.in_(version_ids), ["columns"]),
        (t.retrains, t.retrains.c.version_id.in_(version_ids), ["reason", "error"]),
    ):
        keys = list(table.primary_key)
        for row in db.execute(sa.select(*keys, *table.c[tuple(names)]).where(own)).mappings().all():
            new = {name: special.get(name, within)(row[name]) for name in names}
            if changed := {name: value for name, value in new.items() if value != row[name]}:
                db.execute(sa.update(table).where(*(key == row[key] for key in keys)).values(**changed))


def clear_quotes(db: Connection, dataset: int) -> None:
    """Remove what may quote a dataset's cells: the private text of errors, gates' messages, and unused schemas."""
    own = sa.select(t.attempts.c.id).filter_by(dataset_id=dataset)
    db.execute(sa.update(t.attempts).filter_by(dataset_id=dataset).values(private=None))
    db.execute(sa.update(t.checks).where(t.checks.c.attempt_id.in_(own)).values(private=""))
    clear_gate_messages(db, t.attempts.c.dataset_id == dataset)
    used = sa.union(sa.select(t.manifests.c.schema_id), sa.select(t.versions.c.schema_id))
    db.execute(sa.delete(t.schemas).where(t.schemas.c.id.not_in(used)))


def compact(catalog: Catalog) -> None:
    """Rewrite the tables that may have quoted cells, so that the database's own files keep no trace of them."""
    catalog.compact(
        [t.manifests, t.profiles, t.schemas, t.attempts, t.checks, t.versions, t.consumers, t.retrains, t.journal]
    )
