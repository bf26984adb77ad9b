"""What only the dashboard asks of the database. No query here reads through a job's builds."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from sqlalchemy import Row, exists, func, or_, select
from sqlalchemy.orm import Session

from app.history.evidence_store import in_chunks
from app.model.problems import Problem
from app.model.report import JobState, Summary
from app.policy import Waiver
from app.reports import cause_text
from app.service.branches import IS_COUNTED
from app.service.queries import get_build, has_problem
from app.service.store.tables import (
    Acknowledgement,
    Batch,
    BuildProblemRow,
    BuildRow,
    FlakyBuild,
    JobRow,
)
from bitcode.comparison import Impact
from workers.audit.problem import impact_of
from workers.model.diagnosis import DiagnosisState

_CHARTED = 1000
"""The most jobs that the chart looks through for its commits."""
_JOBS_SEARCHED = 200
"""How far back a build's history and the list of branches look."""
_JOBS_OF_A_PROBLEM = 30
_WAIVED_BUILDS_READ = 20


def branches(session: Session, project_id: int) -> list[str]:
    recent = (
        select(JobRow.branch).filter_by(project_id=project_id).order_by(JobRow.created_at.desc())
    )
    return sorted({name for name in session.scalars(recent.limit(_JOBS_SEARCHED)) if name})


def commits(session: Session, project_id: int, branch: str | None, limit: int) -> list[Summary]:
    """Sums up the latest commits, newest first, each as its newest job with the counts of all."""
    jobs = select(JobRow.id, JobRow.branch, JobRow.commit).filter_by(project_id=project_id)
    jobs = jobs.where(IS_COUNTED, JobRow.rerun_of.is_(None)).order_by(JobRow.created_at.desc())
    newest: dict[object, str] = {}
    for job in session.execute((jobs.filter_by(branch=branch) if branch else jobs).limit(_CHARTED)):
        newest.setdefault((job.branch, job.commit or job.id), job.id)
    rows = select(JobRow.id, JobRow.summary, JobRow.commit_counts)
    rows = rows.where(JobRow.id.in_([*newest.values()][:limit])).order_by(JobRow.created_at.desc())
    return [
        summary.model_copy(update={"id": job_id, "counts": counts or summary.counts})
        for job_id, summary, counts in session.execute(rows)
    ]


def jobs_under_way(session: Session, project_id: int) -> Sequence[Row[str, JobState, str | None]]:
    """Lists the jobs that still have work, and so are not yet in their branches' history."""
    busy = JobRow.id.in_(select(Batch.job_id).filter_by(project_id=project_id))
    return session.execute(select(JobRow.id, JobRow.state, JobRow.branch).where(busy)).all()


@dataclass(slots=True)
class Arrival:
    """The builds in which one job was the first to show a problem."""

    job_id: str
    commit: str | None
    time: datetime
    count: int = 0
    names: list[str] = field(default_factory=list)
    """A few of them."""


@dataclass(slots=True)
class OpenProblem:
    """The builds of a branch that have one problem open."""

    branch: str
    id: str
    last_job_id: str
    clean_jobs: int
    """The fewest that any of its builds has had since it last showed."""
    arrivals: list[Arrival] = field(default_factory=list)
    """Newest first."""
    summary: str = ""

    @property
    def impact(self) -> Impact:
        return impact_of(self.id)

    @property
    def count(self) -> int:
        return sum(arrival.count for arrival in self.arrivals)


def open_problems(session: Session, project_id: int, branch: str | None) -> list[OpenProblem]:
    """Lists the default branch's problems and what others add: worst first, then newest."""
    row = BuildProblemRow
    alike = (row.branch, row.problem, row.first_job_id, row.first_at, JobRow.commit)
    latest = (row.last_job_id, row.last_at)
    sums = (func.min(row.clean_jobs), func.count(), func.min(row.build), func.max(row.build))
    columns: list[Any] = [*alike, *latest, *sums]
    query = select(*columns)
    query = query.join_from(row, JobRow, JobRow.id == row.first_job_id)
    query = query.where(row.project_id == project_id, row.is_open.is_(True))
    if branch:
        query = query.where(row.branch == branch)
    problems: dict[tuple[str, str], OpenProblem] = {}
    arrivals: dict[tuple[str, str, str], Arrival] = {}
    groups = session.execute(query.group_by(*alike, *latest).order_by(row.last_at.desc()))
    for place, problem_id, first, time, commit, last, _, clean, count, a, z in groups:
        problem = problems.setdefault(
            (place, problem_id), OpenProblem(place, problem_id, last, clean)
        )
        problem.clean_jobs = min(problem.clean_jobs, clean)
        arrival = arrivals.setdefault((place, problem_id, first), Arrival(first, commit, time))
        if not arrival.count:
            problem.arrivals.append(arrival)
        arrival.count += count
        arrival.names = sorted({*arrival.names, a, z})[:2]
    for problem in problems.values():
        problem.arrivals.sort(key=lambda arrival: arrival.time, reverse=True)
    return sorted(
        problems.values(), key=lambda p: (p.impact.rank, p.arrivals[0].time), reverse=True
    )


