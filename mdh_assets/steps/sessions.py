"""The ready-made step `sessionize`, which groups users' events into sessions."""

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
    """Return a step that groups each user's events, which may come in any order, into sessions.

    The step sets three columns:

    - The column `session` holds the event's own session id as text. If that is null or empty, it gets the user and
      the session's start in epoch milliseconds, such as `u7@1772323200000`.
    - `time_in_session_seconds` holds the seconds since the session's previous event, or 0 for its first.
    - `is_first_event_in_session` is true for one event of each session. Of tied times, the earlier row is first.

    An event with no time, or with neither a user nor a session id, is kept but joins no session. With daily partitions,
    a session is cut at midnight.

    Example:
        steps.sessionize("user_id", "timestamp", gap="30min")

    Args:
        user: The column that identifies the user.
        time: The column of timestamps.
        gap: The longest pause within a session, as a timedelta or as text such as "30min". Events that have their
            own session id are never split by a pause.
        session: The column of session ids. It is added if the frame lacks it.
        where: A function of the frame that marks the events that count. Use it to leave out the events that the
            contract will reject, or else a session may be published without its first event.
    """
    _gap_in_nanoseconds(gap)

    def sessionize(df: pd.DataFrame) -> pd.DataFrame:
        """Groups each user's events into sessions."""
        users, times = arrow_of(column_of(df, user)), _timestamps(column_of(df, time))
        given_ids, lacks_id, tick_ns = None, np.ones(len(df), bool), NANOSECONDS[times.type.unit]
        if session in df.columns:
            given_ids = key_as_text(arrow_of(column_of(df, session)), session)
            given_ids = pc.if_else(pc.equal(given_ids, ""), None, given_ids)
            lacks_id = _as_mask(given_ids.is_null())
        user_codes, distinct_users = encoded(users, user)
        counted = _as_mask(times.is_valid()) & ((user_codes > 0) | ~lacks_id)
        if where is not None:
            counted &= pd.Series(where(df)).to_numpy(bool, na_value=False)

        ticks = times.cast(pa.int64()).fill_null(0).to_numpy()
        # A group is one user's events with one given session id, or with none. Only the latter split at pauses.
        groups = user_codes
        if some_have_ids := not lacks_id.all():
            id_codes, distinct_ids = encoded(given_ids, session)
            groups = user_codes * (len(distinct_ids) + 1) + id_codes
        order = _order_by_group_and_time(groups, ticks, counted)
        with ThreadPoolExecutor(2) as threads:
            groups, ticks = threads.map(np.take, (groups, ticks), (order, order))
        # The pauses are unsigned, because centuries in nanoseconds overflow an int64.
        pauses = np.diff(ticks, prepend=ticks[:1]).view(np.uint64)
        starts = pauses > _gap_in_nanoseconds(gap) // tick_ns
        if some_have_ids:
            starts &= lacks_id[order]
        starts[:1] = True
        starts[1:] |= groups[1:] != groups[:-1]
        starts = np.flatnonzero(starts)
        pauses[starts] = 0

        def session_ids() -> Any:
            # An id is made of the user and the start, so it is the same in every run and unique across partitions.
            start_ms = ticks[starts] * 1000 if tick_ns == 10**9 else ticks[starts] // (10**6 // tick_ns)
            owners = taken(key_as_text(distinct_users, user), user_codes[order[starts]] - 1)
            ids = pc.binary_join_element_wise(owners, pa.array(start_ms).cast(TEXT), pa.scalar("@", TEXT))
            session_numbers = np.zeros(len(df), np.uint32)
            session_numbers[order] = np.repeat(
                np.arange(len(starts), dtype=np.uint32), np.diff(starts, append=len(order))
            )
            ids = by_slices(ids.take, pa.chunked_array([pa.array(session_numbers, mask=~counted)]), TEXT)
            return pd.array(pc.coalesce(given_ids, ids) if some_have_ids else ids, dtype="str")

        with ThreadPoolExecutor(1) as thread:
            ids = thread.submit(session_ids)
            seconds, first = np.full(len(df), np.nan), np.zeros(len(df), bool)
            seconds[order], first[order[starts]] = pauses / (10**9 // tick_ns), True
        added = {session: ids.result(), "time_in_session_seconds": seconds, "is_first_event_in_session": first}
        return with_columns(df, added)

    return sessionize


def _gap_in_nanoseconds(gap: str | timedelta) -> int:
    # pandas reads a bare 30 as 30 nanoseconds. The lower bound catches that mistake.
    pause = pd.to_timedelta(gap, errors="coerce")
    require(pause >= pd.Timedelta(milliseconds=1), 'sessionize: gap is a time of 1 ms or more, as in gap="30min".')
    return int(pause.value)


def _timestamps(column: pd.Series) -> pa.ChunkedArray:
    values = arrow_of(column)
    if values.null_count == len(values):
        return pa.chunked_array([pa.nulls(len(values), pa.timestamp("us"))])
    require(
        pa.types.is_timestamp(values.type),
        f"Column {column.name!r} holds {values.type}, not times. Declare it as a timestamp in the contract.",
    )
    return values


def _as_mask(values: pa.Array | pa.ChunkedArray) -> Numbers:
    return np.asarray(values, dtype=bool)


def _order_by_group_and_time(groups: Numbers, ticks: Numbers, counted: Numbers) -> Numbers:
    """Return the positions of the counted rows, sorted by group and then by time. Ties keep their order."""
    if not counted.all():
        rows = np.flatnonzero(counted)
        return rows[_order_by_group_and_time(groups[rows], ticks[rows], counted[rows])]
    if (ticks[1:] >= ticks[:-1]).all():
        return argsort(groups)
    by_time = argsort(ticks)
    return by_time[argsort(groups[by_time])]
