"""The one test of whether a pipeline needs to run, for `mdh status`, `mdh run --stale` and the sensors."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from mdh_assets.core import functions
from mdh_assets.core.errors import NotFound
from mdh_assets.core.fingerprinting import fingerprint
from mdh_assets.core.records import Version, stable_metadata
from mdh_assets.core.refs import Ref
from mdh_assets.hub import reading
from mdh_assets.pipeline.declaration import Pipeline
from mdh_assets.sources.base import ReadRequest
from mdh_assets.store.catalog import attempts, datasets, rollbacks, versions
from mdh_assets.store.catalog.attempts import AttemptState
from mdh_assets.store.storage import Storage

# Asking a database or an API about every day since the start would not be cheap.
_RECENT_PARTITIONS = 3


@dataclass(frozen=True)
class Staleness:
    """Whether one partition needs to run, and why.

    `should_launch` is true where running again could end differently, which is when a sensor launches a run.
    """

    name: str
    partition: str | None
    stale: bool
    reason: str
    should_launch: bool = field(default=False, repr=False)
    token: str | None = field(default=None, repr=False)
    last_attempt: int | None = field(default=None, repr=False)
    last_success: int | None = field(default=None, repr=False)


def check(pipeline: Pipeline, storage: Storage, keys: Sequence[str] | None = None) -> list[Staleness]:
    """Return the state of these partitions, or of all that are watched. No file's contents are read."""
    last: dict[str, AttemptState] = {}
    successes: dict[str, int] = {}
    head, evicted = None, set[str]()
    with suppress(NotFound), storage.catalog.reading() as db:
        dataset = datasets.id_of(db, pipeline.name)
        last, successes = attempts.last_states(db, dataset), attempts.last_successes(db, dataset)
        head = versions.head(db, dataset, "validated")
        if head and pipeline.spec.partitioning:
            evicted = successes.keys() - versions.members(db, head).keys() - rollbacks.barred_partitions(db, dataset)
    results = []
    keys = _watched(pipeline) if keys is None else keys
    for key, token in zip(keys, _tokens(pipeline, storage, keys), strict=True):
        stale, should_launch, reason = _judge(pipeline, token, last.get(key), head)
        if not stale and token and key in evicted and last[key].status in attempts.SUCCESSES:
            stale, reason = True, "its rows are no longer in `latest`"
        last_id = last[key].id if key in last else None
        results.append(
            Staleness(pipeline.name, key or None, stale, reason, should_launch, token, last_id, successes.get(key))
        )
    return results


def _watched(pipeline: Pipeline) -> list[str]:
    partitioning = pipeline.spec.partitioning
    keys = partitioning.keys()
    return keys[-_RECENT_PARTITIONS:] if pipeline.source.is_remote and partitioning.is_of_time else keys


def _tokens(pipeline: Pipeline, storage: Storage, keys: Sequence[str]) -> list[str | None]:
    if not pipeline.source.inputs:
        requests = [ReadRequest(partition=pipeline.spec.partitioning.partition(key)) for key in keys]
        with functions.calling(f"The source of {pipeline.name}"):
            return [pipeline.source.probe(request) for request in requests]
    try:
        inputs = [reading.for_run(storage, wanted.ref, None) for wanted in pipeline.source.inputs.values()]
    except NotFound:
        return [None] * len(keys)
    return reading.content_tokens(storage, inputs, pipeline.spec.partitioning.recorded, keys)


def _judge(
    pipeline: Pipeline, token: str | None, last: AttemptState | None, head: Version | None
) -> tuple[bool, bool, str]:
    source, status = pipeline.source, last and last.status
    inputs = ", ".join(Ref(wanted.ref.name, wanted.ref.stage).path for wanted in source.inputs.values())
    if status == "running":
        return False, False, "it is running now"
    if token is None:
        if source.can_be_watched:
            return False, False, f"there is nothing to read in {inputs or source.describe()}"
        return True, False, "only a run shows whether its source has changed"
    if last is None:
        return True, True, "it has never run"
    if token != last.token:
        return True, True, f"an input has changed ({inputs})" if inputs else "the source has changed"
    failed = status not in attempts.SUCCESSES
    code_is_unknown = fingerprint.is_of_earlier_format(last.code)
    if last.code != pipeline.code and not code_is_unknown:
        return True, failed, "the code has changed"
    if failed:
        ended = "failed" if status == "failed" else f"was {status}"
        return True, status == "killed" or bool(last.transient) or code_is_unknown, f"the last attempt {ended}"
    if head and not head.is_rollback and stable_metadata(head.declared) != stable_metadata(pipeline.spec.declared):
        return True, False, "the metadata has changed"
    if code_is_unknown:
        return True, False, "an earlier release ran it last, so only a run shows whether the code has changed"
    return False, False, "nothing has changed"
