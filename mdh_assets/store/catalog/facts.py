"""Facts about the hub itself: its identity, where its store is, and what it is a copy of."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import sqlalchemy as sa

from mdh_assets.store.catalog import tables as t
from mdh_assets.store.catalog.connection import Connection, insert_missing


class Identity(NamedTuple):
    """What ties a catalog to its store.

    Attributes:
        hub_id: A random id, which the store's journal has too.
        addresses: Where the store is. A folder that machines mount at different paths has several, and the folder
            `parts` beside a SQLite catalog is "", so that the two can be moved together.
        confirmed: Whether the store is known to have the id. Until then the catalog is new, or from format 0001.
    """

    hub_id: str
    addresses: Sequence[str]
    confirmed: bool


def every(db: Connection) -> dict[str, str]:
    return dict(db.execute(sa.select(t.facts.c.name, t.facts.c.value)).all())


def put(db: Connection, **facts: str) -> None:
    for name, value in facts.items():
        insert_missing(db, t.facts, name=name, value=value)
        db.execute(sa.update(t.facts).filter_by(name=name).values(value=value))


def replace_all(db: Connection, facts: Mapping[str, str]) -> None:
    db.execute(sa.delete(t.facts))
    put(db, **facts)


def identity(db: Connection) -> Identity | None:
    saved = every(db).get("identity")
    return None if saved is None else Identity(*json.loads(saved))


def set_identity(db: Connection, new: Identity) -> None:
    put(db, identity=json.dumps(new))
