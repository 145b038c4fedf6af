"""Weight sets, their versions and their rounds."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def _create_for_set(table: str, key: str, *columns: sa.schema.SchemaItem) -> None:
    op.create_table(
        table,
        sa.Column("name", sa.Text, nullable=False),
        *columns,
        sa.PrimaryKeyConstraint("name", key, name=f"pk_{table}"),
        sa.ForeignKeyConstraint(
            ["name"], ["weight_sets.name"], name=f"fk_{table}_name", ondelete="CASCADE"
        ),
    )


def upgrade() -> None:
    op.create_table(
        "weight_sets",
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("version", sa.BigInteger, nullable=False),
        sa.Column("policy", sa.Text),
        sa.Column("round", sa.BigInteger, nullable=False),
        sa.Column("phase", sa.Text, nullable=False),
        sa.Column("phase_version", sa.BigInteger, nullable=False),
        sa.Column("first_update_at", sa.DateTime),
        sa.PrimaryKeyConstraint("name", name="pk_weight_sets"),
    )
    op.create_index("ix_weight_sets_phase", "weight_sets", ["phase"])
    op.create_index("ix_weight_sets_first_update_at", "weight_sets", ["first_update_at"])
    _create_for_set(
        "weight_versions",
        "version",
        sa.Column("version", sa.BigInteger, nullable=False),
        sa.Column("created_at", sa.DateTime, nullable=False),
        sa.Column("source", sa.Text, nullable=False),
        sa.Column("manifest", sa.Text, nullable=False),
    )
    _create_for_set(
        "weight_tensors",
        "sha256",
        sa.Column("sha256", sa.Text, nullable=False),
        sa.Column("data", sa.LargeBinary),
    )
    _create_for_set(
        "round_updates",
        "client",
        sa.Column("client", sa.Text, nullable=False),
        sa.Column("samples", sa.BigInteger, nullable=False),
        sa.Column("manifest", sa.Text, nullable=False),
    )
    op.create_table(
        "last_pushes",
        sa.Column("job_id", sa.Text, nullable=False),
        sa.Column("window", sa.BigInteger, nullable=False),
        sa.Column("round", sa.BigInteger, nullable=False),
        sa.PrimaryKeyConstraint("job_id", name="pk_last_pushes"),
        sa.ForeignKeyConstraint(
            ["job_id"], ["jobs.id"], name="fk_last_pushes_job_id", ondelete="CASCADE"
        ),
    )
    if op.get_bind().dialect.name == "postgresql":  # Weights do not compress.
        op.execute("ALTER TABLE weight_tensors ALTER COLUMN data SET STORAGE EXTERNAL")
