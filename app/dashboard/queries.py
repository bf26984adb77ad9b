"""What only the dashboard asks of the database. No query here reads through a job's builds."""

from collections.abc import Iterable, Sequence
from typing import Any

from sqlalchemy import case, or_, select, tuple_
from sqlalchemy.orm import Session, defer

from app.alerts.branches import own_problems
from app.alerts.timeline import shows
from app.judging.policy import Waiver
from app.judging.problems import Problem
from app.service.queries import get_build, get_comparison
from app.store.tables.alerts import Acknowledgement, DeliveryState, OpenProblem, OutboxMessage
from app.store.tables.history import FlakyBuild
from app.store.tables.jobs import BuildRow, ComparisonRow, JobRow
from bitcode.comparison import Impact
from workers.model.diagnosis import DiagnosisState

_JOBS_SEARCHED = 200
"""How far back a build's history and the list of branches look."""
_JOBS_OF_A_PROBLEM = 30
_WAIVED_BUILDS_READ = 20


def branches(session: Session, project_id: int) -> list[str]:
    recent = (
        select(JobRow.branch).filter_by(project_id=project_id).order_by(JobRow.created_at.desc())
    )
    return sorted({name for name in session.scalars(recent.limit(_JOBS_SEARCHED)) if name})


def open_problems(
    session: Session, project_id: int, branch: str | None, limit: int
) -> Sequence[OpenProblem]:
    """Lists the default branch's problems and what others add: worst first, then newest."""
    query = own_problems(session, project_id)
    if branch:
        query = query.where(OpenProblem.branch == branch)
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
    columns = select(JobRow.id, JobRow.created_at, JobRow.branch, JobRow.commit, JobRow.rerun_of)
    recent = columns.filter_by(project_id=project_id).order_by(JobRow.created_at.desc())
    jobs = {job.id: job for job in session.execute(recent.limit(_JOBS_SEARCHED))}
    named = select(BuildRow).where(BuildRow.job_id.in_(jobs), BuildRow.name == name)
    builds = {build.job_id: build for build in session.scalars(named) if build.verdict}
    return [(builds[job.id], job) for job in jobs.values() if job.id in builds]


def acknowledged(session: Session, project_id: int) -> dict[str, str]:
    """Gives each acknowledged problem's note."""
    rows = session.scalars(select(Acknowledgement).filter_by(project_id=project_id))
    return {row.problem: row.note for row in rows}


def showings(session: Session, project_id: int, problem: str) -> list[tuple[JobRow, Problem]]:
    """Lists the latest jobs that showed a problem, newest first, each with its account of it."""
    jobs = select(JobRow).where(JobRow.project_id == project_id, shows(problem))
    latest = session.scalars(jobs.order_by(JobRow.created_at.desc()).limit(_JOBS_OF_A_PROBLEM))
    return [(job, each) for job in latest for each in job.summary.problems if each.id == problem]


def diagnosed(session: Session, shown: Iterable[tuple[JobRow, Problem]]) -> BuildRow | None:
    """Finds the first build of these whose cause was looked for."""
    for job, problem in shown:
        numbers = [example.number for example, _ in problem.diagnosed]
        if problem.diagnosis and problem.diagnosis.state is DiagnosisState.DONE:
            numbers.append(problem.examples[0].number)
        if numbers:
            return get_build(session, job, numbers[0])
    return None


def waivers(session: Session, job: JobRow, problem: str) -> list[Waiver]:
    """Lists the waivers that cover the first few waived builds of a job's problem."""
    waived = select(BuildRow.report).filter_by(job_id=job.id, problem=problem, waived=True)
    reports = session.scalars(waived.order_by(BuildRow.number).limit(_WAIVED_BUILDS_READ))
    return list(dict.fromkeys(report.waiver for report in reports if report and report.waiver))


def list_comparisons(
    session: Session,
    project_id: int,
    search: str | None,
    impact: Impact | None,
    *,
    after: str | None,
    limit: int,
) -> Sequence[ComparisonRow]:
    """Lists them newest first, without their results, which can be large."""
    row = ComparisonRow
    query = select(row).filter_by(project_id=project_id).options(defer(row.result))
    if search:
        names = (name.icontains(search, autoescape=True) for name in (row.name_a, row.name_b))
        query = query.where(or_(*names))
    if impact:
        query = query.filter_by(impact=impact)
    if after:
        last = get_comparison(session, project_id, after)
        query = query.where(tuple_(row.created_at, row.id) < (last.created_at, last.id))
    return session.scalars(query.order_by(row.created_at.desc(), row.id.desc()).limit(limit)).all()
