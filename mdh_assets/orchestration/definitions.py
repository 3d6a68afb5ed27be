"""`definitions`: pipelines as a `dagster.Definitions`."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import dagster as dg

from mdh_assets.automation.alerts import Alerts
from mdh_assets.automation.retrain import Retrain
from mdh_assets.core import functions
from mdh_assets.core.errors import UsageError
from mdh_assets.orchestration import dagster_internals
from mdh_assets.orchestration.assets import assets_of
from mdh_assets.orchestration.io_manager import IO_MANAGER_KEY, VersionedParquetIOManager
from mdh_assets.orchestration.sensors import alerting, new_data, outside_versions, retraining
from mdh_assets.pipeline.declaration import Pipeline

# Definitions merge only where a resource key means the very same object in each.
_DEFAULT_IO_MANAGER = VersionedParquetIOManager()


def definitions(
    *declared: Pipeline | Retrain | Alerts, io_manager: VersionedParquetIOManager = _DEFAULT_IO_MANAGER
) -> dg.Definitions:
    """Return the Dagster assets, checks, schedules and sensors of some pipelines.

    Args:
        *declared: Pipelines, retrains, and at most one `Alerts`.
        io_manager: The IO manager whose hub they use. The default is that of `Hub()`.
    """
    for item in declared:
        if not isinstance(item, Pipeline | Retrain | Alerts):
            raise UsageError(f"definitions takes pipelines, retrains and alerts, not {type(item).__name__}.")
    pipelines, retrains = (
        _by_name(item for item in declared if isinstance(item, kind)) for kind in (Pipeline, Retrain)
    )
    jobs = {
        name: new_data.job_of(pipeline) for name, pipeline in pipelines.items() if pipeline.schedule or pipeline.watch
    }
    sensors = [new_data.sensor_of(pipelines[name], job) for name, job in jobs.items() if pipelines[name].watch]
    trainings = list(map(retraining.job_of, retrains.values()))
    sensors += map(retraining.sensor_of, retrains.values(), trainings)
    alerts = [item for item in declared if isinstance(item, Alerts)]
    if len(alerts) > 1 or (alerts and not pipelines | retrains):
        raise UsageError("Give definitions one Alerts, together with the pipelines and retrains that it is for.")
    for item in alerts:
        name = f"{functions.identifier(next(iter(pipelines | retrains)))}_alerts"
        job_names = [job.name for job in jobs.values()]
        sensors.append(alerting.sensor_of(item, name, list(pipelines.values()), list(retrains), job_names))
    return dagster_internals.InProcessWhenAlone(
        assets=[assets_of(pipeline, pipelines) for pipeline in pipelines.values()],
        schedules=[
            new_data.schedule_of(pipelines[name], job) for name, job in jobs.items() if pipelines[name].schedule
        ],
        jobs=[*jobs.values(), *trainings],
        sensors=[*sensors, outside_versions.OUTSIDE_VERSIONS],
        resources={IO_MANAGER_KEY: io_manager},
    )


def _by_name(items: Iterable[Any]) -> dict[str, Any]:
    seen: dict[str, Any] = {}
    for item in items:
        other = seen.setdefault(functions.identifier(item.name), item)
        if other is not item:
            raise UsageError(f"Dagster cannot tell {other.name} and {item.name} apart. Rename one.")
    return {item.name: item for item in seen.values()}
