"""The `Function` source, which gets its rows from the user's own function."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from typing import Any

from mdh_assets.core import functions
from mdh_assets.core.errors import MdhError, StepError, Unavailable, UsageError
from mdh_assets.core.records import Version
from mdh_assets.core.refs import Ref
from mdh_assets.profiling import loggable
from mdh_assets.sources.base import Extract, Input, ReadRequest, Source
from mdh_assets.tables import frames


class Function(Source):
    """A source whose rows a function returns, optionally made from other datasets.

    Example:
        ```python
        def with_names(orders, customers):
            return orders.merge(customers, on="customer_id")

        source = mdh.Function(with_names, inputs={"orders": "orders", "customers": "customers@1.4"})
        ```

    Args:
        fn: A function that returns a DataFrame or an Arrow table. If it has an argument named `partition`, that
            argument gets the partition's key.
        inputs: The dataset for each of the function's other arguments, which gets it as a DataFrame. A dataset is given
            as a ref, a pipeline, or an asset that the IO manager stores. An input without `@` is the version made by
            the same Dagster run, or else the latest.
    """

    def __init__(self, fn: Callable[..., Any], *, inputs: Mapping[str, Any] | None = None) -> None:
        if not callable(fn):
            raise UsageError(f"Function takes a function that returns a frame, not {type(fn).__name__}.")
        self.fn = fn
        self.inputs = {argument: _input(dataset) for argument, dataset in (inputs or {}).items()}
        signature = inspect.signature(fn)
        self._takes_partition = "partition" in signature.parameters
        try:
            signature.bind(**dict.fromkeys([*self.inputs, *["partition"] * self._takes_partition]))
        except TypeError as error:
            raise UsageError(
                f"The function {functions.name_of(fn)!r} does not fit its inputs: {error}. "
                "Map each of its arguments to a dataset, as in inputs={'orders': 'orders'}."
            ) from None

    @property
    def kind(self) -> str:
        return self.describe()

    def describe(self) -> str:
        return f"Function({functions.name_of(self.fn)})"

    def read(self, request: ReadRequest) -> Extract:
        name = functions.name_of(self.fn)
        arguments: dict[str, Any] = {argument: frames.to_frame(table) for argument, table in request.inputs.items()}
        if self._takes_partition and request.partition:
            arguments["partition"] = request.partition.key
        rows = None
        try:
            rows = self.fn(**arguments)
            return Extract.from_rows(rows, kind="function", place=name)
        except MdhError as error:
            public, private = loggable.split(error.public, error.private, loggable.names_of(rows))
            raise StepError(
                f"The source function {name!r} failed{f': {public}' if public else '.'}", private
            ) from error
        except (ConnectionError, TimeoutError) as error:
            raise Unavailable(
                f"The source function {name!r} {functions.describe_failure(error)}.", str(error)
            ) from error
        except BaseException as error:
            if not functions.is_failure(error):
                raise
            raise StepError(
                f"The source function {name!r} {functions.describe_failure(error)}.", f"{type(error).__name__}: {error}"
            ) from error


def _input(dataset: Any) -> Input:
    """Return the input that an asset, an asset key, a pipeline, a version or a ref stands for."""
    if path := getattr(getattr(dataset, "key", dataset), "path", None):
        return Input(Ref.of_asset(path), tuple(path))
    ref = Ref.parse(dataset if isinstance(dataset, str | Version) else getattr(dataset, "name", repr(dataset)))
    return Input(ref, (ref.name, ref.stage))
