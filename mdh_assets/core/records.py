"""The frozen records that the layers pass to each other."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from html import escape
from typing import Any, Literal

from mdh_assets.core.refs import Ref, Stage

Status = Literal["running", "published", "unchanged", "stored", "rejected", "failed", "killed"]

UNPARTITIONED = ""
"""The partition key of a dataset that has no partitions."""

SOURCE_CHECK = "source_schema"

RULES, FILE, ROW, PARTITION = "_rules", "_file", "_row", "_partition"
"""The columns that rejects have beside their values."""


def stable_metadata(declared: Mapping[str, Any]) -> str:
    """Declared metadata without its volatile fields, in a form to compare."""
    meta = {name: value for name, value in declared.get("meta", {}).items() if name not in declared.get("volatile", ())}
    return json.dumps({**declared, "meta": meta}, sort_keys=True)


def as_html(title: str, facts: Mapping[str, str | None]) -> str:
    """A small table, for notebooks."""
    rows = (
        f"<tr><th>{escape(name)}</th><td style='text-align:left'>{escape(text)}</td></tr>"
        for name, text in facts.items()
        if text
    )
    return f"<b>{escape(title)}</b><table>{''.join(rows)}</table>"


@dataclass(frozen=True)
class Column:
    name: str
    type: str
    description: str | None = None


@dataclass(frozen=True)
class Version:
    """One immutable state of one stage of a dataset. Any call that takes a ref takes a Version too."""

    name: str
    stage: Stage
    label: str
    digest: str
    rows: int
    created_at: datetime
    author: str
    message: str | None
    cause: str
    tags: tuple[str, ...]
    expired_at: datetime | None
    amended_at: datetime | None
    structure: Mapping[str, Any] = field(repr=False, hash=False)
    declared: Mapping[str, Any] = field(repr=False, hash=False)
    id: int = field(repr=False)
    dataset_id: int = field(repr=False)
    number: int = field(repr=False)
    schema_id: str = field(repr=False)
    attempt_id: int = field(repr=False)
    is_rollback: bool = field(repr=False)

    @property
    def ref(self) -> str:
        return f"{Ref(self.name, self.stage).path}@{self.label}"

    @property
    def key(self) -> tuple[str, ...]:
        return tuple(self.structure.get("key", ()))

    @property
    def partitioning(self) -> Mapping[str, str] | None:
        """How the dataset is partitioned, or None. Versions that are partitioned alike have equal values."""
        return self.structure.get("partitions")

    @property
    def schema_fingerprint(self) -> str:
        """The same wherever the columns' names, order and types are."""
        return self.schema_id.partition("-")[0]

    @property
    def card(self) -> Mapping[str, str]:
        return dict(self.declared.get("card", {}))

    @property
    def dataset_tags(self) -> tuple[str, ...]:
        """The tags that the pipeline declared. `tags` are those that point at this version."""
        return tuple(self.declared.get("tags", ()))

    @property
    def meta(self) -> Mapping[str, Any]:
        return dict(self.declared.get("meta", {}))

    def __str__(self) -> str:
        return self.ref

    def _repr_html_(self) -> str:
        made = f"{self.created_at:%Y-%m-%d %H:%M} UTC by {self.author}"
        facts = {"rows": f"{self.rows:,}", "made": made, "change": self.cause, "message": self.message}
        return as_html(self.ref, facts | {"tags": ", ".join(self.tags), **self.card, "digest": self.digest})


@dataclass(frozen=True)
class Part:
    """One immutable Parquet file. `size` is None until the file is written and synced."""

    id: int
    path: str
    digest: str
    rows: int
    size: int | None


@dataclass(frozen=True)
class CheckResult:
    """`summary` and `figures` hold counts and names only; `private` may quote cells."""

    name: str
    passed: bool
    summary: str
    blocking: bool = True
    figures: Mapping[str, Any] = field(default_factory=dict, hash=False)
    private: str = ""

    @property
    def blocks(self) -> bool:
        return self.blocking and not self.passed

    @property
    def result(self) -> str:
        return "passed" if self.passed else "failed" if self.blocking else "warning"


@dataclass(frozen=True)
class StepCount:
    name: str
    rows_in: int
    dropped: int
    added: int

    @property
    def rows_out(self) -> int:
        return self.rows_in - self.dropped + self.added


@dataclass(frozen=True)
class Counts:
    """rows_in + added = valid + dropped + rejected."""

    rows_in: int
    steps: tuple[StepCount, ...] = ()
    rejected: int = 0

    @property
    def added(self) -> int:
        return sum(step.added for step in self.steps)

    @property
    def dropped(self) -> int:
        return sum(step.dropped for step in self.steps)

    @property
    def valid(self) -> int:
        return self.rows_in + self.added - self.dropped - self.rejected

    def __str__(self) -> str:
        fates = f"{self.valid:,} valid + {self.dropped:,} dropped + {self.rejected:,} rejected"
        return f"{self.rows_in:,} in + {self.added:,} added = {fates}"

    @classmethod
    def from_json(cls, saved: Mapping[str, Any]) -> Counts:
        return cls(saved["rows_in"], tuple(StepCount(**step) for step in saved["steps"]), saved["rejected"])


@dataclass(frozen=True)
class Origin:
    """Where a stretch of raw rows came from: a file, a query, a URL or a function.

    `numbering` gives each row's number in its file, as (increment, repeats) pairs counted from 0.
    `skipped` counts, by reason, the rows of the file that were not read as data.
    """

    kind: str
    place: str
    rows: int
    sha256: str | None = None
    numbering: Sequence[Sequence[int]] = field(default=(), repr=False)
    skipped: Mapping[str, int] = field(default_factory=dict)

    @property
    def skips(self) -> str:
        return ", ".join(f"{rows:,} {reason}" for reason, rows in self.skipped.items())


@dataclass(frozen=True)
class AttemptSpec:
    """What an attempt sets out to do.

    Attributes:
        kind: Who makes the attempt: a pipeline, a direct write, or a rollback.
        validates: Whether it checks rows in order to publish them. A rollback does not, nor does a run that stops
            before the validated stage.
        run_id: The Dagster run that it belongs to, if any.
        code: The fingerprint of the pipeline's code.
        token: What the source's probe gave to the sensor that launched the run.
    """

    name: str
    partition: str = UNPARTITIONED
    kind: Literal["pipeline", "write", "rollback"] = "write"
    validates: bool = True
    run_id: str | None = None
    message: str | None = None
    force: bool = False
    only_meta: bool = False
    code: str | None = None
    token: str | None = None

    def __str__(self) -> str:
        return f"{self.name} [{self.partition}]" if self.partition else self.name


@dataclass(frozen=True)
class Attempt:
    """One try at producing a dataset, or one of its partitions, whatever came of it."""

    id: int
    name: str
    partition: str | None
    status: Status
    started_at: datetime
    ended_at: datetime | None
    error: str | None
    run_id: str | None
    code: str | None
    git_commit: str | None
    counts: Counts | None
    origins: tuple[Origin, ...]
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    checks: tuple[CheckResult, ...]
