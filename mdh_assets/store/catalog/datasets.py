"""The names of datasets, and the lock that makes a dataset's writers take turns."""

from __future__ import annotations

import sqlalchemy as sa

from mdh_assets.core.errors import NotFound, UsageError, suggest
from mdh_assets.core.records import (
    AttemptSpec,
)
from mdh_assets.store.catalog import tables as t
from mdh_assets.store.catalog.connection import Connection, insert_missing


def id_of(db: Connection, name: str) -> int:
    found = db.scalar(sa.select(t.datasets.c.id).where(t.datasets.c.name == name))
    if found is None:
        hint = suggest(name, names(db)) or " `mdh ls` lists the datasets."
        raise NotFound(f"There is no dataset named {name!r} in this hub.{hint}")
    return int(found)


def names(db: Connection) -> list[str]:
    return sorted(db.scalars(sa.select(t.datasets.c.name)))


def claim(db: Connection, spec: AttemptSpec) -> int:
    """Return the id of the attempt's dataset, creating it if need be. A pipeline's dataset takes no direct writes."""
    by_pipeline = spec.kind == "pipeline"
    insert_missing(db, t.datasets, name=spec.name, has_pipeline=by_pipeline)
    dataset = db.execute(sa.select(t.datasets).filter_by(name=spec.name)).one()
    if dataset.has_pipeline and spec.kind == "write":
        raise UsageError(
            f"{spec.name} belongs to a pipeline, and writing to it would bypass that pipeline's checks. "
            f"Use `mdh run {spec.name}`, or write under another name."
        )
    if by_pipeline and not dataset.has_pipeline:
        db.execute(sa.update(t.datasets).filter_by(id=dataset.id).values(has_pipeline=True))
    return int(dataset.id)


def lock(db: Connection, dataset: int) -> None:
    """Make other writers of this dataset wait until the transaction ends."""
    db.execute(sa.select(t.datasets.c.id).filter_by(id=dataset).with_for_update(key_share=True))


def lock_all(db: Connection) -> list[int]:
    """Lock every dataset, and return their ids. Locks are always taken in order of id, so that none deadlock."""
    ids = sorted(db.scalars(sa.select(t.datasets.c.id)))
    for dataset in ids:
        lock(db, dataset)
    return ids
