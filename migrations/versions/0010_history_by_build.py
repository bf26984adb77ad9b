"""Keeps problems by build, and several notes for each. A sign-in no longer holds a project."""

import json
from collections import Counter
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0010"
down_revision = "0009"

_IMPACTS = ["none", "encoding", "debug", "code", "unknown"]
_COMPARED = ("reproducible", "nondeterministic", "same", "different")
_CLEAN_JOBS_TO_CLEAR = 5
_COMMITS_CHARTED = 60

_PROJECTS = sa.table("projects", *map(sa.column, ("id", "default_branch")))
_JOBS = sa.table(
    "jobs",
    *map(sa.column, ("id", "project_id", "branch", "commit", "state", "stage", "rerun_of")),
    *map(sa.column, ("summary", "commit_counts")),
    sa.column("created_at", sa.DateTime()),
)
_BUILDS = sa.table(
    "builds",
    *map(sa.column, ("job_id", "number", "name", "verdict", "problem", "waived", "report")),
)
_OPEN = sa.table(
    "open_problems",
    *map(sa.column, ("project_id", "branch", "problem", "first_job_id")),
)
_COUNTED = (
    _JOBS.c.rerun_of.is_(None),
    _JOBS.c.state == "done",
    sa.func.coalesce(_JOBS.c.stage, "alert") == "alert",
)

Found = dict[tuple[str, str], dict[str, Any]]
"""New rows, by the build's name and the problem's id."""


def upgrade() -> None:
    op.drop_column("browser_sessions", "project")
    op.add_column("jobs", sa.Column("diagnosis_started_at", sa.DateTime(), nullable=True))
    op.add_column("jobs", sa.Column("commit_counts", sa.Text(), nullable=True))
    op.create_index(
        "ix_jobs_project_id_branch_created_at", "jobs", ["project_id", "branch", "created_at"]
    )
    op.create_index("ix_jobs_project_id_commit", "jobs", ["project_id", "commit"])
    for name in ("other_problems", "inputs", "outputs"):
        op.add_column("builds", sa.Column(name, sa.String(), nullable=True))
    op.create_index("ix_builds_job_id_other_problems", "builds", ["job_id", "other_problems"])
    op.add_column("outbox", sa.Column("requeued_at", sa.DateTime(), nullable=True))
    _number_acknowledgements()
    table = _create_build_problems()
    for project, chosen in op.get_bind().execute(sa.select(_PROJECTS)).all():
        default = chosen or _usual_default(project)
        op.bulk_insert(table, _problems_of(project, default))
        _count_commits(project, default)
    op.drop_table("open_problems")
    # It held digests under identities that no build gets any more. The evidence has its job now.
    op.drop_table("sightings")


def _number_acknowledgements() -> None:
    columns: dict[str, Any] = {
        "project_id": sa.Integer(),
        "problem": sa.String(),
        "note": sa.String(),
        "author": sa.String(),
        "created_at": sa.DateTime(),
    }
    old = sa.table("acknowledgements", *(sa.column(*each) for each in columns.items()))
    rows = [row._asdict() for row in op.get_bind().execute(sa.select(old))]
    op.drop_table("acknowledgements")
    table = op.create_table(
        "acknowledgements",
        sa.Column("id", sa.Integer(), nullable=False),
        *(sa.Column(name, kind, nullable=False) for name, kind in columns.items()),
        sa.ForeignKeyConstraint(
            ["project_id"], ["projects.id"], name="fk_acknowledgements_project_id"
        ),
        sa.PrimaryKeyConstraint("id", name="pk_acknowledgements"),
        sqlite_autoincrement=True,
    )
    op.create_index("ix_acknowledgements_project_id_problem", table.name, ["project_id", "problem"])
    op.bulk_insert(table, rows)


def _create_build_problems() -> sa.Table:
    jobs = ("first_job_id", "last_job_id", "audited_job_id")
    kinds: list[tuple[Any, tuple[str, ...]]] = [
        (sa.BigInteger().with_variant(sa.Integer(), "sqlite"), ("id",)),
        (sa.Integer(), ("project_id", "number", "clean_jobs", "misses")),
        (sa.String(), ("branch", "build", "problem", *jobs)),
        (sa.Text(), ("difference",)),
        (sa.DateTime(), ("first_at", "last_at", "audited_at")),
        (sa.Boolean(), ("published", "rebuilt", "confirmed", "waived", "inherited")),
        (sa.Boolean(), ("is_present", "is_open")),
    ]
    table = op.create_table(
        "build_problems",
        *(sa.Column(name, kind, nullable=False) for kind, names in kinds for name in names),
        *(sa.ForeignKeyConstraint([n], ["jobs.id"], name=f"fk_build_problems_{n}") for n in jobs),
        sa.ForeignKeyConstraint(
            ["project_id"], ["projects.id"], name="fk_build_problems_project_id"
        ),
        sa.PrimaryKeyConstraint("id", name="pk_build_problems"),
    )
    for columns in (["project_id", "branch"], ["project_id", "is_open", "problem"]):
        op.create_index(f"ix_build_problems_{'_'.join(columns)}", table.name, columns)
    return table


def _usual_default(project: int) -> str | None:
    branches = sa.select(_JOBS.c.branch).where(_JOBS.c.project_id == project).distinct()
    names = set(op.get_bind().scalars(branches))
    return next((name for name in ("main", "master", "trunk", "develop") if name in names), None)


