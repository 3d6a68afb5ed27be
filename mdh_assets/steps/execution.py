"""Running of a pipeline's steps, which counts the rows that each drops or adds and follows the rows through them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress

import numpy as np
import pandas as pd
import pyarrow as pa

from mdh_assets.core import functions
from mdh_assets.core.errors import MdhError, StepError
from mdh_assets.core.records import StepCount
from mdh_assets.profiling import loggable
from mdh_assets.steps.tracing import UNKNOWN
from mdh_assets.tables import frames
from mdh_assets.tables.masks import Mask

Step = Callable[[pd.DataFrame], pd.DataFrame]
"""A step takes a DataFrame and returns one."""

# A step's frame is indexed 0, 1, 2... in int32, whereas any index that pandas makes afresh is int64. So an index that
# is still int32 after the step tells which input row each row came from. It is signed so that `df.index - 1` works.
_TRACING_DTYPE = np.dtype("int32")


def run(
    steps: Sequence[Step], table: pa.Table, trace: Mask, key: Sequence[str]
) -> tuple[pa.Table, Mask, tuple[StepCount, ...]]:
    """Run the steps in order, and return the resulting table, its trace, and the counts of rows for each step.

    Args:
        steps: The steps to run.
        table: The rows that the first step gets.
        trace: For each row, its position among the raw rows. After a step that replaces the index, it is `UNKNOWN`.
        key: The contract's key, which helps to count the rows that such a step kept.

    Raises:
        StepError: A step raised, or returned something that cannot be stored.
    """
    frame, counts = frames.to_frame(table), list[StepCount]()
    for step in steps:
        name, rows_in = functions.name_of(step), len(frame)
        if not any(frame.index.names):
            frame.index = pd.Index(np.arange(rows_in, dtype=_TRACING_DTYPE))
        given = frame.copy(deep=False)
        frame = _run_step(step, frame, counts)
        index = frame.index
        if index.name is None and index.dtype == _TRACING_DTYPE and ((index >= 0) & (index < rows_in)).all():
            kept = int(np.count_nonzero(np.bincount(index.to_numpy())))
            trace = trace[index.to_numpy()]
        else:
            kept, trace = _estimate_kept(given, frame, key), np.full(len(frame), UNKNOWN)
        counts.append(StepCount(name, rows_in, rows_in - kept, len(frame) - kept))
        if not any(index.names) and len(index) and not pd.api.types.is_integer_dtype(index):
            raise StepError(f"The step {name!r} left values in an index that has no name. Name it, or reset it.")
    try:
        return frames.to_table(frame), trace, tuple(counts)
    except MdhError as error:
        public, private = loggable.split(error.public, error.private, loggable.names_of(frame))
        public = public or "its frame cannot be stored."
        raise StepError(f"After the step {counts[-1].name!r}: {public}", private) from None


def _run_step(step: Step, frame: pd.DataFrame, earlier: Sequence[StepCount]) -> pd.DataFrame:
    name, columns, empty = functions.name_of(step), [str(column) for column in frame.columns], not len(frame)
    try:
        result = step(frame)
    except MdhError as error:
        public, private = loggable.split(error.public, error.private, columns)
        raise StepError(f"The step {name!r} failed{f': {public}' if public else '.'}", private) from error
    except BaseException as error:
        if not functions.is_failure(error):
            raise
        given = f"It was given {len(columns):,} column{'' if len(columns) == 1 else 's'}"
        if empty:
            emptied_by = next((count.name for count in earlier if count.rows_in and not count.rows_out), None)
            given += f" and no rows, as the step {emptied_by!r} dropped them all" if emptied_by else " and no rows"
        names = f"It was given the columns {', '.join(columns[:30])}{', ...' if len(columns) > 30 else ''}."
        raise StepError(
            f"The step {name!r} {functions.describe_failure(error)}. {given}.",
            f"{type(error).__name__}: {error}\n{names}",
        ) from error
    if not isinstance(result, pd.DataFrame):
        raise StepError(f"The step {name!r} returned {type(result).__name__}. A step must return a DataFrame.")
    # The caller replaces the index, which must not affect a frame that the user's code still holds.
    return result.copy(deep=False)


def _estimate_kept(before: pd.DataFrame, after: pd.DataFrame, key: Sequence[str]) -> int:
    """Estimate how many input rows a step kept, when it replaced the index that would have told.

    Rows are matched by the key. Without a key, the first column serves if it held unique ids that now repeat, as after
    a join. If the rows cannot be matched, the step is assumed to have kept as many as it can have.
    """
    upper_bound = min(len(before), len(after))
    old, new = (_id_columns(side, key or before.columns[:1].tolist()) for side in (before, after))
    if old is None or new is None or old.equals(new):
        return upper_bound
    # A column of lists raises TypeError because it cannot be hashed. It then does not serve as an id.
    with suppress(TypeError):
        if not key:
            first = old[0]
            is_id = pd.api.types.is_integer_dtype(first) or pd.api.types.is_string_dtype(first)
            if not is_id or pd.Index(new[0]).is_unique or not first.is_unique:
                return upper_bound
        codes = pd.concat([old, new]).groupby(list(old), sort=False, dropna=False).ngroup().to_numpy()
        counts_before, counts_after = (
            np.bincount(side, minlength=codes.max() + 1) for side in np.split(codes, [len(old)])
        )
        kept = int(np.minimum(counts_before, counts_after).sum())
        # If the step rewrote the ids themselves, matching them says nothing about which rows it kept.
        ids_are_stable = kept > 0 if key else counts_before[counts_after > 0].all()
        return kept if ids_are_stable else upper_bound
    return upper_bound


def _id_columns(frame: pd.DataFrame, names: Sequence[str]) -> pd.DataFrame | None:
    """Return these columns or index levels as columns 0, 1, 2..., or None unless the frame has each exactly once."""
    present = [*frame.columns, *frame.index.names]
    if not names or any(present.count(name) != 1 for name in names):
        return None
    found = (frame.index.get_level_values(name) if name in frame.index.names else frame[name] for name in names)
    return pd.DataFrame({position: values.array for position, values in enumerate(found)}, copy=False)
