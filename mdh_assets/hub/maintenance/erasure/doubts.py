"""Refuses a later run in which an erased value may be under another column. Only the user can tell whose row it is."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mdh_assets.core.errors import Damaged, NotFound, SourceError
from mdh_assets.core.names import fold
from mdh_assets.core.records import AttemptSpec, Part
from mdh_assets.core.refs import Stage
from mdh_assets.hub.maintenance.erasure import sources, strays
from mdh_assets.hub.maintenance.erasure.strays import Kind
from mdh_assets.publishing import baseline, erased
from mdh_assets.publishing.erased import Erasure
from mdh_assets.store.catalog import datasets, manifests, parts
from mdh_assets.store.catalog import erasures as erasure_records
from mdh_assets.store.storage import Storage
from mdh_assets.tables import formatting

_SAMPLE_ROWS = 10_000
_STAGES: tuple[Stage, ...] = ("validated", "raw")


def refuse(
    storage: Storage, spec: AttemptSpec, erasures: Sequence[Erasure], raw: pa.Table, cleaned: pa.Table | None = None
) -> None:
    """Raise if the rows may hold an erased person. A forced run says that such rows are someone else's.

    `cleaned` is what the steps made of the rows, if there are steps.
    """
    if not erasures or spec.force:
        return
    published, last_raw = _sample(storage, spec, "validated"), _sample(storage, spec, "raw")
    found_by_name = {each.hash for each in erasures if each.columns_in(raw.schema)}
    for name, own, recorded in erased.by_column(erasures):
        names, values = list(dict.fromkeys([name, *(each.column_name for each in recorded)])), [*own, *recorded]
        _refuse_header(values, raw, published)
        suspects: Iterable[str] = ()
        if strays.has_column(names, raw.schema):
            suspects = _misplaced_in(names, values, raw, published, last_raw)
        elif cleaned is None or not sources.has_values(name, cleaned).any():
            unfound = [each for each in values if each.hash not in found_by_name]
            suspects = _renamed_to(storage, spec, names, unfound, raw, last_raw if last_raw.num_rows else published)
        if columns := [each for each in dict.fromkeys(suspects) if not _is_stored_there(storage, spec, values, each)]:
            raise SourceError(
                f"Some rows have no usable {name!r}, and hold an erased person's value in another column, so nothing "
                "was stored. Correct the source's headers, or erase the value by the column that now has the ids. "
                "If the rows are someone else's, force the run (--force, force=True).",
                f"The value is under {', '.join(map(repr, columns))}.",
            )


def _misplaced_in(
    names: Sequence[str], values: Sequence[Erasure], raw: pa.Table, published: pa.Table, last_raw: pa.Table
) -> Iterator[str]:
    """Yield the columns that hold an erased value in place of the erased column, which the source does have."""
    if column := strays.swapped(values, names[0], raw, published):
        yield column
    kinds, expected = strays.kinds(names, raw), set(strays.kinds(names[:1], published)) - {Kind.BLANK}
    samples = ((published, True), (last_raw, False), (raw, False))
    for sighting in strays.sightings(values, names, raw, ~np.isin(kinds, list(expected))):
        own = set(kinds[sighting.rows]) - {strays.kind_of(sighting.text)}
        if own == {Kind.BLANK} or (own and strays.kind_of(sighting.text) == Kind.ADDRESS):
            is_beside = any(strays.is_filled_beside(sighting.column, names, table) for table, _ in samples)
            is_explained = is_beside and not _names_the_rows_person(sighting, names, raw)
        else:
            is_explained = not own or any(strays.is_usual(sighting, names, *sample) for sample in samples)
        if not is_explained:
            yield sighting.column


def _renamed_to(
    storage: Storage, spec: AttemptSpec, names: Sequence[str], values: Sequence[Erasure], raw: pa.Table, last: pa.Table
) -> Iterator[str]:
    """Yield the columns that hold an erased value, and may stand for the erased column now that the source lacks it."""
    if not values:
        return
    with storage.catalog.reading() as db:
        layouts = erasure_records.passed_schemas(db, datasets.id_of(db, spec.name))
    beside = {fold(path) for schema in layouts if strays.has_column(names, schema) for path in sources.paths(schema)}
    # A derived dataset may never have had the column.
    for sighting in strays.sightings(values, names, raw, np.full(raw.num_rows, bool(beside))):
        if fold(sighting.column) not in beside or _names_the_rows_person(sighting, names, last):
            yield sighting.column


def _names_the_rows_person(sighting: strays.Sighting, names: Sequence[str], table: pa.Table) -> bool:
    """Return whether the value may well say whose row it is: it is an address, or its column mostly repeats the id."""
    if strays.kind_of(sighting.text) == Kind.ADDRESS:
        return True
    ids, others = (
        [formatting.column_as_text(table[name], formatting.KEY) for name in own if name in table.column_names]
        for own in (names, [sighting.column])
    )
    return any((pc.mean(pc.equal(a, b)).as_py() or 0) > 0.5 for a in ids for b in others)


def _is_stored_there(storage: Storage, spec: AttemptSpec, values: Sequence[Erasure], column: str) -> bool:
    """Return whether the last rows have the value in this column too, as a forced run or the erasure left it there."""
    there = [each.in_raw(column) for each in values]
    with suppress(NotFound, Damaged):
        for schema, listed in (_last_parts(storage, spec, stage) for stage in _STAGES):
            if (columns := erased.columns_for(column, schema)) and erased.rows(
                there, storage.parts.read(schema, listed, spec.name, columns)
            ).any():
                return True
    return False


def _sample(storage: Storage, spec: AttemptSpec, stage: Stage) -> pa.Table:
    """Return the first rows of a stored stage, which show what each column usually holds."""
    with suppress(NotFound, Damaged):
        schema, listed = _last_parts(storage, spec, stage)
        return storage.parts.read(schema, listed[:1], spec.name).slice(0, _SAMPLE_ROWS)
    return pa.table({})


def _last_parts(storage: Storage, spec: AttemptSpec, stage: Stage) -> tuple[pa.Schema, list[Part]]:
    """Return the schema and the parts of the stored rows that this run would be compared with."""
    if not (found := baseline.find(storage, spec, stage)):
        raise NotFound(f"{spec.name} has no {stage} rows yet.")
    last = found.members[-1]
    with storage.catalog.reading() as db:
        return manifests.load_schema(db, last.schema_id), parts.of_manifests(db, [last.manifest_id])


def _refuse_header(erasures: Sequence[Erasure], table: pa.Table, published: pa.Table) -> None:
    """Raise if an erased value names a column, as it does when the person's row is read as the header."""
    known = {*map(fold, published.column_names)}
    new = pa.table({"value": pa.array([name for name in table.column_names if fold(name) not in known], pa.string())})
    theirs = new.filter(erased.rows([replace(each, column_name="value") for each in erasures], new))[0].to_pylist()
    names = [each.column_name for each in erasures]
    # A word or a number may well name a column, unless it comes with rows that lack the erased column.
    if Kind.ADDRESS in map(strays.kind_of, theirs) or (
        theirs and strays.has_column(names, published.schema) and not strays.kinds(names, table).all()
    ):
        raise SourceError(
            "An erased person's value is the name of a column, so nothing was stored. If a file lacks its header, "
            "add one. Otherwise take that column out of the source, or force the run."
        )
