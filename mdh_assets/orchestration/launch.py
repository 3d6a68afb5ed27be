"""Runs pipelines through Dagster from `mdh run`, in the history that the Dagster UI shows."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from types import ModuleType

import dagster as dg

from mdh_assets.core.errors import MdhError, NotFound, UsageError, suggest
from mdh_assets.core.records import Attempt
from mdh_assets.core.refs import STAGES
from mdh_assets.hub import Hub
from mdh_assets.orchestration import dagster_internals
from mdh_assets.orchestration.assets import asset_key, pipeline_of
from mdh_assets.orchestration.definitions import definitions
from mdh_assets.orchestration.io_manager import IO_MANAGER_KEY
from mdh_assets.pipeline.declaration import Pipeline
from mdh_assets.store.catalog import attempts
from mdh_assets.store.folders import make_folder

_SETTINGS = "telemetry:\n  enabled: false\nnux:\n  enabled: false\n"
_QUIET = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}


@dataclass(frozen=True)
class Launched:
    attempt: Attempt | None
    error: str | None
    exit_status: int


class Project:
    """The pipelines of a module: those in its `Definitions` or, if it has none, those that it declares."""

    def __init__(self, module: ModuleType) -> None:
        values = list(vars(module).values())
        named = getattr(module, "defs", None)
        found = [named() if callable(named) else named] if named is not None else values
        self.defs = next((value for value in found if isinstance(value, dg.Definitions)), None) or definitions(
            *(value for value in values if isinstance(value, Pipeline))
        )
        pipelines = (pipeline_of(assets) for assets in self.defs.assets or ())
        self.pipelines = {pipeline.name: pipeline for pipeline in pipelines if pipeline}
        if not self.pipelines:
            raise UsageError(f"{module.__name__} declares no pipeline. Add one, and `defs = mdh.definitions(...)`.")
        self.hub: Hub = (self.defs.resources or {})[IO_MANAGER_KEY].hub()

    def plan(self, names: Sequence[str], partitions: Sequence[str]) -> list[tuple[Pipeline, list[str]]]:
        """Return the pipelines to run with their partitions, each after the pipelines that it reads."""
        for name in names:
            if name not in self.pipelines:
                hint = suggest(name, self.pipelines) or f" There are: {', '.join(self.pipelines)}."
                raise NotFound(f"There is no pipeline named {name!r}.{hint}")
        chosen = {name: self.pipelines[name] for name in names or self.pipelines}
        order = TopologicalSorter({name: pipeline.spec.upstream & chosen.keys() for name, pipeline in chosen.items()})
        if partitions and not any(pipeline.partitions for pipeline in chosen.values()):
            raise UsageError(f"{', '.join(chosen)} has no partitions. Leave out --partition.")
        try:
            return [(chosen[name], _keys(chosen[name], partitions)) for name in order.static_order()]
        except CycleError as error:
            raise UsageError(f"These pipelines read each other: {' -> '.join(error.args[1])}.") from None

    def materialize(self, name: str, partition: str, instance: dg.DagsterInstance, tags: Mapping[str, str]) -> Launched:
        keys = [asset_key(name, stage) for stage in STAGES]
        job = dagster_internals.asset_job(self.defs)
        result = job.execute_in_process(
            run_config=None if self.defs.loggers else _QUIET,
            instance=instance,
            asset_selection=keys,
            partition_key=partition or None,
            tags=tags,
            raise_on_error=False,
        )
        attempt = None
        with suppress(MdhError), self.hub.storage.catalog.reading() as db:
            attempt = attempts.last_of_run(db, result.run_id)
        for event in result.get_step_failure_events():
            failed = event.step_failure_data
            if failed.error and failed.error.cls_name == dg.DagsterExecutionInterruptedError.__name__:
                raise KeyboardInterrupt
            if failed.user_failure_data and "exit_status" in (metadata := failed.user_failure_data.metadata):
                return Launched(attempt, failed.user_failure_data.description, int(str(metadata["exit_status"].value)))
            return Launched(attempt, failed.error_display_string, 2)
        return Launched(attempt, None if result.success else "The Dagster run failed.", 0 if result.success else 2)


def _keys(pipeline: Pipeline, wanted: Sequence[str]) -> list[str]:
    """Return the partitions to run. Each of `wanted` is a key or FIRST..LAST, and none means the default ones."""
    partitioning = pipeline.spec.partitioning
    if not partitioning or not wanted:
        return partitioning.default_keys()
    keys: list[str] = []
    for text in wanted:
        first, is_range, last = text.partition("..")
        for key in filter(None, (first, last)):
            partitioning.check(key)
        if is_range:
            every = partitioning.keys()
            span = every[every.index(first) if first else 0 : every.index(last) + 1 if last else None]
            if not span:
                raise UsageError(f"The range {text} holds no partition of {pipeline.name}. Put the earlier key first.")
        keys += span if is_range else [first]
    return list(dict.fromkeys(keys))


def dagster_home(hub: Hub) -> Path:
    """Return DAGSTER_HOME, or else a folder in the hub."""
    if given := os.environ.get("DAGSTER_HOME"):
        if not Path(given).expanduser().is_dir():
            raise UsageError(f"DAGSTER_HOME is {given}, which is not a folder. Make it, or unset DAGSTER_HOME.")
        return Path(given).expanduser().absolute()
    home = hub.storage.home / "dagster"
    try:
        if not (home / "dagster.yaml").exists():
            make_folder(home)
            (home / "dagster.yaml").write_text(_SETTINGS)
    except OSError as error:
        raise UsageError(f"{home} cannot be made: {error.strerror}. Set MDH_HOME to a writable folder.") from None
    return home


@contextmanager
def instance_for(hub: Hub) -> Iterator[dg.DagsterInstance]:
    with dagster_internals.instance_at(str(dagster_home(hub))) as instance:
        yield instance
