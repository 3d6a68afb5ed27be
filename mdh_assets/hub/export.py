"""Writes a version to one file, a part at a time. The file appears whole or not at all.

To add a format, write a function like `_csv` and list it in `_WRITERS`.
"""

from __future__ import annotations

import json
import signal
import tempfile
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from itertools import chain, islice
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from mdh_assets.core.errors import UsageError
from mdh_assets.core.functions import Terminated
from mdh_assets.core.records import Part, Version
from mdh_assets.hub import reading
from mdh_assets.store.parts.encoding import parquet_options
from mdh_assets.store.storage import Storage
from mdh_assets.tables import arrow, formatting, frames
from mdh_assets.tables.masks import patched, quick_cast, to_mask

_TEXT = pa.large_string()
# What a spreadsheet would run. A plain signed number is harmless, and stays as it is.
_FORMULA = r"^(\s*(?:[=@]|[+-](?:[^0-9.]|[0-9.]+[^0-9.])))"


def write_file(storage: Storage, version: Version, path: Path) -> None:
    write = _WRITERS.get(path.suffix.lower())
    if write is None:
        raise UsageError(f"{path} has no known format. End its name with one of {', '.join(_WRITERS)}.")
    schema, parts = reading.locate(storage, version)
    storage.parts.check(parts, version.ref)
    try:
        # A writer may keep scratch files beside the unfinished one, and they go with the folder.
        with _unwinding_on_signals(), tempfile.TemporaryDirectory(".tmp", ".", path.parent) as folder:
            unfinished = Path(folder, "unfinished")
            write(unfinished, schema, _read_ahead(lambda part: storage.parts.read(schema, [part], version.ref), parts))
            unfinished.replace(path)
    except OSError as error:
        cause = (error.strerror or str(error)).rpartition("] ")[2]
        raise UsageError(f"{path} cannot be written: {cause}. Check that its folder exists and has room.") from None


@contextmanager
def _unwinding_on_signals() -> Iterator[None]:
    """Let the block clean up before SIGTERM or SIGHUP ends the process. A program's own handlers are left alone."""
    received: list[int] = []

    def unwind(number: int, _: object) -> None:
        received.append(number)
        if len(received) == 1:
            raise Terminated(128 + number)

    is_main = threading.current_thread() is threading.main_thread()
    endings = [number for number in signal.Signals if number.name in ("SIGTERM", "SIGHUP")]
    taken = [number for number in endings if is_main and signal.getsignal(number) == signal.SIG_DFL]
    try:
        for number in taken:
            signal.signal(number, unwind)
        yield
    finally:
        for number in taken:
            signal.signal(number, signal.SIG_DFL)
        if received:
            signal.raise_signal(received[0])


def _read_ahead(read: Callable[[Part], pa.Table], parts: Sequence[Part]) -> Iterator[pa.Table]:
    """Yield each part's rows, reading the next part while the caller writes this one."""
    with ThreadPoolExecutor(1) as thread:
        pending: deque[Future[pa.Table]] = deque()
        for part in parts:
            pending.append(thread.submit(read, part))
            if len(pending) > 1:
                yield pending.popleft().result()
        if pending:
            yield pending.pop().result()


def _parquet(path: Path, schema: pa.Schema, tables: Iterator[pa.Table]) -> None:
    # With pandas' own metadata, read_parquet keeps nullable integers and the index.
    # It cannot read back its own note of a nested Arrow dtype.
    fields = [field.remove_metadata() if pa.types.is_nested(field.type) else field for field in schema]
    empty = pa.schema(fields, schema.metadata).empty_table()
    for_pandas = pa.Schema.from_pandas(frames.to_frame(empty), preserve_index=bool(arrow.index_names(schema))).metadata
    written = frames.to_arrow(empty).schema.with_metadata(for_pandas)
    first = list(islice(tables, 1))
    options = parquet_options(first[0] if first else empty)
    # Only a dictionary keeps the order of categories.
    listed = [field.name for field in written if pa.types.is_dictionary(field.type)]
    options["use_dictionary"] += listed
    options["column_encoding"] = {name: how for name, how in options["column_encoding"].items() if name not in listed}
    with pq.ParquetWriter(path, written, **options) as writer:
        for table in chain(first, tables):
            writer.write_table(frames.to_arrow(table))


def _csv(path: Path, schema: pa.Schema, tables: Iterator[pa.Table]) -> None:
    names = _as_plain_text(pa.array(schema.names)).to_pylist()
    # A quoted header would tell `File` that "" means null.
    bare = not any(character in name for name in names for character in ',"\r\n')
    heading = pyarrow.csv.WriteOptions(quoting_header="none" if bare else "needed")

    def cells(table: pa.Table) -> pa.Table:
        columns = [_csv_column(column) for column in table.columns]
        if len(columns) == 1 and columns[0].null_count:
            # Readers skip the empty line that a null would be.
            columns = [formatting.column_as_text(columns[0]).fill_null("")]
        return pa.table(columns, names=names)

    with pa.OSFile(str(path), "wb") as file:
        pyarrow.csv.write_csv(cells(schema.empty_table()), file, heading)
        for table in tables:
            pyarrow.csv.write_csv(cells(table), file, pyarrow.csv.WriteOptions(include_header=False))


