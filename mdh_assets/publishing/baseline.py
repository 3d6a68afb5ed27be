"""Rows on their way into a hub, and how they compare with what it holds."""

from __future__ import annotations

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from mdh_assets.core.errors import Damaged, NotFound
from mdh_assets.core.records import SOURCE_CHECK, AttemptSpec, CheckResult, Version
from mdh_assets.core.refs import Ref, Stage
from mdh_assets.hub import stats
from mdh_assets.hub.lineage import impact
from mdh_assets.profiling import drift, profile
from mdh_assets.store.catalog import history, manifests
from mdh_assets.store.catalog.history import Member
from mdh_assets.store.catalog.manifests import Manifest
from mdh_assets.store.parts import files as parts
from mdh_assets.store.storage import Storage
from mdh_assets.tables import arrow, comparison
from mdh_assets.validation import schema_change
from mdh_assets.validation.contract import Contract
from mdh_assets.validation.gates import DriftRule

_NEIGHBOURS = 14
_SAMPLE_ROWS = 5000
# Without a key, finding the new rows among more changed ones than this would cost more than the run itself.
_MOST_ROWS_MATCHED = 250_000


class AnalyzedTable:
    """A table whose digests and profile are being worked out, once, beside whatever its caller does next."""

    def __init__(self, table: pa.Table) -> None:
        self.table = table
        threads = ThreadPoolExecutor(2)
        self._measured, self._profile = threads.submit(parts.chunk, table), threads.submit(profile.of, table)
        threads.shutdown(wait=False)

    @property
    def measured(self) -> parts.ChunkedTable:
        return self._measured.result()

    @property
    def profile(self) -> profile.Profile:
        return self._profile.result()

    def profiled(self, content: Manifest) -> Manifest:
        return replace(content, profile=self.profile.to_json())


def _baseline(storage: Storage, job: AttemptSpec, stage: Stage, pin: str | None) -> tuple[Version, list[Member]] | None:
    """This partition's earlier rows or, for a new partition of time, those of the partitions just before it."""
    try:
        with storage.catalog.reading() as db:
            version = history.resolve(db, Ref.parse(f"{job.name}/{stage}@{pin or 'latest'}"))
            members = history.members_up_to(db, version, job.partition, _NEIGHBOURS)
    except NotFound:
        if pin:
            raise
        return None
    if members and members[-1].partition == job.partition:
        return version, members[-1:]
    return (version, members) if members and "cron" in version.structure.get("partitions", {}) else None


def judge_drift(
    storage: Storage, job: AttemptSpec, rows: AnalyzedTable, contract: Contract, rule: DriftRule
) -> CheckResult:
    """New rows are also judged by themselves, so that a long history cannot hide a bad day."""
    if (found := _baseline(storage, job, "validated", rule.against)) is None:
        return CheckResult("", True, "there are no earlier rows to compare with")
    version, members = found
    with storage.catalog.reading() as db:
        before = stats.of_members(db, members)
    own = members[0].partition == job.partition
    key, labels = contract.key, contract.labels(rows.table.column_names)
    compare = partial(drift.compare, before, threshold=rule.threshold, ignore=[*key, *rule.ignore], declared=labels)
    overall = compare(rows.profile)
    if not own:
        # One day is not as many rows as a fortnight.
        usual = before.rows / len(members)
        moved = not usual / 2 <= rows.table.num_rows <= usual * 2
        overall = replace(
            overall, volume=f"{rows.table.num_rows:,} rows, against {usual:,.0f} usually" if moved else None
        )
    drifts = {"": overall}
    if own and members[0].digest != rows.measured.digest:
        with suppress(NotFound, Damaged):
            new = _new_rows(storage, version, members[0], rows.measured, key)
            if 0 < new.num_rows < rows.table.num_rows:
                alone = replace(compare(profile.of(new)), volume=None)
                drifts |= {f"in the {new.num_rows:,} new rows, ": alone} if alone.drifted else {}
    summary = "; ".join(prefix + result.summary for prefix, result in drifts.items())
    findings = {f"{prefix}{f.column}: {f.kind}": round(f.effect, 3) for prefix, d in drifts.items() for f in d.findings}
    figures = {"largest_effect": max(result.largest for result in drifts.values()), "findings": findings}
    return CheckResult("", not findings, f"against {version.label}: {summary}", figures=figures)


