"""Stores why a worker is standing aside."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.add_column("workers", sa.Column("trouble", sa.String(), nullable=True))
