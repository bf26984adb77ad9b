"""Stores reruns, default branches, acknowledgements, tokens' further projects and verdicts."""

import json

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"


def upgrade() -> None:
    op.add_column("jobs", sa.Column("rerun_of", sa.String(), nullable=True))
    op.create_index("ix_jobs_rerun_of", "jobs", ["rerun_of"])
    op.add_column("projects", sa.Column("default_branch", sa.String(), nullable=True))
    op.add_column("open_problems", sa.Column("showing", sa.JSON(), nullable=True))
    op.add_column("browser_sessions", sa.Column("project", sa.String(), nullable=True))
    op.add_column("comparisons", sa.Column("impact", sa.String(20), nullable=True))
    op.create_table(
        "token_projects",
        sa.Column("token_id", sa.Integer(), nullable=False),
        sa.Column("project_id", sa.Integer(), nullable=False),
        sa.ForeignKeyConstraint(["token_id"], ["tokens.id"], name="fk_token_projects_token_id"),
        sa.ForeignKeyConstraint(
            ["project_id"], ["projects.id"], name="fk_token_projects_project_id"
        ),
        sa.PrimaryKeyConstraint("token_id", "project_id", name="pk_token_projects"),
    )
    op.create_table(
        "acknowledgements",
        sa.Column("project_id", sa.Integer(), nullable=False),
        sa.Column("problem", sa.String(), nullable=False),
        sa.Column("note", sa.String(), nullable=False),
        sa.Column("author", sa.String(), nullable=False),
        sa.Column("created_at", sa.DateTime(), nullable=False),
        sa.ForeignKeyConstraint(
            ["project_id"], ["projects.id"], name="fk_acknowledgements_project_id"
        ),
        sa.PrimaryKeyConstraint("project_id", "problem", name="pk_acknowledgements"),
    )
    _copy_impacts()


def _copy_impacts() -> None:
    """Reads one result at a time, since each can be large."""
    connection = op.get_bind()
    table = sa.table("comparisons", *map(sa.column, ("id", "result", "impact")))
    for key in connection.scalars(sa.select(table.c.id).where(table.c.result.is_not(None))).all():
        result = connection.execute(sa.select(table.c.result).where(table.c.id == key)).scalar_one()
        impact = json.loads(result)["impact"]
        connection.execute(table.update().where(table.c.id == key).values(impact=impact))
