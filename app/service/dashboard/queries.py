"""What only the dashboard asks of the database. No query here reads through a job's builds."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from sqlalchemy import case, or_, select, tuple_
from sqlalchemy.orm import Session, defer

from app.model.problems import Problem
from app.policy import Waiver
from app.reports import cause_text
from app.service.alerts.branches import own_problems
from app.service.alerts.timeline import shows
from app.service.queries import get_build, get_comparison
from app.service.store.tables import (
    Acknowledgement,
    BuildRow,
    ComparisonRow,
    DeliveryState,
    FlakyBuild,
    JobRow,
    OpenProblem,
    OutboxMessage,
)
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


@dataclass(slots=True)
class OpenCause:
    """Open problems of one branch, each with whether it only may have this cause."""

    name: str
    """Empty for a problem whose cause is not known, or that has several."""
    problems: list[tuple[OpenProblem, bool]] = field(default_factory=list)


def open_causes(session: Session, problems: Sequence[OpenProblem]) -> list[OpenCause]:
    """Keeps the order of each cause's first problem."""
    jobs = select(JobRow.id, JobRow.summary).where(JobRow.id.in_({p.last_job_id for p in problems}))
    causes_of = {job: summary.causes for job, summary in session.execute(jobs)}
    grouped: dict[tuple[str, str], OpenCause] = {}
    for row in problems:
        causes = causes_of[row.last_job_id]
        found = [c for c in causes if any(problem.id == row.problem for problem in c.problems)]
        name = cause_text.name(found[0]) if len(found) == 1 and found[0].is_specific else ""
        group = grouped.setdefault((row.branch, name or row.problem), OpenCause(name))
        group.problems.append((row, bool(name) and row.problem in found[0].tentative))
    return list(grouped.values())