def _new_rows(
    storage: Storage, version: Version, member: Member, now: parts.ChunkedTable, key: Sequence[str]
) -> pa.Table:
    """Reads only the parts that differ."""
    with storage.catalog.reading() as db:
        old = manifests.load(db, member.slice_id)
    known, kept = {part.digest for part in old.parts}, set(now.digests)
    gone = [part for part in old.parts if part.digest not in kept]
    fresh = [piece for piece, digest in zip(now.pieces, now.digests, strict=True) if digest not in known]
    table = pa.concat_tables(fresh) if fresh else now.table.slice(0, 0)
    if key and set(key) <= set(old.schema.names) & set(table.column_names):
        return comparison.new_rows(storage.parts.read(old.schema, gone, version.ref, list(key)), table, key)
    if (rows := sum(part.rows for part in gone)) > _MOST_ROWS_MATCHED:
        return table.slice(min(rows, table.num_rows))
    return comparison.new_rows(storage.parts.read(old.schema, gone, version.ref), table, ())


def judge_source_schema(storage: Storage, job: AttemptSpec, raw: pa.Table) -> CheckResult:
    """Warns of a change in the columns that arrive, and says what lies downstream."""
    if (found := _baseline(storage, job, "raw", None)) is None or not raw.num_columns:
        return CheckResult(SOURCE_CHECK, True, "there are no columns to compare", blocking=False)
    version, members = found
    with storage.catalog.reading() as db:
        before = manifests.load_schema(db, members[-1].schema_id).empty_table()
        with suppress(NotFound, Damaged):
            first = history.parts(db, [members[-1].slice_id])[:1]
            before = storage.parts.read(before.schema, first, version.ref).slice(0, _SAMPLE_ROWS)
    after = raw.slice(0, _SAMPLE_ROWS)
    change = schema_change.compare(before, after)
    change = replace(change, retyped=(*change.retyped, *_retyped_text(before, after)))
    if not change or not before.num_columns:
        return CheckResult(SOURCE_CHECK, True, f"the same columns as in {version.ref}", blocking=False)
    downstream = impact.downstream(storage, job.name)
    figures = {
        "added": ", ".join(change.added),
        "removed": ", ".join(change.removed),
        "retyped": {name: f"{old} to {new}" for name, old, new in change.retyped},
        "probably_renamed": dict(change.renamed),
        "downstream": ", ".join(downstream),
    }
    summary = f"since {version.ref}: {change.summary}" + (
        f"; downstream: {', '.join(downstream)}" if downstream else ""
    )
    return CheckResult(SOURCE_CHECK, False, summary, blocking=False, figures=figures)


def _retyped_text(before: pa.Table, after: pa.Table) -> list[tuple[str, str, str]]:
    """A text file's columns are all text, so a change of type shows only in what their cells look like."""

    def looks(column: pa.ChunkedArray) -> str | None:
        cells = column.slice(0, 200).drop_null()
        for kind, pattern in (
            ("numbers", r"^\s*[-+]?[\d.,]+([eE][-+]?\d+)?\s*$"),
            ("dates", r"^\d+[-/.]\w+[-/.]\d"),
            ("text", r"^\pL"),
        ):
            if len(cells) and pc.sum(pc.match_substring_regex(cells, pattern)).as_py() >= 0.9 * len(cells):
                return kind
        return None

    untyped = [{field.name for field in side.schema if "untyped" in arrow.notes(field)} for side in (before, after)]
    pairs = [(name, looks(before[name]), looks(after[name])) for name in sorted(untyped[0] & untyped[1])]
    return [(name, old, new) for name, old, new in pairs if old and new and old != new]
