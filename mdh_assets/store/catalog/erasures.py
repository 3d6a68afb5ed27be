"""The erasures that were asked for, and the changes that an erasure makes to the catalog's history."""

from __future__ import annotations

from collections.abc import Collection
from datetime import UTC, datetime
from typing import Any, NamedTuple

import pyarrow as pa
import sqlalchemy as sa

from mdh_assets.core.errors import Unavailable
from mdh_assets.core.refs import Stage
from mdh_assets.store.catalog import commit, datasets, manifests, versions
from mdh_assets.store.catalog import tables as t
from mdh_assets.store.catalog.connection import Catalog, Connection, among, insert_missing
from mdh_assets.store.catalog.manifests import Manifest


class StoredErasure(NamedTuple):
    """The erased value is kept only as a salted hash. `after_attempt` is the last attempt that may have read it."""

    id: int
    column_name: str
    is_number: bool
    salt: str
    hash: str
    after_attempt: int
    asked_at: datetime


class Holder(NamedTuple):
    """A manifest that has rows. `stage` is None for one that holds an attempt's rejects."""

    manifest_id: int
    schema_id: str
    stage: Stage | None


def of_dataset(db: Connection, dataset: int) -> list[StoredErasure]:
    query = sa.select(*t.erasures.c[StoredErasure._fields]).filter_by(dataset_id=dataset)
    return list(map(StoredErasure._make, db.execute(query)))


def shared_salt(db: Connection) -> str | None:
    """Return the salt that this hub's erasures share, if it has had any."""
    salt: str | None = db.scalar(sa.select(sa.func.min(t.erasures.c.salt)))
    return salt


def add(
    db: Connection, dataset: int, column_name: str, is_number: bool, salt: str, hash_: str, asked_at: datetime
) -> None:
    """Record an erasure, which stops every attempt on the dataset that is under way from storing more."""
    value = {"column_name": column_name, "is_number": is_number, "salt": salt, "hash": hash_}
    last = _last_attempt(db, dataset)
    db.execute(sa.insert(t.erasures).values(**value, dataset_id=dataset, after_attempt=last, asked_at=asked_at))


def resume(db: Connection, dataset: int, ids: Collection[int]) -> None:
    """Make erasures that are being tried again stop the attempts that are under way now."""
    db.execute(
        sa.update(t.erasures).where(among(t.erasures.c.id, ids)).values(after_attempt=_last_attempt(db, dataset))
    )


def _last_attempt(db: Connection, dataset: int) -> int:
    return db.scalar(sa.select(sa.func.max(t.attempts.c.id)).filter_by(dataset_id=dataset)) or 0


def finish(db: Connection, dataset: int, asked_at: Collection[datetime]) -> None:
    """Mark the erasures that were asked for at these times as done."""
    own = sa.update(t.erasures).filter_by(dataset_id=dataset).where(t.erasures.c.asked_at.in_(asked_at))
    db.execute(own.values(done_at=datetime.now(UTC)))


def unfinished(db: Connection) -> dict[str, datetime]:
    """Return, for each dataset that has an unfinished erasure, when the oldest of those was asked for."""
    e, name = t.erasures.c, t.datasets.c.name
    query = sa.select(name, sa.func.min(e.asked_at)).join(t.erasures).where(e.done_at.is_(None)).group_by(name)
    return dict(sorted((dataset, asked_at) for dataset, asked_at in db.execute(query)))


def refuse_if_overtaken(db: Connection, dataset: int, attempt_id: int) -> None:
    """Raise if an erasure began after this attempt did, since the attempt may hold the erased rows."""
    e = t.erasures.c
    datasets.lock(db, dataset)
    if db.scalar(sa.select(sa.exists().where(e.dataset_id == dataset, e.after_attempt >= attempt_id))):
        raise Unavailable("Rows were erased while this run was under way, so it stored nothing more. Run again.")


def holders(db: Connection, dataset: int) -> list[Holder]:
    """Return each manifest of the dataset that holds rows, once for each place that it is in."""
    m = t.manifests.c
    filled = sa.select(m.id, m.schema_id).where(m.dataset_id == dataset, m.has_rows, m.rows > 0)
    in_stages = filled.add_columns(t.members.c.stage).join(t.members).order_by(m.id)
    in_rejects = filled.add_columns(sa.null()).join(t.attachments).where(t.attachments.c.kind != "trace")
    return [Holder._make(row) for query in (in_stages, in_rejects) for row in db.execute(query)]


def replace_rows(db: Connection, dataset: int, manifest_id: int, new: Manifest) -> None:
    """Give a manifest other rows. Content that was rolled back stays barred under its new digest."""
    datasets.lock(db, dataset)
    old_digest = db.scalar(sa.select(t.manifests.c.digest).filter_by(id=manifest_id))
    manifests.set_parts(db, manifest_id, new.parts)
    db.execute(sa.update(t.manifests).filter_by(id=manifest_id).values(digest=new.digest, rows=new.rows, has_rows=True))
    amend(db, manifest_id, new.schema, new.profile)
    for barred in (
        db.execute(sa.select(t.rolled_back).filter_by(dataset_id=dataset, digest=old_digest)).mappings().all()
    ):
        insert_missing(db, t.rolled_back, **{**barred, "digest": new.digest})


def amend(db: Connection, manifest_id: int, schema: pa.Schema, profile: Any) -> None:
    """Give a manifest another schema and profile, and bring the versions that hold it up to date."""
    db.execute(sa.update(t.profiles).filter_by(manifest_id=manifest_id).values(profile=profile))
    db.execute(sa.update(t.manifests).filter_by(id=manifest_id).values(schema_id=manifests.save_schema(db, schema)))
    for version in versions.holding(db, [manifest_id]):
        merged, content = commit.totals(db, versions.members(db, version))
        amendment = {"schema_id": manifests.save_schema(db, merged), "amended_at": datetime.now(UTC)}
        db.execute(sa.update(t.versions).filter_by(id=version.id).values(**content, **amendment))


def clear_quotes(db: Connection, dataset: int) -> None:
    """Remove what may quote a dataset's cells: the private text of errors and checks, and unused schemas."""
    own = sa.select(t.attempts.c.id).filter_by(dataset_id=dataset)
    db.execute(sa.update(t.attempts).filter_by(dataset_id=dataset).values(private=None))
    db.execute(sa.update(t.checks).where(t.checks.c.attempt_id.in_(own)).values(private=""))
    used = sa.union(sa.select(t.manifests.c.schema_id), sa.select(t.versions.c.schema_id))
    db.execute(sa.delete(t.schemas).where(t.schemas.c.id.not_in(used)))


def compact(catalog: Catalog) -> None:
    """Rewrite the tables that may have quoted cells, so that the database's own files keep no trace of them."""
    catalog.compact([t.manifests, t.profiles, t.schemas, t.attempts, t.checks])
