"""Groups users' events into sessions."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from mdh_assets.steps.columns import (
    NANOSECONDS,
    Numbers,
    argsort,
    arrow_of,
    by_slices,
    column_of,
    encoded,
    key_as_text,
    require,
    taken,
    with_columns,
)
from mdh_assets.steps.execution import Step
from mdh_assets.tables.formatting import TEXT


def sessionize(
    user: str = "user_id",
    time: str = "timestamp",
    *,
    gap: str | timedelta = "30min",
    session: str = "session_id",
    where: Callable[[pd.DataFrame], pd.Series] | None = None,
) -> Step:
    """Fills in `session`, and adds time_in_session_seconds and is_first_event_in_session.

    Events that name their session keep it. A user's other events start a new one after a pause longer
    than `gap`. Only the events for which `where` is true count.
    """
    longest_pause = _nanoseconds(gap)

    def sessionize(df: pd.DataFrame) -> pd.DataFrame:
        """Groups each user's events into sessions."""
        users, times = arrow_of(column_of(df, user)), _times(column_of(df, time))
        named, unnamed, tick = None, np.ones(len(df), bool), NANOSECONDS[times.type.unit]
        if session in df.columns:
            named = key_as_text(arrow_of(column_of(df, session)), session)
            named = pc.if_else(pc.equal(named, ""), None, named)
            unnamed = _flags(named.is_null())
        user_codes, distinct_users = encoded(users, user)
        counted = _flags(times.is_valid()) & ((user_codes > 0) | ~unnamed)
        if where is not None:
            counted &= pd.Series(where(df)).to_numpy(bool, na_value=False)

        ticks = times.cast(pa.int64()).fill_null(0).to_numpy()
        groups = user_codes
        if some_named := not unnamed.all():
            name_codes, distinct_names = encoded(named, session)
            groups = user_codes * (len(distinct_names) + 1) + name_codes
        order = _by_group_and_time(groups, ticks, counted)
        with ThreadPoolExecutor(2) as threads:
            groups, ticks = threads.map(np.take, (groups, ticks), (order, order))
        # Unsigned, because nanoseconds that are centuries apart overflow an int64.
        pauses = np.diff(ticks, prepend=ticks[:1]).view(np.uint64)
        starts = pauses > longest_pause // tick
        if some_named:
            starts &= unnamed[order]
        starts[:1] = True
        starts[1:] |= groups[1:] != groups[:-1]
        starts = np.flatnonzero(starts)
        pauses[starts] = 0

        def session_ids() -> Any:
            # Named for its user and start, a session has the same id in every run, and in no other partition.
            began = ticks[starts] * 1000 if tick == 10**9 else ticks[starts] // (10**6 // tick)
            owners = taken(key_as_text(distinct_users, user), user_codes[order[starts]] - 1)
            ids = pc.binary_join_element_wise(owners, pa.array(began).cast(TEXT), pa.scalar("@", TEXT))
            numbers = np.zeros(len(df), np.uint32)
            numbers[order] = np.repeat(np.arange(len(starts), dtype=np.uint32), np.diff(starts, append=len(order)))
            ids = by_slices(ids.take, pa.chunked_array([pa.array(numbers, mask=~counted)]), TEXT)
            return pd.array(pc.coalesce(named, ids) if some_named else ids, dtype="str")

        with ThreadPoolExecutor(1) as thread:
            ids = thread.submit(session_ids)
            seconds, first = np.full(len(df), np.nan), np.zeros(len(df), bool)
            seconds[order], first[order[starts]] = pauses / (10**9 // tick), True
        added = {session: ids.result(), "time_in_session_seconds": seconds, "is_first_event_in_session": first}
        return with_columns(df, added)

    return sessionize


def _nanoseconds(gap: str | timedelta) -> int:
    # pandas reads a bare 30 as nanoseconds, which the lower bound refuses.
    pause = pd.to_timedelta(gap, errors="coerce")
    require(pause >= pd.Timedelta(milliseconds=1), 'sessionize: gap is a time of 1 ms or more, as in gap="30min".')
    return int(pause.value)


def _times(column: pd.Series) -> pa.ChunkedArray:
    values = arrow_of(column)
    if values.null_count == len(values):
        return pa.chunked_array([pa.nulls(len(values), pa.timestamp("us"))])
    require(
        pa.types.is_timestamp(values.type),
        f"Column {column.name!r} holds {values.type}, not times. Declare it as a timestamp in the contract.",
    )
    return values


def _flags(values: pa.Array | pa.ChunkedArray) -> Numbers:
    return np.asarray(values, dtype=bool)


def _by_group_and_time(groups: Numbers, ticks: Numbers, counted: Numbers) -> Numbers:
    """The positions of the counted rows. Ties keep their order."""
    if not counted.all():
        rows = np.flatnonzero(counted)
        return rows[_by_group_and_time(groups[rows], ticks[rows], counted[rows])]
    if (ticks[1:] >= ticks[:-1]).all():
        return argsort(groups)
    by_time = argsort(ticks)
    return by_time[argsort(groups[by_time])]
