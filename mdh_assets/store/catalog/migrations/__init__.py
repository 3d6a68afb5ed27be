"""Alembic's environment. Each file in versions/ is one format of the catalog."""
