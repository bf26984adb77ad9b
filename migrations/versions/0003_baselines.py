"""Stores what a job's baseline says of each build, and how the build compares with that."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.add_column("builds", sa.Column("standing", sa.String(20), nullable=True))
    op.add_column("builds", sa.Column("baseline", sa.Text(), nullable=True))
