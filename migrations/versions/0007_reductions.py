"""Stores the reductions that users ask for."""

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    op.create_table(
        "reductions",
        sa.Column("batch_id", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("job_id", sa.String(), nullable=False),
        sa.Column("number", sa.Integer(), nullable=False),
        sa.Column("obfuscate", sa.Boolean(), nullable=False),
        sa.Column("outcome", sa.Text(), nullable=True),
        sa.Column("created_at", sa.DateTime(), nullable=False),
        sa.ForeignKeyConstraint(["job_id"], ["jobs.id"], name="fk_reductions_job_id"),
        sa.PrimaryKeyConstraint("batch_id", name="pk_reductions"),
    )
    op.create_index("ix_reductions_job_id_number", "reductions", ["job_id", "number"])
