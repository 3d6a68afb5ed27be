"""The verdict and the label that rows would get, with nothing stored."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from mdh_assets.core.errors import NotFound
from mdh_assets.core.records import AttemptSpec, CheckResult, Counts
from mdh_assets.publishing import publisher
from mdh_assets.publishing.publisher import VersionSpec
from mdh_assets.steps.row_tracker import RowTracker
from mdh_assets.store.catalog import attempts, commit
from mdh_assets.store.storage import Storage
from mdh_assets.validation.gates import Gate


@dataclass(frozen=True)
class DryRunResult:
    """`label` is None if the rows would be rejected."""

    counts: Counts
    checks: tuple[CheckResult, ...]
    label: str | None = None
    is_new: bool = False


def rehearse(
    storage: Storage, job: AttemptSpec, tracker: RowTracker, gates: Sequence[Gate], terms: VersionSpec
) -> DryRunResult:
    judged, valid = publisher.judge(storage, job, tracker, gates)
    if any(check.blocks for check in judged.checks):
        return DryRunResult(judged.counts, (*judged.checks, publisher.NOT_REACHED))
    content = replace(valid.profiled(valid.measured.without_rows()), has_rows=not job.only_meta)
    try:
        with storage.catalog.rehearsing() as db:
            dataset_id = attempts.claim_dataset(db, job.name, job.by_pipeline)
            attempt_id = attempts.start(db, dataset_id, partition=job.partition, judges=True)
            change = commit.Change(dataset_id, "validated", attempt_id, terms.structure, terms.declared)
            version = commit.commit(db, change, job.partition, content, None, job.force)
            label, is_new = version.label, version.attempt_id == attempt_id
    except NotFound:
        label, is_new = commit.FIRST_LABEL, True
    except commit.CommitConflict as misfit:
        return DryRunResult(judged.counts, (*judged.checks, publisher.fits_history(misfit)))
    return DryRunResult(judged.counts, (*judged.checks, publisher.fits_history()), label, is_new)
