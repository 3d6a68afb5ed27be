"""The alerts that have been sent, so that none is sent twice."""

from __future__ import annotations

from collections.abc import Collection
from datetime import UTC, datetime

import sqlalchemy as sa

from mdh_assets.store.catalog import tables as t
from mdh_assets.store.catalog.connection import Connection, among, insert_missing


def already_sent(db: Connection, channel: str, event_keys: Collection[str]) -> set[str]:
    sent = t.alerts.c
    return set(db.scalars(sa.select(sent.event).where(sent.channel == channel, among(sent.event, event_keys))))


def mark_sent(db: Connection, channel: str, event_key: str) -> None:
    insert_missing(db, t.alerts, event=event_key, channel=channel, sent_at=datetime.now(UTC))
