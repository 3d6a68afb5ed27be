"""Runs the migrations in the transaction that the catalog opened."""

from alembic import context

context.configure(connection=context.config.attributes["connection"], version_table="mdh_format")
context.run_migrations()
