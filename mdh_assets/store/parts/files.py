"""The parts of a store: writes a table as parts, checks them, and reads them back."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any, TypeVar

import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq

from mdh_assets.core.errors import Damaged, MdhError, Unavailable, UsageError
from mdh_assets.core.records import Part
from mdh_assets.store.catalog import Catalog, manifests
from mdh_assets.store.catalog import parts as catalog_parts
from mdh_assets.store.catalog.manifests import Manifest
from mdh_assets.store.files import IO_THREADS, StoreFiles
from mdh_assets.store.parts import checksums, decoding
from mdh_assets.store.parts.chunked import ChunkedTable
from mdh_assets.store.parts.encoding import parquet_options
from mdh_assets.tables import digest

T = TypeVar("T")
# A read checks whole files if they are this small together, or if it takes this share of their columns anyway.
_SMALL_READ_BYTES, _MOST_COLUMNS = 2**22, 0.25
_MISSING, _CHANGED = "is missing or has changed size", "does not match its checksum"
_UNCHECKED = "was unreadable during an erasure, so it may hold the person"


class PartStore:
    """In each method, `what` names the rows for the message of an error, as in "feedback@1.4"."""

    def __init__(self, files: StoreFiles, catalog: Catalog) -> None:
        self._files, self._catalog, self.place = files, catalog, files.place

    def location(self, part: Part) -> str:
        """Return the part's path or URL, as other programs would open it."""
        return f"{self.place}/{part.path}"

    def paths(self) -> list[str]:
        """Return every part's file in the store, whether or not the catalog knows it."""
        return list(self._files.parts())

    def delete(self, paths: Iterable[str]) -> None:
        self._files.delete(paths)

    def write(self, dataset: int, name: str, chunked: ChunkedTable) -> Manifest:
        """Write and sync the parts that this dataset lacks or has only damaged, and return the table's manifest."""
        content = dict(zip(chunked.digests, chunked.chunks, strict=True))
        known = self._catalog.write(lambda db: catalog_parts.claim(db, dataset, chunked.digests))
        damaged = {part.digest: part for part in self.damaged(list(known.values()), chunked.table.schema)}
        if needed := {key: chunk.num_rows for key, chunk in content.items() if key in damaged or key not in known}:
            options = parquet_options(chunked.table)
            new = self._catalog.write(lambda db: catalog_parts.register(db, dataset, name, needed))
            try:
                written = self._each(lambda part: self._write(part, content[part.digest], options), new)
                self._files.sync_folders(part.path for part in new)
            except MdhError as error:
                # On a full disk, the catalog needs this room to record the failure.
                with suppress(Unavailable):
                    self.delete(part.path for part in new)
                raise type(error)(f"{error.public} No version was made.", error.private) from None
            self._catalog.write(lambda db: catalog_parts.confirm(db, dataset, written, damaged))
            known |= {part.digest: part for part in written}
        return replace(chunked.without_rows(), parts=tuple(known[key] for key in chunked.digests), has_rows=True)

    def _write(self, part: Part, chunk: pa.Table, options: dict[str, Any]) -> Part:
        # The pandas dtypes stay in the catalog's schema, so that one part serves versions that differ only in those.
        plain, sink = pa.Table.from_arrays(chunk.columns, names=chunk.column_names), pa.BufferOutputStream()
        try:
            pq.write_table(plain, sink, **options)
        except decoding.DECODING_ERRORS as error:
            raise UsageError("Parquet cannot hold these rows. Give their columns plainer types.", str(error)) from None
        self._files.write(part.path, data := sink.getvalue())
        return checksums.added(part, data)

    def copy_from(self, source: PartStore, parts: Sequence[Part]) -> list[Part]:
        """Copy the parts that are sound in the source, and return those that are not."""

        def copy(part: Part) -> bool:
            with suppress(Damaged):
                self._files.write(part.path, source._load(part, "It")[0])
                return True
            return False

        copied = dict(zip(parts, self._each(copy, parts), strict=True))
        self._files.sync_folders(part.path for part in parts if copied[part])
        return [part for part in parts if not copied[part]]

    def lost(self, parts: Sequence[Part]) -> list[Part]:
        """Return those of the parts that are missing, or are not of the recorded size."""
        sizes = self._files.sizes([part.path for part in parts])
        return [part for part, size in zip(parts, sizes, strict=True) if size != part.size]

    def damaged(self, parts: Sequence[Part], schema: pa.Schema | None = None) -> list[Part]:
        """Read the parts' bytes, and return those that are lost or changed. `schema` is theirs, if it is known."""

        def checked(part: Part) -> Part | None:
            with suppress(Damaged):
                return self._load(part, "It", schema)[1]
            return None

        results = self._each(checked, parts)
        self._remember_checksums(parts, results)
        return [part for part, result in zip(parts, results, strict=True) if result is None]

    def check(self, parts: Sequence[Part], what: str, whole: bool = False) -> None:
        """Raise `Damaged` if a part is lost or changed. Of large parts only the footers are read, unless `whole`."""
        if whole or _are_small(parts):
            self._remember_checksums(parts, self._each(lambda part: self._load(part, what)[1], parts))
            return
        for part in self.lost(parts):
            raise self._damage(what, part, _MISSING)

        def check_footer(part: Part) -> None:
            self._refuse_unchecked(part, what)
            if part.footer_checksum:
                end = self._files.read(part.path, last=checksums.footer_length(part.footer_checksum))
                if end is None or checksums.of_footer(end) != part.footer_checksum:
                    raise self._damage(what, part, _CHANGED)

        # On a local disk, threads would cost more than these short reads do.
        list(self._each(check_footer, parts) if self._files.is_remote else map(check_footer, parts))

    def open(self, schema: pa.Schema, parts: Sequence[Part], what: str) -> ds.Dataset:
        """Return the parts as a dataset that streams."""
        self.check(parts, what)
        files = self._files
        with self._decoding(what):
            return decoding.from_paths(
                [f"{files.root}/{part.path}" for part in parts], schema, files.fs, files.is_remote
            )

    def read(
        self,
        schema: pa.Schema,
        parts: Sequence[Part],
        what: str,
        columns: Sequence[str] | None = None,
        where: ds.Expression | None = None,
    ) -> pa.Table:
        """Return the parts' rows. A read of few columns, or with a filter, does not fetch whole files."""

        def decoded(part: Part) -> tuple[pa.Table, Part]:
            data, checked = self._load(part, what)
            return decoding.from_bytes(data, schema, columns, where), checked

        takes_most = where is None and (columns is None or len(columns) >= _MOST_COLUMNS * len(schema))
        with self._decoding(what):
            if parts and columns != [] and (takes_most or _are_small(parts)):
                tables, checked = zip(*self._each(decoded, parts), strict=True)
                self._remember_checksums(parts, checked)
                table = pa.concat_tables(tables)
            else:
                table = self.open(schema, parts, what).to_table(columns=columns, filter=where)
        if where is None and table.num_rows != sum(part.rows for part in parts):
            raise Damaged(f"{what} does not hold the rows that the catalog recorded. Restore its parts from a copy.")
        return table

    def fault(self, part: Part, schema: pa.Schema) -> str | None:
        """Check a part's size, values and bytes, and return what is wrong with it."""
        data = self._files.read(part.path)
        if data is None or data.size != part.size:
            return "it is missing, or has changed size"
        if part.unchecked_by:
            return f"it {_UNCHECKED}; run that `mdh erase` again"
        try:
            table = decoding.from_bytes(data, schema)
        except decoding.DECODING_ERRORS:
            return "it is not readable Parquet"
        if digest.of_table(table) != part.digest:
            return "its values are not those that were stored"
        checked = checksums.added(part, data)
        self._remember_checksums([part], [checked])
        return None if part.checksum in (None, checked.checksum) else "its bytes do not match their checksum"

    def _load(self, part: Part, what: str, schema: pa.Schema | None = None) -> tuple[pa.Buffer, Part]:
        """Return a part's bytes once they are checked, and the part with its checksums."""
        data = self._files.read(part.path)
        if data is None or data.size != part.size:
            raise self._damage(what, part, _MISSING)
        self._refuse_unchecked(part, what)
        if part.checksum is None and self._has_its_digest(part, data, schema):
            return data, checksums.added(part, data)
        if checksums.of_file(data) != part.checksum:
            raise self._damage(what, part, _CHANGED)
        return data, part

    def _refuse_unchecked(self, part: Part, what: str) -> None:
        if part.unchecked_by:
            raise Damaged(
                f"{what} cannot be read: the part {self.location(part)} {_UNCHECKED}. Run that erasure again."
            )

    def _has_its_digest(self, part: Part, data: pa.Buffer, schema: pa.Schema | None) -> bool:
        """Check a part from format 0001, which has no checksum, by its values."""
        if schema is None:
            with self._catalog.reading() as db:
                schema = manifests.schema_of_part(db, part)
        with suppress(*decoding.DECODING_ERRORS):
            # A part that has expired during this read is in no manifest, so its own schema has to do.
            own = pq.read_schema(pa.BufferReader(data)) if schema is None else schema
            return digest.of_table(decoding.from_bytes(data, own)) == part.digest
        return False

    def _remember_checksums(self, parts: Sequence[Part], checked: Sequence[Part | None]) -> None:
        """Spare later reads the check by values. A reader who may not write does without."""
        if new := [result for part, result in zip(parts, checked, strict=True) if result and not part.checksum]:
            with suppress(MdhError), self._catalog.writing() as db:
                catalog_parts.add_checksums(db, new)

    def _each(self, work: Callable[[Part], T], parts: Sequence[Part]) -> list[T]:
        if len(parts) < 2:
            return list(map(work, parts))
        with ThreadPoolExecutor(max(pa.cpu_count(), IO_THREADS if self._files.is_remote else 0)) as threads:
            return list(threads.map(work, parts))

    def _damage(self, what: str, part: Part, fault: str) -> Damaged:
        return Damaged(
            f"{what} cannot be read: the part {self.location(part)} {fault}. "
            "Restore it from a copy, or publish the same rows again."
        )

    @contextmanager
    def _decoding(self, what: str) -> Iterator[None]:
        try:
            yield
        except decoding.DECODING_ERRORS as error:
            if "AWS Error" in str(error):
                raise Unavailable(f"{what} could not be fetched: {error}. Try again.") from None
            raise Damaged(f"{what} cannot be read: {error}. Restore its parts from a copy.") from None


def _are_small(parts: Sequence[Part]) -> bool:
    return sum(part.size or 0 for part in parts) <= _SMALL_READ_BYTES
