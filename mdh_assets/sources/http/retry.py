"""When a failed request is tried again, and how long the wait before it is."""

from __future__ import annotations

import logging
import random
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import NoReturn, TypeVar, cast

import tenacity
import urllib3

from mdh_assets.core.errors import Unavailable

log = logging.getLogger(__name__)

_LONGEST_BACKOFF = 60
T = TypeVar("T")


@dataclass(frozen=True)
class Failure:
    """A try that failed in a way that may be temporary. `retry_after` is the wait that the server asked for."""

    error: Unavailable
    retry_after: float


@dataclass(frozen=True)
class RetryPolicy:
    """The limits on fetching one page. Times are in seconds.

    If the server asks for a wait of more than `longest_wait`, the request fails at once.
    """

    timeout: float
    retries: int
    backoff: float
    longest_wait: float = 300

    def call(self, request: Callable[[], T | Failure]) -> T:
        """Call `request` until it returns something other than a `Failure`, and return that.

        Raises:
            Unavailable: The retries are used up, or the server asks for too long a wait.
        """
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_result(lambda result: isinstance(result, Failure)),
            wait=self._wait,
            stop=self._should_stop,
            before_sleep=_log_retry,
            retry_error_callback=self._give_up,
        )
        return cast(T, retrying(request))

    def _wait(self, state: tenacity.RetryCallState) -> float:
        backoff: float = min(self.backoff * 2 ** min(state.attempt_number - 1, 30), _LONGEST_BACKOFF)
        # Jitter keeps the runs of a backfill from coming back all at once.
        return max(_failure(state).retry_after, backoff * random.uniform(1, 1.25))

    def _should_stop(self, state: tenacity.RetryCallState) -> bool:
        return _failure(state).retry_after > self.longest_wait or state.attempt_number > self.retries

    def _give_up(self, state: tenacity.RetryCallState) -> NoReturn:
        failure, tries = _failure(state), state.attempt_number
        if failure.retry_after > self.longest_wait:
            reason = f" It asks for a wait of {failure.retry_after:,.0f} s."
        else:
            reason = f" It was tried {tries} times." if tries > 1 else ""
        raise Unavailable(failure.error.public + reason, failure.error.private)


def retry_after(headers: Mapping[str, str]) -> float:
    """Return the seconds that a Retry-After header asks for, or 0 if it is absent or cannot be read."""
    with suppress(urllib3.exceptions.InvalidHeader, ValueError):
        return urllib3.Retry(retry_after_max=2**31).parse_retry_after(headers.get("Retry-After", "0"))
    return 0


def _failure(state: tenacity.RetryCallState) -> Failure:
    assert state.outcome is not None
    return cast(Failure, state.outcome.result())


def _log_retry(state: tenacity.RetryCallState) -> None:
    log.warning("%s Retrying in %.1f s.", _failure(state).error.public, state.upcoming_sleep)
