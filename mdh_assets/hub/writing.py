"""Versions that no pipeline makes: a frame or file written as it is, and a rollback."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

from mdh_assets.core.names import as_names
from mdh_assets.core.records import UNPARTITIONED, AttemptSpec, Version
from mdh_assets.core.refs import check_name
from mdh_assets.hub import reading
from mdh_assets.parsing.coercer import Coercer
from mdh_assets.parsing.options import ParseOptions
from mdh_assets.publishing import erasures as erased
from mdh_assets.publishing import publisher
from mdh_assets.publishing.publisher import StageResult, VersionSpec
from mdh_assets.sources.base import Extract, ReadRequest, Source
from mdh_assets.steps.row_tracker import RowTracker
from mdh_assets.store.catalog import attempts, commit
from mdh_assets.store.storage import Storage
from mdh_assets.tables import frames
from mdh_assets.validation import gates as gating
from mdh_assets.validation.contract import Contract


def write(
    storage: Storage,
    job: AttemptSpec,
    data: Any,
    *,
    schema: Any = None,
    key: str | Sequence[str] | None = None,
    meta: Mapping[str, Any] | None = None,
    gates: Sequence[gating.Gate | gating.GateFunction] = (),
    partitions: Mapping[str, str] | None = None,
    inputs: Sequence[Version] = (),
) -> StageResult:
    check_name(job.name)
    contract = Contract(schema, as_names(key))
    # An empty frame is the caller's own doing. An empty file is more often a failed export.
    defaults = [gating.min_rows(1)] if isinstance(data, Source) else []
    all_gates = gating.complete(gates, [*defaults, gating.max_rejected(0), gating.max_drift(blocking=False)])
    structure = publisher.declare(source="write", key=contract.key, partitions=partitions)
    terms = VersionSpec(structure, publisher.declare(meta=meta, descriptions=contract.descriptions), inputs)

    if isinstance(data, Source):
        # A mistyped path is no attempt, and must not leave a dataset or a hub behind.
        data.check_exists()
    else:
        data = Extract(frames.to_table(data), ())
    with publisher.attempt(storage, job) as attempt:
        extract, how = (
            (data.read(ReadRequest(contract.names)), data.parse_options)
            if isinstance(data, Source)
            else (data, ParseOptions())
        )
        extract = erased.left_out(erased.of_dataset(storage, job.name), extract)
        attempt.origins = extract.origins
        tracker = RowTracker.open(Coercer(contract, how), extract.table, extract.origins).cleaned()
        return attempt.publish(tracker, all_gates, lambda: terms)


def roll_back(storage: Storage, target: Version, message: str | None) -> Version:
    """The target passed its checks when it was published, so only its parts are checked now."""
    storage.parts.check(reading.locate(storage, target)[1], target.ref)
    with storage.catalog.writing() as db:
        attempt_id = attempts.start(db, target.dataset_id, partition=UNPARTITIONED, judges=False)
        change = commit.Change(target.dataset_id, target.stage, attempt_id, target.structure, target.declared, message)
        version = commit.roll_back(db, change, target)
        attempts.save_inputs(db, attempt_id, [(target.stage, target)])
        status = "published" if version.attempt_id == attempt_id else "unchanged"
        attempts.update(db, attempt_id, status=status, ended_at=datetime.now(UTC))
    return version


def partitioning(definition: Any) -> dict[str, str]:
    """What a partition is, from Dagster's definition. More keys or an earlier start leave it the same."""
    if hasattr(definition, "cron_schedule"):
        return {"cron": definition.cron_schedule, "zone": definition.timezone, "format": definition.fmt}
    return {"kind": type(definition).__name__}
