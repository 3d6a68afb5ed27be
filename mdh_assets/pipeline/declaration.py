"""`Pipeline`: what a user declares. stages.py carries it out."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime, timedelta
from functools import cached_property
from typing import Any

from mdh_assets.core import functions, provenance
from mdh_assets.core.errors import UsageError, suggest
from mdh_assets.core.names import as_names
from mdh_assets.core.partitions import Partition
from mdh_assets.core.records import UNPARTITIONED, AttemptSpec, Version
from mdh_assets.core.refs import STAGES, Stage, check_name
from mdh_assets.hub import Hub
from mdh_assets.hub.writing import partitioning
from mdh_assets.pipeline import runner
from mdh_assets.publishing.dry_run import DryRunResult
from mdh_assets.publishing.publisher import declare
from mdh_assets.sources.base import Source
from mdh_assets.steps.execution import Step
from mdh_assets.validation import gates as gating
from mdh_assets.validation.contract import Contract

CARD_FIELDS = ("description", "source", "goal", "labelling", "owner", "licence")


class Pipeline:
    """A source, some steps and a contract, which make the raw, cleaned and validated stages of a dataset.

    `schema` is a Pandera model or schema. A step is a function from DataFrame to DataFrame. `key` names
    the columns that identify a row. `gates` add to, or replace, `min_rows(1)` and `max_rejected(0)`.
    A change to `card`, `tags` or `meta` makes a minor version, except in the fields of `meta` that are
    `volatile`. With `only_meta`, versions have their digest and profile, and no rows are stored.
    docs/automation.md describes the arguments from `schedule` on.
    """

    def __init__(
        self,
        name: str,
        *,
        source: Source,
        schema: Any,
        steps: Sequence[Step] = (),
        key: str | Sequence[str] | None = None,
        gates: Sequence[gating.Gate | gating.GateFunction] = (),
        partitions: Any = None,
        card: Mapping[str, str] | None = None,
        tags: str | Sequence[str] = (),
        meta: Mapping[str, Any] | None = None,
        volatile: str | Sequence[str] = (),
        only_meta: bool = False,
        schedule: str | None = None,
        timezone: str = "UTC",
        watch: bool | None = None,
        poll_seconds: int = 30,
        retries: int = 2,
        max_age: timedelta | None = None,
    ) -> None:
        self.name = check_name(name)
        if not isinstance(source, Source):
            raise UsageError(f"The source of {name} is a {type(source).__name__}. Use File, Sql, Http or Function.")
        if not isinstance(steps, list | tuple) or not all(map(callable, steps)):
            raise UsageError(f"The steps of {name} must be a list of functions, as in steps=[tidy].")
        self.source = source
        if name in self.upstream:
            raise UsageError(f"{name} has itself as an input. Pin that input to a version, or rename the pipeline.")
        self.steps = tuple(steps)
        self.contract = Contract(schema, as_names(key))
        self.gates = gating.complete(
            gates, [gating.min_rows(1), gating.max_rejected(0), gating.max_drift(blocking=False)]
        )
        if partitions is not None and not hasattr(partitions, "has_partition_key"):
            raise UsageError(f"The partitions of {name} must be Dagster's, such as DailyPartitionsDefinition(...).")
        self.partitions = partitions
        self.layout = None if partitions is None else partitioning(partitions)
        if watch and not source.can_be_watched:
            raise UsageError(f"{name} cannot watch a function without inputs. Give it a schedule= instead.")
        if max_age is not None and not (isinstance(max_age, timedelta) and max_age >= timedelta(minutes=1)):
            raise UsageError(f"max_age of {name} must be a timedelta of at least a minute.")
        self.watch = bool(source.inputs) if watch is None else watch
        self.schedule, self.timezone, self.max_age = schedule, timezone, max_age
        self.poll_seconds, self.retries = poll_seconds, retries
        self.only_meta = only_meta
        if not isinstance(card or {}, Mapping) or not all(isinstance(text, str) for text in (card or {}).values()):
            raise UsageError(f"The card of {name} is a dict of texts, as in card={{'owner': 'team:ml'}}.")
        _check_names("The card has no field", card or {}, CARD_FIELDS)
        _check_names("volatile names a field that meta lacks:", as_names(volatile), meta or {})
        for tag in as_names(tags):
            if not re.fullmatch(r"[A-Za-z0-9_.-]{1,63}", tag):
                raise UsageError(f"{tag!r} cannot be a tag of {name}. Use up to 63 letters, digits, '_', '-' and '.'.")
        self.declared = declare(
            card=card,
            tags=set(as_names(tags)),
            meta=meta,
            volatile=set(as_names(volatile)),
            descriptions=self.contract.descriptions,
        )

    def __repr__(self) -> str:
        return f"Pipeline({self.name!r})"

    def run(
        self, hub: Hub | None = None, *, partition: str | None = None, message: str | None = None, force: bool = False
    ) -> Version:
        """Runs all three stages without Dagster, and returns the latest version. Raises `Rejected`.

        `force` publishes rows even though they were rolled back.
        """
        if not isinstance(hub, Hub | None):
            raise UsageError("The first argument of run is a Hub. Name a partition as run(partition=...).")
        run = runner.Run(self, (hub or Hub()).storage, self.job(partition, message=message, force=force))
        run.execute(STAGES)
        return run.outcomes["validated"].version

    def dry_run(self, hub: Hub | None = None, *, partition: str | None = None, force: bool = False) -> DryRunResult:
        """The checks' results and the label that `run` would give. Nothing is stored."""
        return runner.Run(self, (hub or Hub()).storage, self.job(partition, force=force)).rehearse(from_source=True)

    def job(self, partition: str | None, **options: Any) -> AttemptSpec:
        return AttemptSpec(
            self.name, partition or UNPARTITIONED, by_pipeline=True, only_meta=self.only_meta, code=self.code, **options
        )

    @cached_property
    def code(self) -> str:
        """A fingerprint of the declaration. It is taken before the first run, which may change what it looks at."""
        return provenance.fingerprint(self.source, self.steps, self.contract, self.gates)

    @property
    def upstream(self) -> set[str]:
        """The datasets whose latest version this pipeline reads."""
        return {wanted.ref.name for wanted in self.source.inputs.values() if wanted.ref.at is None}

    def partition(self, key: str, known: bool = False) -> Partition | None:
        """The partition with this key, or an error if the pipeline has no such one. A `known` key is not checked."""
        if self.partitions is None:
            if key:
                raise UsageError(f"{self.name} has no partitions, so it cannot run the partition {key!r}.")
            return None
        if not known and not (key and self.partitions.has_partition_key(key)):
            keys = f"{self.partitions.get_first_partition_key()} to {self.partitions.get_last_partition_key()}"
            cause = f"has no partition {key!r}" if key else "is partitioned, and needs a partition to run"
            raise UsageError(f"{self.name} {cause}. Its keys go from {keys}.")
        if not hasattr(self.partitions, "time_window_for_partition_key"):
            return Partition(key)
        window = self.partitions.time_window_for_partition_key(key)
        return Partition(key, window.start, window.end)

    def usual_partitions(self, now: datetime | None = None) -> list[str]:
        """What runs when no partition is named: the newest complete one of time, or every one of another kind."""
        if self.partitions is None:
            return [UNPARTITIONED]
        keys = list(self.partitions.get_partition_keys(current_time=now))
        return keys[-1:] if hasattr(self.partitions, "cron_schedule") else keys

    def structure(self, stage: Stage) -> dict[str, Any]:
        """What this stage adds to the structure of the one before. A change in it makes a major version."""
        if stage == "raw":
            return declare(source=self.source.kind, partitions=self.layout)
        if stage == "cleaned":
            return declare(steps=[functions.name_of(step) for step in self.steps])
        return declare(key=self.contract.key)


def _check_names(complaint: str, given: Iterable[str], known: Iterable[str]) -> None:
    for name in given:
        if name not in known:
            raise UsageError(f"{complaint} {name!r}.{suggest(name, known) or f' There are: {sorted(known)}.'}")
