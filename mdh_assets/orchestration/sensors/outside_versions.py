"""Sensors that launch nothing: one tells Dagster of versions made outside it, and one sends alerts."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

import dagster as dg
import sqlalchemy as sa

from mdh_assets.automation import events
from mdh_assets.automation.alerts import Alerts
from mdh_assets.automation.events import Event
from mdh_assets.core.errors import MdhError, NotFound
from mdh_assets.core.records import Version
from mdh_assets.hub import Hub
from mdh_assets.orchestration import reporting
from mdh_assets.orchestration.assets import asset_key
from mdh_assets.orchestration.io_manager import IO_MANAGER_KEY, hub_of
from mdh_assets.pipeline.declaration import Pipeline
from mdh_assets.store.catalog import history
from mdh_assets.store.catalog import tables as t

# Ids are given out before their transactions commit, so a lower one may still appear after a higher.
_LATE_IDS = 200
_VERSIONS_A_TICK = 100
_ALERT_WINDOW = timedelta(days=7)


def _outside_versions(context: dg.SensorEvaluationContext) -> dg.SensorResult:
    hub, v = hub_of(context), t.versions.c
    seen: list[int] = json.loads(context.cursor or "[]")
    outside = v.attempt_id.in_(sa.select(t.attempts.c.id).filter_by(run_id=None))
    try:
        with hub.storage.catalog.reading() as db:
            if seen:
                unseen = (v.id > max(seen[0], seen[-1] - _LATE_IDS)) & v.id.not_in(seen)
                ids = list(db.scalars(sa.select(v.id).where(unseen).order_by(v.id).limit(_VERSIONS_A_TICK)))
            else:
                # Of the history from before this sensor, only each stage's latest version is news.
                ids = list(db.scalars(sa.select(sa.func.max(v.id)).group_by(v.dataset_id, v.stage)))
            versions = sorted(history.find(db, history.among(v.id, ids), outside), key=lambda version: version.id)
    except NotFound:
        return dg.SensorResult(skip_reason="there is no hub yet", cursor=context.cursor or "[0]")
    made = [event for version in versions for event in _materializations(hub, version)]
    seen = sorted({*seen, *ids})[-_LATE_IDS:] if seen else [max(ids, default=0)]
    reason = None if made else "no version was made outside Dagster"
    return dg.SensorResult(asset_events=made, skip_reason=reason, cursor=json.dumps(seen))


class _SharedSensor(dg.SensorDefinition):
    """Every `definitions` call has this one object. Dagster's defs folder would copy it, and the copies clash."""

    def with_attributes(self, **_: Any) -> dg.SensorDefinition:
        return self


OUTSIDE_VERSIONS = _SharedSensor(
    "mdh_outside_versions",
    evaluation_fn=_outside_versions,
    description="Shows the versions that `mdh put`, `pipeline.run` and rollbacks made as materializations.",
    minimum_interval_seconds=15,
    default_status=dg.DefaultSensorStatus.RUNNING,
    required_resource_keys={IO_MANAGER_KEY},
)


def _materializations(hub: Hub, version: Version) -> Iterator[dg.AssetMaterialization]:
    m = t.members.c
    changed = sa.select(m.partition, t.slices.c.digest).join(t.slices)
    changed = changed.where(m.dataset_id == version.dataset_id, m.stage == version.stage, m.since == version.number)
    with hub.storage.catalog.reading() as db:
        digests = {row.partition: row.digest for row in db.execute(changed)} or {"": version.digest}
    metadata = reporting.of_version(hub, version)
    for partition, digest in digests.items():
        yield dg.AssetMaterialization(
            asset_key(version.name, version.stage),
            description=f"Made outside Dagster by {version.author}: {version.cause}",
            metadata=metadata,
            partition=partition or None,
            tags={"dagster/data_version": digest, "dagster/data_version_is_user_provided": "true"},
        )


def alert_sensor(
    alerts: Alerts, name: str, pipelines: Sequence[Pipeline], retrains: Sequence[str], jobs: Sequence[str]
) -> dg.SensorDefinition:
    def tick(context: dg.SensorEvaluationContext) -> dg.SensorResult:
        hub, instance, now = hub_of(context), context.instance, datetime.now(UTC)
        began = datetime.fromisoformat(context.cursor) if context.cursor else now
        # The first run may fail before the first tick.
        since = max(began - timedelta(hours=1), now - _ALERT_WINDOW)

        def is_over(run_id: str) -> bool:
            return (run := instance.get_run_by_id(run_id)) is None or run.is_finished

        hub.storage.catalog.create()
        with hub.storage.catalog.reading() as db:
            found = [
                *events.of_attempts(db, [pipeline.name for pipeline in pipelines], since, is_over),
                *events.of_age(db, pipelines, began),
                *events.of_retrains(db, retrains, since),
                *_stillborn(db, instance, jobs, since),
            ]
        try:
            return dg.SensorResult(
                skip_reason=f"sent {alerts.send(hub.storage, found)} alerts", cursor=began.isoformat()
            )
        except MdhError as error:
            failure = dg.Failure(error.public)
        raise failure

    return dg.SensorDefinition(
        name,
        evaluation_fn=tick,
        description="Sends an alert on a failed run, rejected data, a schema change, drift or stale data.",
        minimum_interval_seconds=alerts.poll_seconds,
        default_status=dg.DefaultSensorStatus.RUNNING,
        required_resource_keys={IO_MANAGER_KEY},
    )


def _stillborn(
    db: sa.Connection, instance: dg.DagsterInstance, jobs: Sequence[str], since: datetime
) -> Iterator[Event]:
    """Runs that failed before they made an attempt, as when the code does not load."""
    failed = instance.get_runs(dg.RunsFilter(statuses=[dg.DagsterRunStatus.FAILURE], created_after=since), limit=100)
    for run in failed:
        if run.job_name in jobs and not db.scalar(sa.select(sa.exists().where(t.attempts.c.run_id == run.run_id))):
            key = events.key_of(run.tags.get("mdh/trigger", run.run_id))
            cause = "It ended before the pipeline began. The run's log has the cause."
            yield Event(key, frozenset(["failed"]), f"{run.job_name}: its run failed", cause, None, run.run_id)