@dataclass(slots=True)
class OpenCause:
    """Open problems of one branch, each with whether it only may have this cause."""

    name: str
    """Empty for a problem whose cause is not known, or that has several."""
    problems: list[tuple[OpenProblem, bool]] = field(default_factory=list)


def open_causes(session: Session, problems: Sequence[OpenProblem]) -> list[OpenCause]:
    """Describes each problem as its latest job did. It keeps the order of each cause's first."""
    jobs = select(JobRow.id, JobRow.summary).where(JobRow.id.in_({p.last_job_id for p in problems}))
    accounts = {job: (summary.problems, summary.causes) for job, summary in session.execute(jobs)}
    grouped: dict[tuple[str, str], OpenCause] = {}
    for row in problems:
        listed, causes = accounts[row.last_job_id]
        row.summary = next(problem.summary for problem in listed if problem.id == row.id)
        found = [c for c in causes if any(problem.id == row.id for problem in c.problems)]
        name = cause_text.name(found[0]) if len(found) == 1 and found[0].is_specific else ""
        group = grouped.setdefault((row.branch, name or row.id), OpenCause(name))
        group.problems.append((row, bool(name) and row.id in found[0].tentative))
    return list(grouped.values())


def tracked_builds(
    session: Session, project_id: int, problem: str, limit: int
) -> Sequence[Row[BuildProblemRow, str | None]]:
    """Lists the builds that have a problem, each with its first commit: open ones, newest first."""
    row = BuildProblemRow
    query = select(row, JobRow.commit).join_from(row, JobRow, JobRow.id == row.first_job_id)
    query = query.where(row.project_id == project_id, row.problem == problem)
    query = query.where(row.is_open.in_([True, False]), row.is_present, ~row.inherited)
    order = row.waived, row.first_at.desc(), row.build
    return session.execute(query.order_by(*order).limit(limit)).all()


def flakiest(
    session: Session, project_id: int, limit: int
) -> Sequence[Row[FlakyBuild, bool | None]]:
    """Lists the builds that varied most often, each with whether a waiver last covered it."""
    last = (BuildRow.job_id == FlakyBuild.job_id) & (BuildRow.number == FlakyBuild.number)
    waived = select(BuildRow.waived).where(last).scalar_subquery()
    query = select(FlakyBuild, waived).where(FlakyBuild.project_id == project_id)
    order = FlakyBuild.times.desc(), FlakyBuild.seen_at.desc(), FlakyBuild.name
    return session.execute(query.order_by(*order).limit(limit)).all()


def history(session: Session, project_id: int, name: str, limit: int) -> list[tuple[BuildRow, Any]]:
    """Lists the latest results of the builds of that name, each with its job."""
    columns = select(JobRow.id, JobRow.created_at, JobRow.branch, JobRow.commit, JobRow.rerun_of)
    recent = columns.filter_by(project_id=project_id).order_by(JobRow.created_at.desc())
    found: list[tuple[BuildRow, Any]] = []
    for jobs in in_chunks(session.execute(recent.limit(_JOBS_SEARCHED)).all(), 2 * limit):
        ids = [job.id for job in jobs]
        named = select(BuildRow).where(BuildRow.job_id.in_(ids), BuildRow.name == name)
        builds = {build.job_id: build for build in session.scalars(named) if build.verdict}
        found += [(builds[job.id], job) for job in jobs if job.id in builds]
        if len(found) >= limit:
            break
    return found[:limit]


def acknowledged(session: Session, project_id: int) -> dict[str, str]:
    """Gives each acknowledged problem's latest note."""
    rows = select(Acknowledgement).filter_by(project_id=project_id).order_by(Acknowledgement.id)
    return {row.problem: row.note for row in session.scalars(rows)}


def showings(session: Session, project_id: int, problem: str) -> list[tuple[JobRow, Problem]]:
    """Lists the latest jobs that showed a problem, newest first, each with its account of it."""
    shows = (exists().where(BuildRow.job_id == JobRow.id, way) for way in has_problem(problem))
    jobs = select(JobRow).where(JobRow.project_id == project_id, or_(*shows))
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
