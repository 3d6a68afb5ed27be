"""The `source_schema` check, which warns when the columns that arrive are not those that arrived last time."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from mdh_assets.core.errors import Damaged, NotFound
from mdh_assets.core.records import (
    SOURCE_CHECK,
    AttemptSpec,
    CheckResult,
)
from mdh_assets.hub.lineage import impact
from mdh_assets.profiling import loggable
from mdh_assets.publishing import baseline
from mdh_assets.store.catalog import manifests, parts
from mdh_assets.store.storage import Storage
from mdh_assets.tables import arrow
from mdh_assets.validation import logged_columns, schema_change
from mdh_assets.validation.schema_change import SAMPLE_ROWS


def compare_with_last(storage: Storage, spec: AttemptSpec, raw: pa.Table) -> CheckResult:
    """Compare raw rows with the stored raw stage. A warning also says what lies downstream."""
    if (found := baseline.find(storage, spec, "raw")) is None or not raw.num_columns:
        return CheckResult(SOURCE_CHECK, True, "there are no columns to compare", blocking=False)
    version, last = found.version, found.members[-1]
    first = []
    with storage.catalog.reading() as db:
        before, known = manifests.load_schema(db, last.schema_id).empty_table(), logged_columns.names(db, version)
        with suppress(NotFound):
            first = parts.of_manifests(db, [last.manifest_id])[:1]
    with suppress(NotFound, Damaged):
        before = storage.parts.read(before.schema, first, version.ref).slice(0, SAMPLE_ROWS) if first else before
    after = raw.slice(0, SAMPLE_ROWS)
    change = schema_change.compare(before, after)
    change = replace(change, retyped=(*change.retyped, *_retyped_text(before, after)))
    if not change or not before.num_columns:
        return CheckResult(SOURCE_CHECK, True, f"the same columns as in {version.ref}", blocking=False)
    old, new = (
        loggable.shown(side.column_names, loggable.in_header(side, known) if known else ()) for side in (before, raw)
    )
    in_full, change = change.summary, schema_change.as_logged(change, old, new)
    downstream = ", ".join(impact.downstream(storage, spec.name))
    figures = {
        "added": ", ".join(change.added),
        "removed": ", ".join(change.removed),
        "retyped": {name: f"{old} to {new}" for name, old, new in change.retyped},
        "probably_renamed": dict(change.renamed),
        "downstream": downstream,
    }
    summary = f"since {version.ref}: {change.summary}" + (f"; downstream: {downstream}" if downstream else "")
    private = "" if in_full == change.summary else in_full
    return CheckResult(SOURCE_CHECK, False, summary, blocking=False, figures=figures, private=private)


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
