"""Settings that are looked up when they are used, so that a secret is in no definition."""

from __future__ import annotations

from typing import Protocol, TypeVar, runtime_checkable

from mdh_assets.core.errors import UsageError

T = TypeVar("T")


@runtime_checkable
class Deferred(Protocol):
    """Such as `dagster.EnvVar`."""

    def get_value(self) -> str | None: ...


def resolve(value: T | Deferred) -> T | str:
    if not isinstance(value, Deferred):
        return value
    if not (found := value.get_value()):
        raise UsageError(f"The environment variable {getattr(value, 'env_var_name', value)} is not set. Set it.")
    return found
