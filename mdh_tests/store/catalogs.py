"""What operators do to a catalog by mistake, on SQLite and on Postgres alike."""

import sqlalchemy as sa

import mdh_assets as mdh
from mdh_assets.store.catalog import journal, tables


def dump(hub):
    """Every row of the catalog, as a database's own backup would have it."""
    with hub.storage.catalog.reading() as db:
        return {table: journal.rows_of(db, table, sa.true()) for table in tables.metadata.sorted_tables}


def put_back(hub, dumped):
    with hub.storage.catalog.writing() as db:
        for table in reversed(dumped):
            db.execute(sa.delete(table))
        for table, rows in dumped.items():
            if rows:
                db.execute(sa.insert(table), rows)


def lose(hub):
    """Delete the catalog, and return the default hub anew, as a new process would open it."""
    if file := hub.storage.catalog.file:
        file.unlink()
    else:
        with hub.storage.catalog.writing() as db:
            db.exec_driver_sql("DROP SCHEMA public CASCADE; CREATE SCHEMA public")
    return mdh.Hub()
