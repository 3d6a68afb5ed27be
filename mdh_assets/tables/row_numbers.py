"""Run-length encoding of the row numbers that a file's rows had, so that they are small enough to store.

The numbers 2, 3, 4, 7 become the pairs of (increment, repeats) `[[2, 1], [1, 2], [3, 1]]`.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np


def encode(numbers: np.ndarray[Any, Any]) -> list[list[int]]:
    # Most files have no skipped rows, and their pairs can be found without a pass over the numbers.
    if len(numbers) > 1 and numbers[-1] - numbers[0] == len(numbers) - 1 and numbers[1] > numbers[0]:
        return [[int(numbers[0]), 1], [1, len(numbers) - 1]]
    increments = np.diff(numbers, prepend=0)
    starts = np.flatnonzero(np.diff(increments, prepend=0))
    return list(np.column_stack([increments[starts], np.diff(starts, append=len(numbers))]).tolist())


def decode(pairs: Sequence[Sequence[int]]) -> np.ndarray[Any, Any]:
    return np.repeat(*np.transpose(pairs)).cumsum()
