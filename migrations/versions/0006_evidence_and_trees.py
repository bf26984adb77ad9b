"""Stores evidence by identity, and the source files that each project has uploaded."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    op.add_column("jobs", sa.Column("listing", sa.String(), nullable=True))
    op.add_column("jobs", sa.Column("packs", sa.Text(), nullable=True))
    op.create_table(
        "evidence",
        sa.Column("project_id", sa.Integer(), nullable=False),
        sa.Column("id", sa.String(), nullable=False),
        sa.Column("matches", sa.String(), nullable=False),
        sa.Column("setup", sa.String(), nullable=False),
        sa.Column("read_list", sa.String(), nullable=False),
        sa.Column("used_at", sa.DateTime(), nullable=False),
        sa.Column("makers", sa.Text(), nullable=False),
        sa.Column("document", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(["project_id"], ["projects.id"], name="fk_evidence_project_id"),
        sa.PrimaryKeyConstraint("project_id", "id", name="pk_evidence"),
    )
    op.create_index("ix_evidence_project_id_matches", "evidence", ["project_id", "matches"])
    op.create_index("ix_evidence_project_id_read_list", "evidence", ["project_id", "read_list"])
    op.create_index("ix_evidence_used_at", "evidence", ["used_at"])
    op.create_table(
        "read_lists",
        sa.Column("project_id", sa.Integer(), nullable=False),
        sa.Column("key", sa.String(), nullable=False),
        sa.Column("id", sa.String(), nullable=False),
        sa.Column("reads", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(["project_id"], ["projects.id"], name="fk_read_lists_project_id"),
        sa.PrimaryKeyConstraint("project_id", "key", "id", name="pk_read_lists"),
    )
    op.create_table(
        "source_files",
        sa.Column("project_id", sa.Integer(), nullable=False),
        sa.Column("digest", sa.String(), nullable=False),
        sa.Column("pack", sa.String(), nullable=False),
        sa.Column("size", sa.BigInteger(), nullable=False),
        sa.ForeignKeyConstraint(
            ["project_id", "pack"],
            ["blobs.project_id", "blobs.digest"],
            name="fk_source_files_project_id",
            ondelete="CASCADE",
        ),
        sa.PrimaryKeyConstraint("project_id", "digest", name="pk_source_files"),
    )
    op.create_index("ix_source_files_project_id_pack", "source_files", ["project_id", "pack"])
