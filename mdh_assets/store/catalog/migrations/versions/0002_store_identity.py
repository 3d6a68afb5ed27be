"""Ties a catalog to its store with a journal, gives parts checksums, and repairs schemas that hid a fixed width."""

import sqlalchemy as sa
from alembic import context, op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.create_table(
        "journal",
        sa.Column("position", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("token", sa.Text(), nullable=False),
        sa.Column("changes", sa.LargeBinary(), nullable=True),
        sa.PrimaryKeyConstraint("position"),
    )
    op.add_column("parts", sa.Column("checksum", sa.Text(), nullable=True))
    op.add_column("parts", sa.Column("footer_checksum", sa.Text(), nullable=True))
    op.add_column("parts", sa.Column("unchecked_by", sa.Text(), nullable=True))
    op.add_column("attempts", sa.Column("git_dirty", sa.Boolean(), nullable=True))
    op.add_column("erasures", sa.Column("stage", sa.Text(), nullable=True))
    if op.get_bind().scalar(sa.text("SELECT count(*) FROM schemas")):
        from mdh_assets.store.catalog.migrations.fixed_widths import repair

        repair(op.get_bind(), context.config.attributes["schema_of_file"])
