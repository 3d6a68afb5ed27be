"""Every use of a Dagster name that Dagster does not mark as public, each with the reason why no public one will do.

pyproject.toml keeps Dagster below its next minor release, so check this module when raising that bound. The
partitions definitions that pipeline/partitions.py asks for keys and windows are the only other such use.
"""

from functools import cached_property
from typing import Any

import dagster as dg


def function_of(assets: object) -> Any:
    """Return the function that a `multi_asset` decorated, or None for any other kind of asset.

    The public way to carry an object on an asset is its metadata, which the UI would show as "unserializable".
    """
    if not isinstance(assets, dg.AssetsDefinition) or not assets.is_executable:
        return None
    return getattr(getattr(assets.node_def, "compute_fn", None), "decorated_fn", None)


def step_of(context: dg.InputContext) -> tuple[str, str] | None:
    """Return the ids of the run and the step that load an input, or None if `load_asset_value` loads it outside a run.

    An input's public `op_def` does not tell apart two steps that share one op.
    """
    try:
        return context.step_context.run_id, context.step_context.step.key
    except dg.DagsterInvariantViolationError:
        return None


def asset_job(defs: dg.Definitions) -> dg.JobDefinition:
    """Return the job that the UI uses for all assets. A run of the public `materialize` cannot be re-executed there."""
    return defs.resolve_implicit_global_asset_job_def()


def instance_at(home: str) -> dg.DagsterInstance:
    """Open the instance in a folder. The public `DagsterInstance.get` takes the folder only from the environment."""
    return dg.DagsterInstance.from_config(home)


def fail_run(instance: dg.DagsterInstance, run: dg.DagsterRun, message: str) -> None:
    """Mark a run as failed. The public `delete_run` would take its log away too."""
    instance.report_run_failed(run, message)


class InProcessWhenAlone(dg.Definitions):
    """Definitions that run in one process, unless they are merged into a project's own.

    A pipeline is one step, and a process of its own for that would take longer than a small job does. The public
    `executor=` would override a project's own executor in a merge, or clash with it.
    """

    @cached_property
    def _alone(self) -> dg.Definitions:
        return dg.Definitions.merge(self, dg.Definitions(executor=dg.in_process_executor))

    def get_repository_def(self) -> dg.RepositoryDefinition:
        return self._alone.get_repository_def()


class SharedSensor(dg.SensorDefinition):
    """A sensor that several `Definitions` share. Dagster's defs folder would copy it for each, and the copies clash."""

    def with_attributes(self, **_: Any) -> dg.SensorDefinition:
        return self
