"""Runs the user's steps, and follows the rows through them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress

import numpy as np
import pandas as pd
import pyarrow as pa

from mdh_assets.core import functions
from mdh_assets.core.errors import MdhError, StepError
from mdh_assets.core.records import StepCount
from mdh_assets.steps.tracing import UNKNOWN
from mdh_assets.tables import frames
from mdh_assets.tables.masks import Mask

Step = Callable[[pd.DataFrame], pd.DataFrame]
# Steps get the row numbers 0, 1, 2... in a dtype that pandas does not number rows in by itself. An index
# that still has it after a step still numbers the rows that went in. It is signed, for `df.index - 1`.
_TRACED = np.dtype("int32")


def run(
    steps: Sequence[Step], table: pa.Table, trace: Mask, key: Sequence[str]
) -> tuple[pa.Table, Mask, tuple[StepCount, ...]]:
    frame, counts = frames.to_frame(table), list[StepCount]()
    for step in steps:
        name, rows_in = functions.name_of(step), len(frame)
        if not any(frame.index.names):
            frame.index = pd.Index(np.arange(rows_in, dtype=_TRACED))
        given = frame.copy(deep=False)
        frame = _run_step(step, frame, counts)
        index = frame.index
        if index.name is None and index.dtype == _TRACED and ((index >= 0) & (index < rows_in)).all():
            kept = int(np.count_nonzero(np.bincount(index.to_numpy())))
            trace = trace[index.to_numpy()]
        else:
            kept, trace = _kept(given, frame, key), np.full(len(frame), UNKNOWN)
        counts.append(StepCount(name, rows_in, rows_in - kept, len(frame) - kept))
        if not any(index.names) and len(index) and not pd.api.types.is_integer_dtype(index):
            raise StepError(f"The step {name!r} left values in an index that has no name. Name it, or reset it.")
    try:
        return frames.to_table(frame), trace, tuple(counts)
    except MdhError as error:
        raise StepError(f"After the step {counts[-1].name!r}: {error.public}", error.private) from None


def _run_step(step: Step, frame: pd.DataFrame, earlier: Sequence[StepCount]) -> pd.DataFrame:
    name, columns, empty = functions.name_of(step), [str(column) for column in frame.columns], not len(frame)
    try:
        result = step(frame)
    except MdhError as error:
        raise StepError(f"The step {name!r} failed: {error.public}", error.private) from error
    except Exception as error:
        given = f"It was given the columns {', '.join(columns[:30])}{', ...' if len(columns) > 30 else ''}"
        if empty:
            emptier = next((count.name for count in earlier if count.rows_in and not count.rows_out), None)
            given += f" and no rows, as the step {emptier!r} dropped them all" if emptier else " and no rows"
        raise StepError(
            f"The step {name!r} {functions.describe_failure(error)}. {given}.", f"{type(error).__name__}: {error}"
        ) from error
    if not isinstance(result, pd.DataFrame):
        raise StepError(f"The step {name!r} returned {type(result).__name__}. A step must return a DataFrame.")
    # The index is about to be replaced, and the step may have returned a frame that its author keeps.
    return result.copy(deep=False)


def _kept(before: pd.DataFrame, after: pd.DataFrame, key: Sequence[str]) -> int:
    """How many rows came through a step that replaced the index. Without ids, as many as can have."""
    most = min(len(before), len(after))
    old, new = (_ids(side, key or before.columns[:1].tolist()) for side in (before, after))
    if old is None or new is None or old.equals(new):
        return most
    # Lists cannot be hashed, and identify no row.
    with suppress(TypeError):
        if not key:
            first = old[0]
            is_id = pd.api.types.is_integer_dtype(first) or pd.api.types.is_string_dtype(first)
            if not is_id or pd.Index(new[0]).is_unique or not first.is_unique:
                return most
        codes = pd.concat([old, new]).groupby(list(old), sort=False, dropna=False).ngroup().to_numpy()
        was, now = (np.bincount(side, minlength=codes.max() + 1) for side in np.split(codes, [len(old)]))
        kept = int(np.minimum(was, now).sum())
        survived = kept > 0 if key else was[now > 0].all()
        return kept if survived else most
    return most


def _ids(frame: pd.DataFrame, names: Sequence[str]) -> pd.DataFrame | None:
    """These columns or index levels, by position. None unless the frame has each just once."""
    present = [*frame.columns, *frame.index.names]
    if not names or any(present.count(name) != 1 for name in names):
        return None
    found = (frame.index.get_level_values(name) if name in frame.index.names else frame[name] for name in names)
    return pd.DataFrame({position: values.array for position, values in enumerate(found)}, copy=False)
