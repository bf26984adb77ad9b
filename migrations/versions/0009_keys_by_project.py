"""Gives each signing key a project."""

import sqlalchemy as sa
from alembic import op

revision = "0009"
down_revision = "0008"


def upgrade() -> None:
    with op.batch_alter_table("signing_keys") as keys:
        keys.add_column(sa.Column("project_id", sa.Integer(), nullable=True))
        keys.create_foreign_key("fk_signing_keys_project_id", "projects", ["project_id"], ["id"])
    if op.get_bind().scalar(sa.text("SELECT count(*) FROM projects")) == 1:
        op.execute("UPDATE signing_keys SET project_id = (SELECT id FROM projects)")
    else:
        # A key that signed for several projects still verifies, but never signs again.
        op.execute("UPDATE signing_keys SET private_pem = NULL")
