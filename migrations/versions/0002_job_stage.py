"""Stores a job's stage, in place of a flag that told only one stage from another."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.add_column("jobs", sa.Column("stage", sa.String(20), nullable=True))
    op.execute(
        "UPDATE jobs SET stage = CASE WHEN state = 'done' THEN 'alert' "
        "WHEN confirmed THEN 'confirm' ELSE 'audit' END"
    )
    op.drop_column("jobs", "confirmed")
