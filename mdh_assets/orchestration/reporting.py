"""What Dagster is told: metadata, check results and failures. Its logs cannot be erased, so none holds rows."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import dagster as dg

from mdh_assets.core.errors import MdhError
from mdh_assets.core.records import CheckResult, Column, Counts, Origin, Version
from mdh_assets.hub import Hub
from mdh_assets.profiling.profile import Profile
from mdh_assets.publishing.publisher import StageResult


def table_schema(columns: Sequence[Column]) -> dg.TableSchema:
    return dg.TableSchema([dg.TableColumn(column.name, column.type, column.description) for column in columns])


def of_version(hub: Hub, version: Version) -> dict[str, Any]:
    metadata: dict[str, Any] = {
        "label": version.label,
        "ref": version.ref,
        "change": version.cause,
        "digest": version.digest,
        "schema_fingerprint": version.schema_fingerprint,
        "dagster/row_count": version.rows,
        "dagster/column_schema": table_schema(hub.columns(version)),
    }
    if version.meta:
        metadata["meta"] = dg.MetadataValue.json(dict(version.meta))
    return metadata


def of_result(hub: Hub, result: StageResult, partitioned: bool) -> dict[str, Any]:
    metadata = of_version(hub, result.version)
    if not result.is_new:
        metadata["change"] = "none"
    if partitioned:
        metadata["dagster/partition_row_count"] = result.content.rows
    if result.spec.inputs:
        metadata["inputs"] = ", ".join(source.ref for source in result.spec.inputs)
    if result.version.stage == "validated":
        metadata |= Profile.from_json(result.content.profile).figures(declared=result.labels)
    return metadata


def column_lineage(upstream: dg.AssetKey, sources: Mapping[str, str]) -> dict[str, Any]:
    deps = {name: [dg.TableColumnDep(upstream, source)] for name, source in sources.items()}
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
        if value or value == 0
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
