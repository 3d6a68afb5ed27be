"""One partition, as sources see it."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime


@dataclass(frozen=True)
class Partition:
    """`start` and `end` bound a partition of time, and are None for any other."""

    key: str
    start: datetime | None = None
    end: datetime | None = None