def _csv_column(column: pa.ChunkedArray) -> pa.ChunkedArray:
    if arrow.is_text(column.type):
        return _as_plain_text(column)
    if pa.types.is_duration(column.type):
        return pa.chunked_array([pa.array(column.to_pandas().astype("str"), pa.large_string())])
    if pa.types.is_nested(column.type) or arrow.type_name(column.type) == "binary":
        return formatting.column_as_text(column)
    return column


def _as_plain_text(text: pa.ChunkedArray) -> pa.ChunkedArray:
    risky = pc.match_substring_regex(text, _FORMULA)
    if not pc.any(risky).as_py():
        return text
    return pc.if_else(risky, pc.utf8_replace_slice(text, 0, 0, "'"), text)


def _json_lines(path: Path, schema: pa.Schema, tables: Iterator[pa.Table]) -> None:
    keys = [f"{',' if at else '{'}{_encode(name)}:" for at, name in enumerate(schema.names)]
    with path.open("wb") as file:
        for table in tables:
            cells = [_json_cells(column).fill_null("null") for column in table.columns]
            for chunk in formatting.join_text(*chain(*zip(keys, cells, strict=True)), "}\n").chunks if cells else ():
                file.write(arrow.offsets_and_data(chunk)[1].data)


def _json_cells(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Return each value as JSON text. Arrow writes the plain ones, and Python the rest."""
    kinds, type_ = pa.types, column.type
    if kinds.is_integer(type_) or kinds.is_boolean(type_):
        return column.cast(_TEXT)
    if arrow.is_text(type_):
        text = column.cast(_TEXT)
        quick, odd = formatting.join_text('"', text, '"'), pc.match_substring_regex(text, r'["\\\x00-\x1f]')
    elif type_ == pa.float64():
        quick = column.cast(_TEXT)
        # Without its point, a whole float would be read back as an integer.
        odd = pc.invert(pc.match_substring(quick, "."))
    elif kinds.is_timestamp(type_) and type_.tz is None and (whole := quick_cast(column, pa.timestamp("s"))):
        return formatting.join_text('"', pc.binary_replace_slice(whole.cast(_TEXT), 10, 11, "T"), '"')
    else:
        quick, odd = pa.chunked_array([pa.nulls(len(column), _TEXT)]), column.is_valid()
    odd = to_mask(odd)
    return patched(quick, odd, pa.array(map(_encode, column.filter(odd).to_pylist()), _TEXT)) if odd.any() else quick


_encode = json.JSONEncoder(default=formatting.JSON_EXPORT.value, ensure_ascii=False, separators=(",", ":")).encode


def _workbook(path: Path, schema: pa.Schema, tables: Iterator[pa.Table]) -> None:
    """Write an xlsx file. Text is written as text cells, which a spreadsheet never runs."""
    import xlsxwriter

    literal = dict.fromkeys(("strings_to_formulas", "strings_to_urls"), False)
    options = {"constant_memory": True, "default_date_format": "yyyy-mm-dd hh:mm:ss", **literal}
    # The workbook is closed only on success, since closing it packs all the rows so far.
    with path.open("wb") as file, ExitStack() as scratch:
        book = xlsxwriter.Workbook(file, options | {"tmpdir": str(path.parent)})
        sheet = book.add_worksheet()
        scratch.callback(lambda: sheet.row_data_fh.close())
        # Whatever the options, xlsxwriter would take {=...} for an array formula.
        sheet.add_write_handler(str, lambda _, *cell: sheet.write_string(*cell))
        rows = (row for table in tables for row in zip(*map(_sheet_cells, table.columns), strict=True))
        for number, row in enumerate(chain([schema.names], rows)):
            if sheet.write_row(number, 0, row):
                raise UsageError(
                    f"Row {number + 1:,} does not fit in a sheet, which holds 1,048,576 rows, 16,384 columns and "
                    "32,767 characters a cell. Export to .csv or .parquet."
                )
        try:
            book.close()
        except xlsxwriter.exceptions.FileCreateError as error:
            raise error.args[0] from None


def _sheet_cells(column: pa.ChunkedArray) -> list[Any]:
    """Return a column's cells. A value that a sheet would round, shift or refuse is given as text."""
    kinds, type_ = pa.types, column.type
    if kinds.is_boolean(type_):
        return list(column.to_pylist())
    if kinds.is_integer(type_) or kinds.is_floating(type_):
        return [cell if cell is None or abs(cell) < 1e15 else str(cell) for cell in column.to_pylist()]
    if kinds.is_timestamp(type_) and not type_.tz:
        times = column.to_pandas().dropna()
        if (times.dt.year.gt(1900) & times.eq(times.dt.floor("s"))).all():
            return list(column.to_pylist())
    return list(formatting.column_as_text(column if arrow.is_text(type_) else _csv_column(column)).to_pylist())


_WRITERS: dict[str, Callable[[Path, pa.Schema, Iterator[pa.Table]], None]] = {
    ".parquet": _parquet,
    ".csv": _csv,
    ".jsonl": _json_lines,
    ".xlsx": _workbook,
}
