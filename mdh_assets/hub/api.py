"""`Hub`, the Python interface to stored data. Methods that handle rows import pandas only when called."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import TYPE_CHECKING, Any

from mdh_assets.core.errors import UsageError
from mdh_assets.core.names import Names, as_names
from mdh_assets.core.records import Attempt, AttemptSpec, Column, Version
from mdh_assets.core.refs import Ref, check_tag
from mdh_assets.hub.lineage.graph import Lineage, trace
from mdh_assets.hub.lineage.impact import Dependent, impact
from mdh_assets.store.catalog import attempts, datasets, edges, retrains, versions
from mdh_assets.store.storage import Storage

if TYPE_CHECKING:
    import pandas as pd
    import pyarrow as pa
    import pyarrow.dataset as ds

    from mdh_assets.hub.diff import Diff
    from mdh_assets.hub.maintenance.copy import Copied
    from mdh_assets.hub.maintenance.erase_plan import Erased
    from mdh_assets.hub.maintenance.gc import Cleanup
    from mdh_assets.hub.maintenance.verify import VerifyReport
    from mdh_assets.profiling.drift import Drift
    from mdh_assets.sources.base import Source
    from mdh_assets.validation.gates import Gate, GateFunction


class Hub:
    """A catalog and a store of parts. docs/versions.md describes refs, labels and the settings."""

    def __init__(
        self,
        home: str | os.PathLike[str] | None = None,
        *,
        catalog_url: str | None = None,
        store_url: str | None = None,
    ) -> None:
        self.storage = Storage(home, catalog_url, store_url)

    def __repr__(self) -> str:
        return f"Hub({self.storage.catalog.place!r})"

    def write(
        self,
        name: str,
        df: pd.DataFrame | pa.Table | Source,
        *,
        message: str | None = None,
        schema: Any = None,
        key: Names = None,
        meta: Mapping[str, Any] | None = None,
        gates: Sequence[Gate | GateFunction] = (),
        force: bool = False,
        only_meta: bool = False,
    ) -> Version:
        """Checks and publishes a frame, an Arrow table or a `File`. Returns the head if nothing changed."""
        from mdh_assets.hub.writing import write

        spec = AttemptSpec(name, message=message, force=force, only_meta=only_meta)
        return write(self.storage, spec, df, schema=schema, key=key, meta=meta, gates=gates).version

    def read(
        self,
        ref: str | Version,
        *,
        columns: Names = None,
        filters: Any = None,
        partitions: Names = None,
        used_by: str | None = None,
    ) -> pd.DataFrame:
        """`filters` is a pyarrow expression, or a list such as `[("score", ">", 0)]`.

        `used_by` names the model or program that reads, for lineage, and keeps the version from clean-up.
        """
        from mdh_assets.hub import reading
        from mdh_assets.tables import frames

        version = self._used(ref, used_by, columns)
        return frames.to_frame(reading.table(self.storage, version, columns, filters, partitions))

    def _used(self, ref: str | Version, consumer: str | None, columns: Names = None) -> Version:
        version = self.version(ref)
        if consumer:
            with self.storage.catalog.writing() as db:
                edges.add_consumer(db, version, consumer, as_names(columns) or None)
        return version

    def dataset(self, ref: str | Version, *, partitions: Names = None, used_by: str | None = None) -> ds.Dataset:
        """The version as a pyarrow dataset, which streams and so may be larger than memory."""
        from mdh_assets.hub import reading

        version = self._used(ref, used_by)
        return self.storage.parts.open(*reading.locate(self.storage, version, partitions), version.ref)

    def files(self, ref: str | Version, *, partitions: Names = None) -> list[str]:
        """The version's Parquet files, in row order."""
        from mdh_assets.hub import reading

        version = self.version(ref)
        _, parts = reading.locate(self.storage, version, partitions)
        self.storage.parts.check(parts, version.ref)
        return [self.storage.parts.location(part) for part in parts]

    def rejects(self, ref: str | Version, *, partition: str | None = None) -> pd.DataFrame:
        """The rows that the last attempt rejected or, for a ref with '@', that were rejected in making it."""
        from mdh_assets.hub import reading
        from mdh_assets.tables import frames

        return frames.to_frame(reading.rejects(self.storage, ref, partition))

    def version(self, ref: str | Version) -> Version:
        parsed = Ref.parse(ref)
        with self.storage.catalog.reading() as db:
            return versions.resolve(db, parsed)

    def names(self) -> list[str]:
        """Every dataset, including those whose only attempts failed."""
        with self.storage.catalog.reading() as db:
            return datasets.names(db)

    def log(self, name: str, *, limit: int | None = None) -> list[Version]:
        ref = Ref.parse(name)
        with self.storage.catalog.reading() as db:
            return versions.log(db, ref, limit)

    def attempts(self, name: str, *, partition: str | None = None, limit: int | None = None) -> list[Attempt]:
        ref = Ref.parse(name)
        with self.storage.catalog.reading() as db:
            return attempts.of_dataset(db, datasets.id_of(db, ref.name), partition, limit)

    def failures(self, name: str) -> list[Attempt]:
        with self.storage.catalog.reading() as db:
            return attempts.failures(db, datasets.id_of(db, Ref.parse(name).name))

    def retrains(self, name: str, *, limit: int | None = None) -> list[dict[str, Any]]:
        with self.storage.catalog.reading() as db:
            found = retrains.of_dataset(db, datasets.id_of(db, Ref.parse(name).name), limit)
        return [
            {
                field: getattr(decision, field)
                for field in ("name", "decided_at", "model", "new_rows", "reason", "error")
            }
            | {"version": decision.version.ref, "status": decision.status}
            for decision in found
        ]

    def attempt(self, attempt_id: int) -> Attempt:
        with self.storage.catalog.reading() as db:
            return attempts.by_id(db, attempt_id)

    def columns(self, ref: str | Version) -> list[Column]:
        version = self.version(ref)
        with self.storage.catalog.reading() as db:
            return versions.columns(db, version)

    def partitions(self, ref: str | Version) -> dict[str, int]:
        """The number of rows in each of a version's partitions."""
        version = self.version(ref)
        with self.storage.catalog.reading() as db:
            return {key: member.rows for key, member in versions.members(db, version).items() if key}

    def profile(self, ref: str | Version, *, partitions: Names = None) -> pd.DataFrame:
        """Statistics by column, from the catalog alone. `estimates` names the figures that come from a sample."""
        import pandas as pd

        from mdh_assets.hub import stats

        return pd.DataFrame(stats.profile(self.storage, self.version(ref), partitions).summary())

    def drift(self, a: str | Version, b: str | Version) -> Drift:
        from mdh_assets.hub import stats

        return stats.drift(self.storage, self.version(a), self.version(b))

    def diff(self, a: str | Version, b: str | Version, *, key: Names = None) -> Diff:
        """What changed from `a` to `b`: by `key`, by default the versions' own, or else by whole row."""
        from mdh_assets.hub.diff import Diff

        return Diff(self.storage, self.version(a), self.version(b), key)

    def sql(self, query: str) -> pd.DataFrame:
        """Queries the audit views and any version, as docs/audit.md describes."""
        from mdh_assets.hub import query as querying
        from mdh_assets.tables import frames

        return frames.to_frame(querying.query(self.storage, query))

    def lineage(self, ref: str | Version) -> Lineage:
        """The graph around a version, or behind a consumer such as "churn:7"."""
        return trace(self.storage, ref)

    def impact(self, ref: str | Version, *, column: str | None = None) -> list[Dependent]:
        """What depends on a dataset or, with '@', on one version; or on one column of either."""
        return impact(self.storage, ref, column)

    def tag(self, ref: str | Version, tag: str) -> Version:
        """Makes `name@tag` mean this version, moving the tag if it is in use."""
        check_tag(tag)
        version = self.version(ref)
        with self.storage.catalog.writing() as db:
            versions.set_tag(db, version, tag)
            return versions.by_id(db, version.id)

    def verify(self) -> VerifyReport:
        """Reads every part, and checks it against the catalog."""
        from mdh_assets.hub.maintenance.verify import verify

        return verify(self.storage)

    def gc(
        self,
        *,
        keep: int = 10,
        keep_for: timedelta = timedelta(days=30),
        grace: timedelta = timedelta(hours=1),
        apply: bool = False,
    ) -> Cleanup:
        """Says, or with `apply` does, what retention allows. docs/maintenance.md has the rules."""
        from mdh_assets.hub.maintenance.gc import collect

        return collect(self.storage, keep, keep_for, grace, apply)

    def copy(self, destination: Hub) -> Copied:
        """Makes an empty hub, or an earlier copy of this one, the same as this one is now."""
        from mdh_assets.hub.maintenance.copy import copy

        return copy(self.storage, destination.storage)

    def erase(self, name: str, column: str, value: Any, *, apply: bool = True) -> Erased:
        """Removes the rows with this value from all history of a dataset, and of those derived from it."""
        from mdh_assets.hub.maintenance.erase import erase

        return erase(self.storage, name, column, value, apply)

    def rollback(self, ref: str | Version, *, message: str | None = None) -> Version:
        """Makes an earlier version's rows `latest` again, as a new version."""
        from mdh_assets.hub.writing import roll_back

        target = self.version(ref)
        if target.stage != "validated" or Ref.parse(ref).at is None:
            raise UsageError(f"Name the validated version to go back to, as in {target.name}@0.1.")
        return roll_back(self.storage, target, message)
