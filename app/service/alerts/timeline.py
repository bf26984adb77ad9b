"""Reads a branch's jobs in the order of their submission, whatever the order of their ends."""

from collections.abc import Iterable, Sequence
from datetime import datetime

from sqlalchemy import ColumnElement, exists, or_, select
from sqlalchemy.orm import Session

from app.history.evidence import in_chunks
from app.job.plan import Stage
from app.model.problems import Problem
from app.model.report import JobState
from app.service.alerts.branches import on_branch
from app.service.alerts.message import CLEAN_JOBS_TO_CLEAR
from app.service.store.tables import BuildRow, JobRow
from bitcode.comparison import Impact
from workers.model.results import Verdict

MAX_REMEMBERED = 1000
_JOBS_SEARCHED = 200


def shows(*ids: str) -> ColumnElement[bool]:
    """Gives the condition that a job has a build with one of these problems, waived or not."""
    return exists().where(BuildRow.job_id == JobRow.id, BuildRow.problem.in_(ids))


def ended_after(session: Session, job: JobRow, before: datetime | None = None) -> Sequence[JobRow]:
    """Lists the branch's later jobs that have already been counted, oldest first."""
    query = select(JobRow).where(
        *on_branch(job.project_id, job.branch),
        JobRow.created_at > job.created_at,
        JobRow.state == JobState.DONE,
        or_(JobRow.stage.is_(None), JobRow.stage == Stage.ALERT),
    )
    if before:
        query = query.where(JobRow.created_at < before)
    return session.scalars(query.order_by(JobRow.created_at).limit(_JOBS_SEARCHED)).all()


def can_clear(job: JobRow, shown_by: JobRow) -> bool:
    """Only a later job speaks against a problem, and no client's word against a worker's."""
    is_weaker = job.summary.published and not shown_by.summary.published
    return job.created_at >= shown_by.created_at and not is_weaker


def count_clean(
    session: Session, shown_by: JobRow, names: Sequence[str], impact: Impact, jobs: Iterable[JobRow]
) -> int:
    """Counts the jobs that held all these builds and found them better, until that clears."""
    count = 0
    for job in jobs:
        held = impacts(session, job, names) if can_clear(job, shown_by) else {}
        count += all(held.get(name, impact).rank < impact.rank for name in names)
        if count == CLEAN_JOBS_TO_CLEAR:
            break
    return count


def first_showing(session: Session, job: JobRow, problem: Problem) -> JobRow:
    """Goes back from a job to the first that showed its problem since that last cleared.

    Jobs that were cancelled, are still running or had a waiver for it count as well.
    """
    shown = shows(problem.id, *problem.former_ids)
    earlier = select(JobRow.id, JobRow.created_at, shown).where(
        *on_branch(job.project_id, job.branch), JobRow.created_at < job.created_at
    )
    if not session.scalar(earlier.where(shown).limit(1)):
        return job
    first, since, gap = job.id, job.created_at, 0
    for job_id, created_at, showed in session.execute(earlier.order_by(JobRow.created_at.desc())):
        if not showed:
            gap += 1
        elif gap >= CLEAN_JOBS_TO_CLEAR and _cleared(session, job_id, problem, since):
            break
        else:
            first, since, gap = job_id, created_at, 0
    return session.get_one(JobRow, first)


def _cleared(session: Session, job_id: str, problem: Problem, before: datetime) -> bool:
    job = session.get_one(JobRow, job_id)
    ids = problem.id, *problem.former_ids
    builds = select(BuildRow.name).filter_by(job_id=job_id).where(BuildRow.problem.in_(ids))
    names = session.scalars(builds.limit(MAX_REMEMBERED)).all()
    between = ended_after(session, job, before)
    return count_clean(session, job, names, problem.impact, between) == CLEAN_JOBS_TO_CLEAR


def impacts(session: Session, job: JobRow, names: Iterable[str]) -> dict[str, Impact]:
    """How much each of these builds varied, if the job has it; unknown if it did not compile."""
    found = {}
    for some in in_chunks(set(names)):
        for name, verdict, impact in session.execute(
            select(BuildRow.name, BuildRow.verdict, BuildRow.impact)
            .filter_by(job_id=job.id)
            .where(BuildRow.name.in_(some))
        ):
            steady = verdict in (Verdict.REPRODUCIBLE, Verdict.SAME, Verdict.DIFFERENT)
            found[name] = Impact.NONE if steady else impact or Impact.UNKNOWN
    return found
