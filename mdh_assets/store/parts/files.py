"""Parquet parts in a folder or on S3: writes a table as parts, and reads parts back."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.fs
import pyarrow.parquet as pq

from mdh_assets.core import filesystems
from mdh_assets.core.errors import Damaged, Unavailable
from mdh_assets.core.records import Part
from mdh_assets.store.catalog import Catalog
from mdh_assets.store.catalog import parts as catalog_parts
from mdh_assets.store.catalog.manifests import Manifest
from mdh_assets.store.parts.chunked import ChunkedTable
from mdh_assets.store.parts.encoding import parquet_options
from mdh_assets.tables import arrow, concatenation

_IO_THREADS = 8


class PartStore:
    def __init__(self, url: str, catalog: Catalog) -> None:
        self._fs, self._root, self._scheme = filesystems.resolve(url)
        self._catalog = catalog
        self.place = self._scheme + self._root

    def location(self, part: Part) -> str:
        """Return the part's path or URL, as other programs would open it."""
        return f"{self.place}/{part.path}"

    def _path(self, part: Part) -> str:
        return f"{self._root}/{part.path}"

    def write(self, dataset: int, name: str, chunked: ChunkedTable) -> Manifest:
        """Write and sync the parts that this dataset does not have yet, and return the table's manifest."""
        content = dict(zip(chunked.digests, chunked.chunks, strict=True))
        known = self._catalog.write(lambda db: catalog_parts.claim(db, dataset, chunked.digests))
        lost = {part.digest: part for part in self.lost(list(known.values()))}
        if needed := {key: piece.num_rows for key, piece in content.items() if key in lost or key not in known}:
            options = parquet_options(chunked.table)
            new = self._catalog.write(lambda db: catalog_parts.register(db, dataset, name, needed))
            try:
                with self._storing([name]), ThreadPoolExecutor(pa.cpu_count()) as threads:
                    written = list(threads.map(lambda part: self._write(part, content[part.digest], options), new))
            except Unavailable:
                # On a full disk, the catalog needs this room to record the failure.
                with suppress(Unavailable):
                    self.delete(part.path for part in new)
                raise
            self._catalog.write(lambda db: catalog_parts.confirm(db, dataset, written, lost))
            known |= {part.digest: part for part in written}
        return replace(chunked.without_rows(), parts=tuple(known[key] for key in chunked.digests), has_rows=True)

    @contextmanager
    def _storing(self, folders: Collection[str]) -> Iterator[None]:
        paths = [] if self._scheme else [Path(self._root, folder) for folder in folders]
        with self._reaching("written to. No version was made"):
            for path in paths:
                path.mkdir(parents=True, exist_ok=True)
            yield
            for changed in {changed for path in paths for changed in (path, *path.parents[:2])}:
                _sync(changed)

    @contextmanager
    def _reaching(self, failed: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise Unavailable(
                f"The store at {self.place} could not be {failed}: {error}. "
                "Check its free space, permissions or server, and try again."
            ) from None

    @contextmanager
    def _creating(self, part: Part) -> Iterator[pa.NativeFile]:
        with self._fs.open_output_stream(self._path(part), compression=None, buffer_size=2**20) as stream:
            yield stream
        if not self._scheme:
            _sync(Path(self._path(part)))

    def _write(self, part: Part, piece: pa.Table, options: dict[str, Any]) -> Part:
        # The pandas dtypes stay in the catalog's schema, so that one part serves versions that differ only in those.
        plain = pa.Table.from_arrays(piece.columns, names=piece.column_names)
        with self._creating(part) as stream:
            pq.write_table(plain, stream, **options)
            return replace(part, size=stream.tell())

    def copy_from(self, source: PartStore, parts: Sequence[Part]) -> None:
        def copy(part: Part) -> None:
            with source._fs.open_input_file(source._path(part)) as file:
                data = file.read_buffer()
            with self._creating(part) as stream:
                stream.write(data)

        with (
            self._storing({part.path.rpartition("/")[0] for part in parts}),
            ThreadPoolExecutor(_IO_THREADS) as threads,
        ):
            list(threads.map(copy, parts))

    def paths(self) -> list[str]:
        """Return every file in the store, whether or not the catalog knows it."""
        with self._reaching("listed"):
            found = self._fs.get_file_info(pyarrow.fs.FileSelector(self._root, allow_not_found=True, recursive=True))
        return [info.path.removeprefix(f"{self._root}/") for info in found if info.is_file]

    def delete(self, paths: Iterable[str]) -> None:
        with self._reaching("cleaned"):
            for path in paths:
                with suppress(FileNotFoundError):
                    self._fs.delete_file(f"{self._root}/{path}")

    def lost(self, parts: Sequence[Part]) -> list[Part]:
        """Return those of the parts that are missing, or are not of the recorded size."""
        paths = [self._path(part) for part in parts]
        with self._reaching("read"), ThreadPoolExecutor(_IO_THREADS) as threads:
            found = list(threads.map(self._fs.get_file_info, paths)) if self._scheme else self._fs.get_file_info(paths)
        return [part for part, info in zip(parts, found, strict=True) if info.size != part.size]

    def check(self, parts: Sequence[Part], what: str) -> None:
        """Raise `Damaged` if a part is lost. `what` names the rows in the message."""
        if lost := self.lost(parts):
            raise Damaged(
                f"{what} cannot be read: the part {self.location(lost[0])} is missing or has changed size. "
                "Restore it from a copy, or publish the same rows again."
            )

    def open(self, schema: pa.Schema, parts: Sequence[Part], what: str) -> ds.Dataset:
        self.check(parts, what)
        checked = ds.ParquetFragmentScanOptions(page_checksum_verification=True, pre_buffer=bool(self._scheme))
        dataset = ds.FileSystemDataset.from_paths(
            [self._path(part) for part in parts],
            schema=schema,
            format=ds.ParquetFileFormat(default_fragment_scan_options=checked),
            filesystem=self._fs,
        )
        nested = [field for field in schema if pa.types.is_nested(field.type) or "was_nested" in arrow.notes(field)]
        files = list(dataset.get_fragments()) if nested else []
        with self._decoding(what):
            odd = [any(_needs_own_cast(file.physical_schema, field) for field in nested) for file in files]
            if not any(odd):
                return dataset
            chunks = [
                ds.InMemoryDataset(concatenation.in_schema(file.to_table(file.physical_schema), schema))
                if is_odd
                else ds.FileSystemDataset([file], schema, dataset.format, self._fs)
                for file, is_odd in zip(files, odd, strict=True)
            ]
        return ds.UnionDataset(schema, chunks)

    @contextmanager
    def _decoding(self, what: str) -> Iterator[None]:
        try:
            yield
        except (OSError, pa.ArrowInvalid) as error:
            if "AWS Error" in str(error):
                raise Unavailable(f"{what} could not be fetched: {error}. Try again.") from None
            raise Damaged(f"{what} cannot be read: {error}. Restore its parts from a copy.") from None

    def read(
        self,
        schema: pa.Schema,
        parts: Sequence[Part],
        what: str,
        columns: Sequence[str] | None = None,
        where: ds.Expression | None = None,
    ) -> pa.Table:
        with self._decoding(what):
            table = self.open(schema, parts, what).to_table(columns=columns, filter=where)
        if where is None and table.num_rows != sum(part.rows for part in parts):
            raise Damaged(f"{what} does not hold the rows that the catalog recorded. Restore its parts from a copy.")
        return table


def _needs_own_cast(stored: pa.Schema, wanted: pa.Field) -> bool:
    """Return whether Arrow's own reader would fail to give a stored column the wanted type.

    It cannot make text of nested values, and its cast breaks a list that has the type null in it.
    """
    if wanted.name not in stored.names or (type_ := stored.field(wanted.name).type) == wanted.type:
        return False
    return pa.types.is_nested(type_) and (arrow.is_text(wanted.type) or "null" in arrow.type_name(type_))


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
