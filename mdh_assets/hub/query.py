"""Read-only SQL, run by DuckDB, over the catalog's views and over any version of any dataset."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import Any

import duckdb
import pyarrow as pa

from mdh_assets.core.errors import Damaged, NotFound, UsageError, suggest
from mdh_assets.core.refs import Ref
from mdh_assets.hub import reading
from mdh_assets.hub.views import VIEWS
from mdh_assets.store.catalog import datasets, versions
from mdh_assets.store.storage import Storage

# DuckDB sees only what it is handed: no files, no downloads and no Python variables.
_SEALED = ("autoinstall_known_extensions", "autoload_known_extensions", "enable_external_access")


def query(storage: Storage, sql: str, limit: int | None = None) -> pa.Table:
    try:
        with duckdb.connect(config=dict.fromkeys(_SEALED, False)) as engine:
            engine.execute("set TimeZone = 'UTC'; set enable_progress_bar = false; set lock_configuration = true")
            for name, table in _tables(storage, _parse(engine, sql)).items():
                engine.register(name, table)
            # The projection gives columns that share a name a suffix.
            result = engine.sql(_unterminated(sql)).project("*")
            return (result if limit is None else result.limit(limit)).to_arrow_table()
    except duckdb.Error as error:
        said = " ".join(str(error).partition("\n\nLINE ")[0].split())
        if "Could not open Parquet" in said or "IOError" in said:
            raise Damaged(f"A dataset cannot be read: {said}. Restore its parts from a copy.") from None
        raise UsageError("The query failed. `describe NAME` lists the columns of a view or dataset.", said) from None


def _parse(engine: duckdb.DuckDBPyConnection, sql: str) -> Any:
    if [statement.type for statement in engine.extract_statements(sql)] != [duckdb.StatementType.SELECT]:
        raise UsageError("Give one SELECT statement. Queries only read; `mdh export` writes a version to a file.")
    return json.loads(engine.execute("select json_serialize_sql(?)", [sql]).fetchall()[0][0])


def _unterminated(sql: str) -> str:
    """Return the query without its final semicolon, since DuckDB nests the text in another query."""
    text = sql.encode()
    return text[: next((at for at, _ in duckdb.tokenize(sql) if at and text.startswith(b";", at)), None)].decode()


def _nodes(tree: Any) -> Iterator[dict[str, Any]]:
    if isinstance(tree, dict):
        yield tree
    for branch in tree.values() if isinstance(tree, dict) else tree if isinstance(tree, list) else ():
        yield from _nodes(branch)


def _tables(storage: Storage, tree: Any) -> dict[str, Any]:
    """Return the views and versions that a query names. No other is built or opened."""
    nodes = list(_nodes(tree))
    defined = {entry["key"].lower() for node in nodes for entry in node.get("cte_map", {}).get("map", ())}
    named = {node["table_name"] for node in nodes if node.get("type") == "BASE_TABLE"}
    tables = {view: build(storage) for view, build in VIEWS.items() if view in map(str.lower, named)}
    with storage.catalog.reading() as db:
        known = datasets.names(db)
    for name in sorted(named):
        if name.lower() in VIEWS or (name.lower() in defined and name not in known):
            continue
        if name not in known and not {"@", "/"} & set(name):
            hint = suggest(name, [*VIEWS, *known]) or f" The views are {', '.join(VIEWS)}; `mdh ls` lists datasets."
            raise NotFound(f"There is no view or dataset named {name!r}.{hint}")
        if name.lower() in map(str.lower, tables):
            raise UsageError(f"SQL ignores case, so it cannot tell {name!r} from its twin. Add /validated to one.")
        with storage.catalog.reading() as db:
            version = versions.resolve(db, Ref.parse(name))
        schema, parts = reading.locate(storage, version)
        tables[name] = storage.parts.open(schema, parts, version.ref)
    return tables
