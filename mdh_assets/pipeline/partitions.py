"""A pipeline's partitions. Only this module asks questions of a Dagster partitions definition."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import datetime
from functools import cached_property
from typing import Any, Protocol, runtime_checkable

from mdh_assets.core.errors import UsageError
from mdh_assets.core.partitions import Partition
from mdh_assets.core.records import (
    UNPARTITIONED,
)


@runtime_checkable
class _Definition(Protocol):
    """Any of Dagster's partitions definitions. It is known by its shape, since this package does not import Dagster."""

    def has_partition_key(self, partition_key: str) -> bool: ...
    def get_partition_keys(self, current_time: datetime | None = None) -> Sequence[str]: ...
    def get_first_partition_key(self) -> str | None: ...
    def get_last_partition_key(self) -> str | None: ...


@runtime_checkable
class _HasWindows(Protocol):
    """A definition whose partitions each have a start and an end."""

    def time_window_for_partition_key(self, partition_key: str) -> Any: ...


@runtime_checkable
class _OfTime(Protocol):
    """A definition whose only dimension is time."""

    cron_schedule: str
    timezone: str
    fmt: str


class Partitioning:
    """How the dataset `name` is partitioned. Without a definition it is false, and has the one key `UNPARTITIONED`."""

    def __init__(self, name: str, definition: object) -> None:
        if not isinstance(definition, _Definition | None):
            raise UsageError(f"The partitions of {name} must be Dagster's, such as DailyPartitionsDefinition(...).")
        self._name, self._definition = name, definition

    def __bool__(self) -> bool:
        return self._definition is not None

    @property
    def is_of_time(self) -> bool:
        return isinstance(self._definition, _OfTime)

    @cached_property
    def recorded(self) -> dict[str, str] | None:
        """What a version records as its `partitioning`. More keys or an earlier start leave it the same."""
        definition = self._definition
        if isinstance(definition, _OfTime):
            return {"cron": definition.cron_schedule, "zone": definition.timezone, "format": definition.fmt}
        return None if definition is None else {"kind": type(definition).__name__}

    def keys(self, now: datetime | None = None) -> list[str]:
        return [UNPARTITIONED] if self._definition is None else list(self._definition.get_partition_keys(now))

    def default_keys(self, now: datetime | None = None) -> list[str]:
        """Return what runs when no partition is named: the newest complete one of time, or all of another kind."""
        return self.keys(now)[-1:] if self.is_of_time else self.keys(now)

    def check(self, key: str) -> None:
        """Raise unless this is the key of one of the partitions."""
        definition = self._definition
        if definition is None:
            if key:
                raise UsageError(f"{self._name} has no partitions, so it cannot run the partition {key!r}.")
        elif not (key and definition.has_partition_key(key)):
            keys = f"{definition.get_first_partition_key()} to {definition.get_last_partition_key()}"
            cause = f"has no partition {key!r}" if key else "is partitioned, and needs a partition to run"
            raise UsageError(f"{self._name} {cause}. Its keys go from {keys}.")

    def partition(self, key: str) -> Partition | None:
        """Return the partition with this key as a source sees it, or None if there are no partitions."""
        if not isinstance(self._definition, _HasWindows):
            return Partition(key) if self else None
        window = self._definition.time_window_for_partition_key(key)
        return Partition(key, window.start, window.end)
