"""What Dagster is told: metadata, check results and failures. Its logs cannot be erased, so none holds rows."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import dagster as dg

from mdh_assets.core.errors import MdhError
from mdh_assets.core.records import CheckResult, Column, Counts, Origin, Version
from mdh_assets.hub import Hub
from mdh_assets.profiling.profile import Profile
from mdh_assets.publishing.publisher import StageResult
from mdh_assets.validation import logged_columns


def _columns(hub: Hub, version: Version, declared: Collection[str]) -> dict[str, Column]:
    with hub.storage.catalog.reading() as db:
        return logged_columns.of(db, version, declared)


def of_version(hub: Hub, version: Version) -> dict[str, Any]:
    return _of_version(version, _columns(hub, version, ()))


def _of_version(version: Version, columns: Mapping[str, Column]) -> dict[str, Any]:
    schema = dg.TableSchema([dg.TableColumn(c.name, c.type, c.description) for c in columns.values()])
    metadata: dict[str, Any] = {
        "label": version.label,
        "ref": version.ref,
        "change": version.cause,
        "digest": version.digest,
        "schema_fingerprint": version.schema_fingerprint,
        "dagster/row_count": version.rows,
        "dagster/column_schema": schema,
    }
    if version.meta:
        metadata["meta"] = dg.MetadataValue.json(dict(version.meta))
    return metadata


def of_result(hub: Hub, result: StageResult, partitioned: bool, declared: Collection[str] = ()) -> dict[str, Any]:
    """Return the metadata of what an attempt stored. `declared` are the names in its contract and its steps' code."""
    columns = _columns(hub, result.version, declared)
    metadata = _of_version(result.version, columns)
    if not result.is_new:
        metadata["change"] = "none"
    if partitioned:
        metadata["dagster/partition_row_count"] = result.content.rows
    if result.spec.inputs:
        metadata["inputs"] = ", ".join(source.ref for source in result.spec.inputs)
    if result.version.stage == "validated":
        profile, named = Profile.from_json(result.content.profile), {column.name for column in columns.values()}
        profile = replace(profile, columns=tuple(column for column in profile.columns if column.name in named))
        metadata |= profile.figures(declared=result.labels)
    return metadata


def column_lineage(upstream: dg.AssetKey, sources: Mapping[str, str], schema: dg.TableSchema) -> dict[str, Any]:
    """Return the lineage of the columns that the logged schema names. Each source is its column's name, respelt."""
    named = {column.name for column in schema.columns}
    deps = {name: [dg.TableColumnDep(upstream, source)] for name, source in sources.items() if name in named}
    return {"dagster/column_lineage": dg.TableColumnLineage(deps)} if deps else {}


def of_origins(origins: Sequence[Origin]) -> dict[str, Any]:
    rows = [
        {"source": origin.place, "rows": origin.rows, "sha256": origin.sha256, "rows skipped": origin.skips}
        for origin in origins[:100]
    ]
    return {"sources": _table(rows)} if rows else {}


def of_counts(counts: Counts) -> dict[str, Any]:
    metadata: dict[str, Any] = {
        "rows_in": counts.rows_in,
        "rows_added": counts.added,
        "rows_dropped": counts.dropped,
        "rows_rejected": counts.rejected,
    }
    if counts.steps:
        metadata["steps"] = _table(
            [{"step": s.name, "rows in": s.rows_in, "dropped": s.dropped, "added": s.added} for s in counts.steps]
        )
    return metadata


def _table(rows: list[dict[str, Any]]) -> dg.TableMetadataValue:
    schema = dg.TableSchema([dg.TableColumn(name) for name in rows[0]])
    return dg.MetadataValue.table([dg.TableRecord(row) for row in rows], schema)


def of_check(key: dg.AssetCheckKey, check: CheckResult) -> dg.AssetCheckResult:
    figures = {
        name: _table([{"name": k, "value": v} for k, v in value.items()]) if isinstance(value, dict) else value
        for name, value in check.figures.items()
        if (value or value == 0) and name != logged_columns.FIGURE
    }
    return dg.AssetCheckResult(
        asset_key=key.asset_key,
        check_name=key.name,
        passed=check.passed,
        severity=dg.AssetCheckSeverity.ERROR if check.blocking else dg.AssetCheckSeverity.WARN,
        description=check.summary,
        metadata=figures,
    )


def failure(error: MdhError, name: str) -> dg.Failure:
    """Return an error as Dagster may log it. Raise it outside the `except` block, or Dagster logs the original too."""
    more = f"\n`mdh log {name} --attempts` has the detail, which may quote cells." if error.private else ""
    return dg.Failure(
        error.public + more,
        metadata={"error": type(error).__name__, "exit_status": error.exit_status},
        allow_retries=error.retry_can_help,
    )
