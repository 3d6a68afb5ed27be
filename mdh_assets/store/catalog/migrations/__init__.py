"""The Alembic migrations of the catalog. Each file in versions/ is one stored format."""
