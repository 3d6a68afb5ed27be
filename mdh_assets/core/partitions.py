"""One partition, as sources see it."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime


@dataclass(frozen=True)
class Partition:
    """The partition that a source is asked to read.

    Attributes:
        key: Its Dagster partition key, such as "2026-03-01".
        start: The first moment of a partition of time. It is None for any other kind.
        end: The first moment after a partition of time. It is None for any other kind.
    """

    key: str
    start: datetime | None = None
    end: datetime | None = None