def _problems_of(project: int, default: str | None) -> list[dict[str, Any]]:
    """Reads each build's share in the open problems from the results of the jobs."""
    connection = op.get_bind()
    opened = sa.select(_OPEN.c.branch, _OPEN.c.problem, _JOBS.c.created_at)
    opened = opened.join_from(_OPEN, _JOBS, _OPEN.c.first_job_id == _JOBS.c.id)
    rows = connection.execute(opened.where(_OPEN.c.project_id == project)).all()
    if not rows:
        return []
    since = min(row.created_at for row in rows)
    # A branch that added a build to a problem of the default branch had no row of its own.
    recent = sa.select(sa.func.coalesce(_JOBS.c.branch, "")).distinct()
    recent = recent.where(_JOBS.c.project_id == project, _JOBS.c.created_at >= since)
    states, shown_on_default = {}, {}
    for branch in connection.scalars(recent).all():
        ids = {row.problem for row in rows if branch == default or row.branch in (branch, default)}
        states[branch], shown = _replayed(project, branch, ids, since)
        if branch == default:
            shown_on_default = shown
    for branch, state in states.items():
        for key, row in state.items():
            was_merged = key in shown_on_default and shown_on_default[key] >= row["first_at"]
            inherited = branch != default and (was_merged or key in states.get(default, ()))
            row |= {"project_id": project, "branch": branch, "build": key[0], "problem": key[1]}
            row |= {"confirmed": True, "is_present": True, "misses": 0, "inherited": inherited}
            row |= {"is_open": not (inherited or row["waived"]), "difference": _difference(row)}
    return [row for state in states.values() for row in state.values()]


def _replayed(
    project: int, branch: str, ids: set[str], since: object
) -> tuple[Found, dict[tuple[str, str], Any]]:
    """Gives the problems that have not cleared, and when each problem of any build last showed."""
    connection, build = op.get_bind(), _BUILDS.c
    jobs = sa.select(_JOBS.c.id, _JOBS.c.created_at, _JOBS.c.state).where(
        _JOBS.c.project_id == project,
        sa.func.coalesce(_JOBS.c.branch, "") == branch,
        _JOBS.c.created_at >= since,
        _JOBS.c.rerun_of.is_(None),
        sa.or_(sa.and_(*_COUNTED), _JOBS.c.state == "cancelled"),
    )
    state: Found = {}
    cancelled_firsts: Found = {}
    last_shown = {}
    for job, at, job_state in connection.execute(jobs.order_by(_JOBS.c.created_at)).all():
        summary = connection.execute(sa.select(_JOBS.c.summary).where(_JOBS.c.id == job))
        published = json.loads(summary.scalar_one()).get("published", False)
        results = sa.select(build.name, build.problem, build.number, build.waived).where(
            build.job_id == job, build.verdict == "nondeterministic", build.problem.in_(ids)
        )
        shown = {(row.name, row.problem): row for row in connection.execute(results)}
        first = {"first_job_id": job, "first_at": at}
        if job_state == "cancelled":
            cancelled_firsts = {key: first for key in shown if key not in state} | cancelled_firsts
            continue
        audited = {"audited_job_id": job, "audited_at": at}
        others = [k for k in state if k not in shown and (state[k]["published"] or not published)]
        for key in _compared(job, others):
            state[key] |= audited | {"clean_jobs": state[key]["clean_jobs"] + 1}
            if state[key]["clean_jobs"] == _CLEAN_JOBS_TO_CLEAR:
                del state[key]
        for key, row in shown.items():
            last = {"last_job_id": job, "last_at": at, "number": row.number, "clean_jobs": 0}
            marks = {"published": published, "rebuilt": False, "waived": bool(row.waived)}
            state[key] = state.get(key, cancelled_firsts.pop(key, first)) | last | audited | marks
            last_shown[key] = at
    return state, last_shown


def _compared(job: str, keys: list[tuple[str, str]]) -> list[tuple[str, str]]:
    names = sa.select(_BUILDS.c.name).where(
        _BUILDS.c.job_id == job, _BUILDS.c.verdict.in_(_COMPARED)
    )
    found: set[str] = set()
    for start in range(0, len(keys), 500):
        some = [name for name, _ in keys[start : start + 500]]
        found.update(op.get_bind().scalars(names.where(_BUILDS.c.name.in_(some))))
    return [key for key in keys if key[0] in found]


def _difference(row: dict[str, Any]) -> str:
    report = sa.select(_BUILDS.c.report).where(
        _BUILDS.c.job_id == row["last_job_id"], _BUILDS.c.number == row["number"]
    )
    comparison = json.loads(op.get_bind().execute(report).scalar_one())["comparison"]
    findings = [
        each for each in (comparison or {}).get("findings", ()) if each["kind"] != "derived"
    ]
    findings.sort(key=lambda each: _IMPACTS.index(each["impact"]))
    impacts = {each["output"]: each["impact"] for each in findings}
    return json.dumps({"problem": row["problem"], "impacts": impacts})


def _count_commits(project: int, default: str | None) -> None:
    """Sums up the shards of the commits that the project's chart shows."""
    connection = op.get_bind()
    jobs = sa.select(_JOBS.c.commit, _JOBS.c.id).order_by(_JOBS.c.created_at.desc())
    jobs = jobs.where(_JOBS.c.project_id == project, _JOBS.c.branch == default, *_COUNTED)
    commits: dict[str, list[str]] = {}
    for commit, job in connection.execute(jobs.where(_JOBS.c.commit.is_not(None))):
        commits.setdefault(commit, []).append(job)
    for newest_first in list(commits.values())[:_COMMITS_CHARTED]:
        if len(newest_first) > 1:
            verdicts: dict[str, str | None] = {}
            for job in reversed(newest_first):
                builds = sa.select(_BUILDS.c.name, _BUILDS.c.verdict).where(_BUILDS.c.job_id == job)
                verdicts.update(connection.execute(builds).all())
            counts = json.dumps(Counter(filter(None, verdicts.values())))
            newest = _JOBS.update().where(_JOBS.c.id == newest_first[0])
            connection.execute(newest.values(commit_counts=counts))
