"""The stored rows that new rows are compared with, and the drift between the two."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import pyarrow as pa

from mdh_assets.core.errors import Damaged, NotFound
from mdh_assets.core.records import (
    AttemptSpec,
    CheckResult,
    Version,
)
from mdh_assets.core.refs import Ref, Stage
from mdh_assets.profiling import drift, profile
from mdh_assets.publishing.analysis import AnalyzedTable
from mdh_assets.store.catalog import Connection, manifests, versions
from mdh_assets.store.catalog.versions import Member
from mdh_assets.store.storage import Storage
from mdh_assets.tables import comparison
from mdh_assets.validation import logged_columns
from mdh_assets.validation.contract import Contract
from mdh_assets.validation.gates import DriftRule

_EARLIER_PARTITIONS = 14
# Without a key, matching more than this many rows of changed parts would cost more than the run itself.
_MOST_ROWS_MATCHED = 250_000


class Baseline(NamedTuple):
    version: Version
    members: list[Member]


def find(storage: Storage, spec: AttemptSpec, stage: Stage, pin: str | None = None) -> Baseline | None:
    """Return this partition's earlier rows or, for a new partition of time, the partitions just before it."""
    try:
        with storage.catalog.reading() as db:
            version = versions.resolve(db, Ref.parse(f"{spec.name}/{stage}@{pin or 'latest'}"))
            members = versions.members_up_to(db, version, spec.partition, _EARLIER_PARTITIONS)
    except NotFound:
        if pin:
            raise
        return None
    if members and members[-1].partition == spec.partition:
        return Baseline(version, members[-1:])
    return Baseline(version, members) if members and "cron" in (version.partitioning or {}) else None


def stored_profile(db: Connection, members: Iterable[Member]) -> profile.Profile:
    """Return the profile of these partitions together. Each was profiled when it was written, so no rows are read."""
    ids = [member.manifest_id for member in members]
    saved = manifests.profiles(db, ids)
    return profile.merge([profile.Profile.from_json(saved[manifest_id]) for manifest_id in ids])


@dataclass(frozen=True)
class PublishedHistory:
    """Answers the gates' questions about how the valid `rows` compare with what the hub has published."""

    storage: Storage
    spec: AttemptSpec
    rows: AnalyzedTable
    contract: Contract

    def drift(self, rule: DriftRule, named: Collection[str]) -> CheckResult:
        """Compare all the rows with the baseline, and then the new rows alone, which a long history would hide.

        The summary names only the `named` columns, and those that the baseline's logs named.
        """
        if (baseline := find(self.storage, self.spec, "validated", rule.against)) is None:
            return CheckResult("", True, "there are no earlier rows to compare with")
        (version, members), total = baseline, self.rows.table.num_rows
        with self.storage.catalog.reading() as db:
            before, named = stored_profile(db, members), {*named, *logged_columns.names(db, version)}
        ignored, labels = [*self.contract.key, *rule.ignore], self.contract.labels(self.rows.table.column_names)
        in_full = partial(drift.compare, before, threshold=rule.threshold, ignore=ignored)
        compare = partial(in_full, declared=labels, named=named)
        profiles, drifts = {"": self.rows.profile}, {"": compare(self.rows.profile)}
        if members[0].partition != self.spec.partition:
            # The baseline is several partitions, so the row count is compared with their mean.
            usual = before.rows / len(members)
            volume = None if usual / 2 <= total <= usual * 2 else f"{total:,} rows, against {usual:,.0f} usually"
            drifts[""] = replace(drifts[""], volume=volume)
        elif members[0].digest != self.rows.chunked.digest:
            with suppress(NotFound, Damaged):
                new = self._new_rows(version, members[0])
                if 0 < new.num_rows < total and (alone := compare(of_new := profile.of(new))).drifted:
                    prefix = f"in the {new.num_rows:,} new rows, "
                    profiles[prefix], drifts[prefix] = of_new, replace(alone, volume=None)
        summary = "; ".join(prefix + result.summary for prefix, result in drifts.items())
        findings = {
            f"{prefix}{f.column}: {f.kind}": round(f.effect, 3) for prefix, d in drifts.items() for f in d.findings
        }
        figures = {"largest_effect": max(result.largest for result in drifts.values()), "findings": findings}
        private = "; ".join(
            prefix + drift.Drift(full.findings).summary
            for prefix, logged in drifts.items()
            if logged.drifted and (full := in_full(profiles[prefix])).findings != logged.findings
        )
        return CheckResult("", not findings, f"against {version.label}: {summary}", figures=figures, private=private)

    def _new_rows(self, version: Version, member: Member) -> pa.Table:
        """Return the rows that the stored partition lacks, reading only the parts that differ."""
        with self.storage.catalog.reading() as db:
            old = manifests.load(db, member.manifest_id)
        now, key, read = self.rows.chunked, self.contract.key, self.storage.parts.read
        known, kept = {part.digest for part in old.parts}, set(now.digests)
        gone = [part for part in old.parts if part.digest not in kept]
        fresh = [chunk for chunk, digest in zip(now.chunks, now.digests, strict=True) if digest not in known]
        table = pa.concat_tables(fresh) if fresh else now.table.slice(0, 0)
        if key and set(key) <= set(old.schema.names) & set(table.column_names):
            return comparison.new_rows(read(old.schema, gone, version.ref, list(key)), table, key)
        if (rows := sum(part.rows for part in gone)) > _MOST_ROWS_MATCHED:
            return table.slice(min(rows, table.num_rows))
        return comparison.new_rows(read(old.schema, gone, version.ref), table, ())
