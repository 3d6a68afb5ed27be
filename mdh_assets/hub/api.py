"""`Hub`, the Python interface to stored data. Methods that handle rows import pandas only when called."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import timedelta
from typing import TYPE_CHECKING, Any

from mdh_assets.core.errors import NotFound, Unavailable, UsageError
from mdh_assets.core.names import Names, as_names
from mdh_assets.core.records import Attempt, AttemptSpec, Column, Version
from mdh_assets.core.refs import Ref, check_tag
from mdh_assets.hub.lineage.graph import Lineage, trace
from mdh_assets.hub.lineage.impact import Dependent, impact
from mdh_assets.store.catalog import attempts, datasets, pins, retrains, versions
from mdh_assets.store.storage import Storage

if TYPE_CHECKING:
    import pandas as pd
    import pyarrow as pa
    import pyarrow.dataset as ds

    from mdh_assets.hub.diff import Diff
    from mdh_assets.hub.maintenance.copy import Copied
    from mdh_assets.hub.maintenance.erasure.plan import Erased
    from mdh_assets.hub.maintenance.gc import Cleanup
    from mdh_assets.hub.maintenance.recover import Recovery
    from mdh_assets.hub.maintenance.verify import VerifyReport
    from mdh_assets.profiling.drift import Drift
    from mdh_assets.sources.base import Source
    from mdh_assets.validation.gates import Gate, GateFunction


class Hub:
    """A catalog of versions and the store that holds their rows. The first write creates it.

    Args:
        home: The hub's folder. The default is MDH_HOME, or else the nearest `.mdh` folder. If it is given, the
            `MDH_` settings for the catalog and the store are ignored.
        catalog_url: A Postgres or SQLite URL. The default is MDH_CATALOG_URL, or else a file in `home`.
        store_url: A folder or an s3:// URL. The default is MDH_STORE_URL, or else a folder in `home`.
    """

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
        """Check and publish rows without a pipeline, and return the latest version, which is new if anything changed.

        Args:
            name: The dataset's name. It must not belong to a pipeline.
            df: A DataFrame, an Arrow table, or a source such as a `File`.
            message: Why this version was made.
            schema: A Pandera contract that the rows must meet.
            key: The column or columns that identify a row.
            meta: Any JSON values to record with the version.
            gates: Checks of the valid rows as a whole, as in a `Pipeline`.
            force: Whether to publish rows that were rolled back, or have drifted.
            only_meta: Whether to record only the digest and the profile, and store no rows.

        Raises:
            Rejected: A blocking check failed, and `latest` has not moved.
        """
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
        """Return a version's rows, with the dtypes that they were written with.

        Args:
            ref: A ref such as "feedback@1.4", or a `Version`.
            columns: The columns to read. The default is all of them.
            filters: A pyarrow expression, or a list such as `[("score", ">", 0)]`.
            partitions: The key or keys of the partitions to take. The default is all of them.
            used_by: The model that reads, such as "churn:7". Lineage shows it, and `gc` keeps the version.
        """
        from mdh_assets.hub import reading
        from mdh_assets.tables import frames

        version = self.version(ref)
        rows = frames.to_frame(reading.table(self.storage, version, columns, filters, partitions))
        self._record_use(version, used_by, columns)
        return rows

    def _record_use(self, version: Version, consumer: str | None, columns: Names = None) -> None:
        if consumer:
            with self.storage.writing() as db:
                pins.add_consumer(db, version, consumer, as_names(columns))

    def dataset(self, ref: str | Version, *, partitions: Names = None, used_by: str | None = None) -> ds.Dataset:
        """Return a version as a pyarrow dataset, which streams and so may be larger than memory.

        Args:
            ref: A ref such as "feedback@1.4", or a `Version`.
            partitions: The key or keys of the partitions to take. The default is all of them.
            used_by: The model that reads, such as "churn:7". Lineage shows it, and `gc` keeps the version.
        """
        from mdh_assets.hub import reading

        version = self.version(ref)
        schema, parts = reading.locate(self.storage, version, partitions)
        dataset = self.storage.parts.open(schema, parts, version.ref)
        self._record_use(version, used_by)
        return dataset

    def files(self, ref: str | Version, *, partitions: Names = None) -> list[str]:
        """Return the paths or URLs of a version's Parquet files, in row order.

        Args:
            ref: A ref such as "feedback@1.4", or a `Version`.
            partitions: The key or keys of the partitions to take. The default is all of them.
        """
        from mdh_assets.hub import reading

        version = self.version(ref)
        _, parts = reading.locate(self.storage, version, partitions)
        self.storage.parts.check(parts, version.ref)
        return [self.storage.parts.location(part) for part in parts]

    def rejects(self, ref: str | Version, *, partition: str | None = None) -> pd.DataFrame:
        """Return rejected rows, with the rules that they broke and where they came from.

        Args:
            ref: A dataset's name for its last attempt's rejects, or a ref with `@` for those of one version.
            partition: The one partition to take. The default is all of them.
        """
        from mdh_assets.hub import reading
        from mdh_assets.tables import frames

        return frames.to_frame(reading.rejects(self.storage, ref, partition))

    def version(self, ref: str | Version) -> Version:
        """Return the version that a ref means.

        Args:
            ref: A ref such as "feedback@1.4", or a `Version`.
        """
        parsed = Ref.parse(ref)
        try:
            with self.storage.catalog.reading() as db:
                return versions.resolve(db, parsed)
        except NotFound:
            # The version may be missing because the catalog is out of date, which is then the thing to report.
            with suppress(Unavailable):
                self.storage.check()
            raise

    def names(self) -> list[str]:
        """Return the name of every dataset, including those whose only attempts failed."""
        with self.storage.catalog.reading() as db:
            return datasets.names(db)

    def log(self, name: str, *, limit: int | None = None) -> list[Version]:
        """Return the versions of a dataset, newest first.

        Args:
            name: A name, or `name/stage`. With `@`, the list starts at that version.
            limit: The most to return.
        """
        ref = Ref.parse(name)
        with self.storage.catalog.reading() as db:
            return versions.log(db, ref, limit)

    def attempts(self, name: str, *, partition: str | None = None, limit: int | None = None) -> list[Attempt]:
        """Return every attempt at producing a dataset, newest first.

        Args:
            name: The dataset's name.
            partition: The one partition to take. The default is all of them.
            limit: The most to return.
        """
        ref = Ref.parse(name)
        with self.storage.catalog.reading() as db:
            return attempts.of_dataset(db, datasets.id_of(db, ref.name), partition, limit)

    def failures(self, name: str) -> list[Attempt]:
        """Return the last attempt of a dataset, or of each of its partitions, where it did not succeed.

        Args:
            name: The dataset's name.
        """
        with self.storage.catalog.reading() as db:
            return attempts.failures(db, datasets.id_of(db, Ref.parse(name).name))

    def retrains(self, name: str, *, limit: int | None = None) -> list[dict[str, Any]]:
        """Return each decision of the `Retrain`s on a dataset, with its reason, newest first.

        Args:
            name: The dataset's name.
            limit: The most to return.
        """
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
        """Return one attempt, with its inputs, counts and checks.

        Args:
            attempt_id: The attempt's id. A version has the `attempt_id` that made it.
        """
        with self.storage.catalog.reading() as db:
            return attempts.by_id(db, attempt_id)

    def columns(self, ref: str | Version) -> list[Column]:
        """Return a version's columns, with their types and descriptions.

        Args:
            ref: A ref such as "feedback@1.4", or a `Version`.
        """
        version = self.version(ref)
        with self.storage.catalog.reading() as db:
            return versions.columns(db, version)

    def partitions(self, ref: str | Version) -> dict[str, int]:
        """Return the number of rows in each of a version's partitions, by key.

        Args:
            ref: A ref such as "feedback@1.4", or a `Version`.
        """
        version = self.version(ref)
        with self.storage.catalog.reading() as db:
            return {key: member.rows for key, member in versions.members(db, version).items() if key}

    def profile(self, ref: str | Version, *, partitions: Names = None) -> pd.DataFrame:
        """Return statistics for each column, without reading rows. `estimates` names those taken from a sample.

        Args:
            ref: A ref such as "feedback@1.4", or a `Version`.
            partitions: The key or keys of the partitions to take. The default is all of them.
        """
        import pandas as pd

        from mdh_assets.hub import stats

        return pd.DataFrame(stats.profile(self.storage, self.version(ref), partitions).summary())

    def drift(self, a: str | Version, b: str | Version) -> Drift:
        """Return how the data has drifted between two versions, judged from their profiles.

        Args:
            a: The earlier version.
            b: The later version.
        """
        from mdh_assets.hub import stats

        return stats.drift(self.storage, self.version(a), self.version(b))

    def diff(self, a: str | Version, b: str | Version, *, key: Names = None) -> Diff:
        """Return the rows and columns that changed between two versions.

        Args:
            a: The earlier version.
            b: The later version.
            key: The columns to match rows by. The default is the versions' own key, and `[]` compares whole rows.
        """
        from mdh_assets.hub.diff import Diff

        return Diff(self.storage, self.version(a), self.version(b), key)

    def sql(self, query: str) -> pd.DataFrame:
        """Run a DuckDB query over the hub's history and its data.

        Args:
            query: One SELECT. Its tables are the views `attempts`, `versions`, `checks`, `column_stats` and `lineage`,
                and any ref in double quotes.
        """
        from mdh_assets.hub import query as querying
        from mdh_assets.tables import frames

        return frames.to_frame(querying.query(self.storage, query))

    def lineage(self, ref: str | Version) -> Lineage:
        """Return the graph of what a version was made from and what uses it.

        Args:
            ref: A ref, or the name of a consumer such as "churn:7".
        """
        return trace(self.storage, ref)

    def impact(self, ref: str | Version, *, column: str | None = None) -> list[Dependent]:
        """Return the datasets and models that depend on a dataset.

        Args:
            ref: A dataset's name for any of its versions, or a ref with `@` for just one.
            column: The one column to ask about.
        """
        return impact(self.storage, ref, column)

    def tag(self, ref: str | Version, tag: str) -> Version:
        """Make `name@tag` mean a version, and return that version. A tag that is in use is moved.

        Args:
            ref: A ref such as "feedback@1.4", or a `Version`.
            tag: A letter, and then any letters, digits, `_`, `-` and `.`.
        """
        check_tag(tag)
        version = self.version(ref)
        with self.storage.writing() as db:
            pins.set_tag(db, version, tag)
        return self.version(version)

    def verify(self) -> VerifyReport:
        """Read every part, check it against the catalog, and report any damage."""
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
        """Expire the rows of old versions. Latest, tagged and used versions are always kept, with their inputs.

        Args:
            keep: How many of each stage's newest versions to keep.
            keep_for: Versions younger than this are kept too.
            grace: How long an expired version's files stay, so that a reader which has begun can finish.
            apply: Whether to do it. Otherwise the result only says what would be done.
        """
        from mdh_assets.hub.maintenance.gc import collect

        return collect(self.storage, keep, keep_for, grace, apply)

    def copy(self, destination: Hub) -> Copied:
        """Make another hub the same as this one is now.

        Args:
            destination: An empty hub, or an earlier copy of this one that nobody has written to.

        Raises:
            Damaged: Some parts are damaged here, and the copy has no sound ones. All else has been copied.
        """
        from mdh_assets.hub.maintenance.copy import copy

        if not isinstance(destination, Hub):
            raise UsageError(f"The destination must be a Hub, such as Hub('backup'), not {type(destination).__name__}.")
        return copy(self.storage, destination.storage)

    def recover(self, *, apply: bool = False) -> Recovery:
        """Bring a catalog that was lost or put back up to date from the store, or accept a store that has moved.

        Args:
            apply: Whether to do it. Otherwise the result only says what would be done.
        """
        from mdh_assets.hub.maintenance.recover import recover

        return recover(self.storage, apply)

    def erase(self, name: str, column: str, value: Any, *, apply: bool = True) -> Erased:
        """Remove one person's rows from all history of a dataset, and of the datasets derived from it.

        Args:
            name: The dataset's name.
            column: The column that identifies the person.
            value: The person's value in that column.
            apply: Whether to do it, which cannot be undone. Otherwise the result is only the plan.
        """
        from mdh_assets.hub.maintenance.erasure.erase import erase

        return erase(self.storage, name, column, value, apply)

    def rollback(self, ref: str | Version, *, message: str | None = None) -> Version:
        """Make an earlier version's rows `latest` again, and return the new version that holds them.

        Args:
            ref: The validated version to go back to, such as "feedback@1.3".
            message: Why it is rolled back.
        """
        from mdh_assets.hub.writing import roll_back

        target = self.version(ref)
        if target.stage != "validated" or Ref.parse(ref).at is None:
            raise UsageError(f"Name the validated version to go back to, as in {target.name}@0.1.")
        return roll_back(self.storage, target, message)
