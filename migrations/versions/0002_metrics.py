"""Metrics and logs."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def _create_for_job(table: str, key: list[str], *columns: sa.schema.SchemaItem) -> None:
    op.create_table(
        table,
        sa.Column("job_id", sa.Text, nullable=False),
        *(sa.Column(name, sa.BigInteger, nullable=False) for name in key),
        *columns,
        sa.PrimaryKeyConstraint("job_id", *key, name=f"pk_{table}"),
        sa.ForeignKeyConstraint(
            ["job_id"], ["jobs.id"], name=f"fk_{table}_job_id", ondelete="CASCADE"
        ),
    )


def upgrade() -> None:
    _create_for_job(
        "metric_blocks",
        ["level", "number"],
        sa.Column("last_step", sa.BigInteger, nullable=False),
        sa.Column("earliest_time", sa.BigInteger, nullable=False),
        sa.Column("latest_time", sa.BigInteger, nullable=False),
        sa.Column("data", sa.LargeBinary, nullable=False),
    )
    _create_for_job(
        "metric_attempts", ["attempt"], sa.Column("after_step", sa.BigInteger, nullable=False)
    )
    _create_for_job(
        "log_lines",
        ["number"],
        sa.Column("offset", sa.BigInteger, nullable=False),
        sa.Column("attempt", sa.BigInteger, nullable=False),
        sa.Column("rank", sa.BigInteger),
        sa.Column("time", sa.DateTime, nullable=False),
        sa.Column("text", sa.Text, nullable=False),
    )
    if op.get_bind().dialect.name == "postgresql":  # Blocks are compressed already.
        op.execute("ALTER TABLE metric_blocks ALTER COLUMN data SET STORAGE EXTERNAL")
