"""Knows a project's default branch, what the others add to it, and when they lapse."""

from datetime import timedelta

from sqlalchemy import ColumnElement, Select, delete, exists, func, or_, select
from sqlalchemy.orm import Session, aliased

from app.service.store.tables import Acknowledgement, JobRow, OpenProblem, Project, now

USUAL_DEFAULTS = ("main", "master", "trunk", "develop")
LAPSE_AFTER = timedelta(days=30)
# A flaky fault shows in a varying number of builds, so only a leap is news.
SPREAD_FACTOR = 3
SPREAD_MARGIN = 10


def default_branch(session: Session, project_id: int) -> str | None:
    """Gives the branch that was chosen, or else the first of the usual names that has a job."""
    if chosen := session.get_one(Project, project_id).default_branch:
        return chosen
    jobs = select(JobRow.branch).filter_by(project_id=project_id).limit(1)
    return next((n for n in USUAL_DEFAULTS if session.scalar(jobs.filter_by(branch=n))), None)


def has_spread(builds: int, before: int) -> bool:
    return builds >= max(before * SPREAD_FACTOR, before + SPREAD_MARGIN)


def own_problems(session: Session, project_id: int) -> Select[OpenProblem]:
    """Selects the open problems, but none that a branch merely shares with the default one."""
    base = aliased(OpenProblem)
    shared = exists().where(
        base.project_id == project_id,
        base.branch == default_branch(session, project_id),
        base.branch != OpenProblem.branch,
        base.problem == OpenProblem.problem,
        or_(
            OpenProblem.most_builds < base.most_builds * SPREAD_FACTOR,
            OpenProblem.most_builds < base.most_builds + SPREAD_MARGIN,
        ),
    )
    return select(OpenProblem).where(OpenProblem.project_id == project_id, ~shared)


def on_branch(project_id: int, branch: str | None) -> tuple[ColumnElement[bool], ...]:
    """Gives the conditions for the jobs that make a branch's history, of which a rerun is none."""
    named = func.coalesce(JobRow.branch, "") == (branch or "")
    return JobRow.project_id == project_id, named, JobRow.rerun_of.is_(None)


def lapse_idle(session: Session, project_id: int) -> None:
    """Closes, without a message, the problems of other branches that no longer get jobs."""
    default = default_branch(session, project_id) or ""
    branches = select(OpenProblem.branch).filter_by(project_id=project_id).distinct()
    for branch in session.scalars(branches.where(OpenProblem.branch != default)).all():
        recent = (*on_branch(project_id, branch), JobRow.created_at > now() - LAPSE_AFTER)
        if not session.scalar(select(JobRow.id).where(*recent).limit(1)):
            session.execute(delete(OpenProblem).filter_by(project_id=project_id, branch=branch))
    end_acknowledgements(session, project_id)


def end_acknowledgements(session: Session, project_id: int) -> None:
    """Forgets those of problems that are open nowhere, so that a problem's return is news."""
    still_open = select(OpenProblem.problem).filter_by(project_id=project_id)
    ours = delete(Acknowledgement).filter_by(project_id=project_id)
    session.execute(ours.where(Acknowledgement.problem.not_in(still_open)))
