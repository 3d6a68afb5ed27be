"""The placeholders for a partition that a path or a URL may hold."""

from __future__ import annotations

import re
from collections.abc import Callable

from mdh_assets.core.errors import UsageError
from mdh_assets.core.partitions import Partition

_PLACEHOLDER = re.compile(r"\{partition(_start|_end)?(?::([^{}]+))?\}")


def fill_partition(template: str, partition: Partition | None, escape: Callable[[str], str] = str) -> str:
    """Replace {partition}, {partition_start} and {partition_end}, each of which may have a strftime format."""

    def value(placeholder: re.Match[str]) -> str:
        bound, time_format = placeholder.groups()
        if partition is None:
            raise UsageError(f"The source uses {placeholder[0]}, but has no partitions. Give the pipeline partitions=.")
        if not (bound or time_format):
            return escape(partition.key)
        time = partition.end if bound == "_end" else partition.start
        if time is None:
            raise UsageError(f"{placeholder[0]} needs partitions of time. Use {{partition}} for the key.")
        return escape(time.strftime(time_format) if time_format else time.isoformat())

    return _PLACEHOLDER.sub(value, template)
