"""What only the dashboard asks of the database. No query here reads through a job's builds."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import case, select
from sqlalchemy.orm import Session, defer

from app.store.tables.alerts import DeliveryState, OpenProblem, OutboxMessage
from app.store.tables.history import FlakyBuild
from app.store.tables.jobs import BuildRow, ComparisonRow, JobRow
from bitcode.comparison import Impact

_JOBS_SEARCHED = 200
"""How far back a build's history and the list of branches look."""


def branches(session: Session, project_id: int) -> list[str]:
    recent = (
        select(JobRow.branch).filter_by(project_id=project_id).order_by(JobRow.created_at.desc())
    )
    return sorted({name for name in session.scalars(recent.limit(_JOBS_SEARCHED)) if name})


def open_problems(
    session: Session, project_id: int, branch: str | None, limit: int
) -> Sequence[OpenProblem]:
    """Worst first, and then newest first."""
    query = select(OpenProblem).filter_by(project_id=project_id)
    if branch:
        query = query.filter_by(branch=branch)
    rank = case({impact.value: impact.rank for impact in Impact}, value=OpenProblem.impact)
    order = rank.desc(), OpenProblem.opened_at.desc()
    return session.scalars(query.order_by(*order).limit(limit)).all()


def flakiest(session: Session, project_id: int, limit: int) -> Sequence[FlakyBuild]:
    query = select(FlakyBuild).filter_by(project_id=project_id)
    order = FlakyBuild.times.desc(), FlakyBuild.seen_at.desc(), FlakyBuild.name
    return session.scalars(query.order_by(*order).limit(limit)).all()


def undelivered(session: Session, project_id: int, limit: int) -> list[OutboxMessage]:
    """The alerts that Slack refused for good, since the last one that it took."""
    query = select(OutboxMessage).filter_by(project_id=project_id).order_by(OutboxMessage.id.desc())
    failed = session.scalars(query.filter_by(state=DeliveryState.FAILED).limit(limit)).all()
    sent = failed and session.scalar(query.filter_by(state=DeliveryState.SENT).limit(1))
    return [message for message in failed if not sent or message.id > sent.id]


def history(session: Session, project_id: int, name: str) -> list[tuple[BuildRow, Any]]:
    """Lists the results of the builds of that name, each with its job, newest first."""
    columns = select(JobRow.id, JobRow.created_at, JobRow.branch, JobRow.commit)
    recent = columns.filter_by(project_id=project_id).order_by(JobRow.created_at.desc())
    jobs = {job.id: job for job in session.execute(recent.limit(_JOBS_SEARCHED))}
    named = select(BuildRow).where(BuildRow.job_id.in_(jobs), BuildRow.name == name)
    builds = {build.job_id: build for build in session.scalars(named) if build.verdict}
    return [(builds[job.id], job) for job in jobs.values() if job.id in builds]


def recent_comparisons(session: Session, project_id: int, limit: int) -> Sequence[ComparisonRow]:
    """Without their results, which can be large."""
    query = select(ComparisonRow).filter_by(project_id=project_id)
    newest = query.options(defer(ComparisonRow.result)).order_by(ComparisonRow.created_at.desc())
    return session.scalars(newest.limit(limit)).all()
