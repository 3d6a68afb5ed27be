"""Secrets that are looked up when they are used, so that none stands in a definition."""

from __future__ import annotations

from typing import Protocol, TypeVar, runtime_checkable

from mdh_assets.core.errors import UsageError

T = TypeVar("T")


@runtime_checkable
class Deferred(Protocol):
    """A value that is looked up later, such as a `dagster.EnvVar`."""

    def get_value(self) -> str | None: ...


def resolve(value: T | Deferred) -> T | str:
    """Return the value itself, or look it up if it is deferred."""
    if not isinstance(value, Deferred):
        return value
    if not (found := value.get_value()):
        raise UsageError(f"The environment variable {getattr(value, 'env_var_name', value)} is not set. Set it.")
    return found
