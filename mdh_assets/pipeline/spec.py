"""What the runner needs of a pipeline, once `Pipeline` has checked the user's arguments."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from mdh_assets.core import functions
from mdh_assets.core.fingerprinting.fingerprint import Fingerprint
from mdh_assets.core.records import (
    UNPARTITIONED,
    AttemptSpec,
)
from mdh_assets.core.refs import Stage
from mdh_assets.pipeline.partitions import Partitioning
from mdh_assets.publishing.version_spec import declare
from mdh_assets.sources.base import Source
from mdh_assets.steps.execution import Step
from mdh_assets.validation.contract import Contract
from mdh_assets.validation.gates import Gate


@dataclass(frozen=True)
class PipelineSpec:
    """`declared` is the card, tags, meta and descriptions, in the form that a version records."""

    name: str
    source: Source
    steps: tuple[Step, ...]
    contract: Contract
    gates: tuple[Gate, ...]
    partitioning: Partitioning
    declared: Mapping[str, Any]
    only_meta: bool
    poll_seconds: int
    fingerprint: Fingerprint

    @property
    def code(self) -> str:
        """The fingerprint of the user's code, as an attempt records it."""
        return self.fingerprint.value

    @property
    def upstream(self) -> set[str]:
        """The datasets whose latest version this pipeline reads."""
        return {wanted.ref.name for wanted in self.source.inputs.values() if wanted.ref.at is None}

    def structure(self, stage: Stage) -> dict[str, Any]:
        """Return what this stage adds to the structure of the one before. A change in it makes a major version."""
        if stage == "raw":
            return declare(source=self.source.kind, partitions=self.partitioning.recorded)
        if stage == "cleaned":
            return declare(steps=[functions.name_of(step) for step in self.steps])
        return declare(key=self.contract.key)

    def attempt(self, partition: str | None, **options: Any) -> AttemptSpec:
        """Return the spec of an attempt on this pipeline. `options` are further fields of `AttemptSpec`."""
        return AttemptSpec(
            self.name, partition or UNPARTITIONED, "pipeline", only_meta=self.only_meta, code=self.code, **options
        )
