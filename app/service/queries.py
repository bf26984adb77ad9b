"""Reads a project's jobs and builds, for the API and the dashboard alike."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from sqlalchemy import (
    ColumnElement,
    Select,
    Text,
    and_,
    func,
    select,
    tuple_,
    type_coerce,
    union_all,
)
from sqlalchemy.orm import Session, undefer

from app.model.report import BuildReport, JobState, Report, Summary
from app.reports.note_text import worded_summary
from app.service import fleet
from app.service.context import NotFoundError, Service
from app.service.store.tables import Batch, BuildRow, JobRow
from bitcode.comparison import Impact
from workers.model.results import Verdict

_REPORT_PAGE = 500
_NAMED_NOT_RUN = 100
_SHORT_ID = 8


@dataclass(frozen=True)
class JobFilter:
    state: JobState | None = None
    passed: bool | None = None
    branch: str | None = None
    commit: str | None = None


@dataclass(frozen=True)
class BuildFilter:
    verdict: Verdict | None = None
    impact: Impact | None = None
    problem: str | None = None
    passed: bool | None = None
    search: str | None = None
    """Part of the name, in either letter case."""


def get_job(session: Session, project_id: int, job_id: str) -> JobRow:
    """Finds a job by its id, or by as much of that as pages show, if only one begins so."""
    job = session.get(JobRow, job_id) if job_id.isalnum() else None
    if job is None and job_id.isalnum() and len(job_id) >= _SHORT_ID:
        alike = select(JobRow).filter_by(project_id=project_id).where(JobRow.id.startswith(job_id))
        found = session.scalars(alike.limit(2)).all()
        job = found[0] if len(found) == 1 else None
    if job is None or job.project_id != project_id:
        raise NotFoundError("job")
    return job


def reruns_of(session: Session, job: JobRow) -> Sequence[str]:
    """Lists the ids of a job's reruns, oldest first."""
    reruns = select(JobRow.id).filter_by(rerun_of=job.id)
    return session.scalars(reruns.order_by(JobRow.created_at)).all()


def get_build(session: Session, job: JobRow, number: int) -> BuildRow:
    if not 1 <= number <= job.summary.total:
        raise NotFoundError("build")
    return session.get_one(BuildRow, (job.id, number), options=[undefer("*")])


def list_jobs(
    session: Session, project_id: int, wanted: JobFilter, *, after: str | None, limit: int
) -> Sequence[JobRow]:
    """Newest first, starting behind the job `after`."""
    equal = {name: value for name, value in vars(wanted).items() if value is not None}
    query = select(JobRow).filter_by(project_id=project_id, **equal)
    if after:
        last = get_job(session, project_id, after)
        query = query.where(tuple_(JobRow.created_at, JobRow.id) < (last.created_at, last.id))
    return session.scalars(
        query.order_by(JobRow.created_at.desc(), JobRow.id.desc()).limit(limit)
    ).all()


def list_builds(
    session: Session, job: JobRow, wanted: BuildFilter, *, after: int, limit: int
) -> Sequence[BuildRow]:
    """In the job's order, starting behind the number `after`."""
    numbers = _build_numbers(session, job, wanted)
    numbers = numbers.where(BuildRow.number > after).order_by(BuildRow.number).limit(limit)
    # The numbers come from an index alone, without reading past the rows' large documents.
    found = session.scalars(numbers).all()
    rows = select(BuildRow).where(BuildRow.job_id == job.id, BuildRow.number.in_(found))
    return session.scalars(rows.order_by(BuildRow.number)).all()


def count_builds(session: Session, job: JobRow, wanted: BuildFilter) -> int:
    if wanted == BuildFilter():
        return job.summary.total
    matching = _build_numbers(session, job, wanted).subquery()
    return session.scalar(select(func.count()).select_from(matching)) or 0


def _build_numbers(session: Session, job: JobRow, wanted: BuildFilter) -> Select[int]:
    equal = {name: value for name, value in vars(wanted).items() if value is not None}
    search, problem = equal.pop("search", ""), equal.pop("problem", "")
    numbers = select(BuildRow.number).filter_by(job_id=job.id, **equal)
    if problem:
        # Two searches of an index each. An OR of the two would read every build.
        own = select(BuildRow.number).filter_by(job_id=job.id).correlate(None)
        numbers = numbers.where(
            BuildRow.number.in_(union_all(*map(own.where, has_problem(problem))))
        )
    if search:
        # On PostgreSQL, LIKE takes twice as long as this, and ILIKE eight times.
        find = func.instr if session.get_bind().dialect.name == "sqlite" else func.strpos
        numbers = numbers.where(find(BuildRow.folded, search.casefold()) > 0)
    return numbers


def has_problem(problem: str) -> list[ColumnElement[bool]]:
    """Gives the two ways in which a build can have a problem: as its first, or as a further one."""
    others = BuildRow.other_problems
    further = and_(others.is_not(None), others.contains(f" {problem} ", autoescape=True))
    return [BuildRow.problem == problem, further]


def job_url(service: Service, job_id: str) -> str:
    return f"{service.settings.public_url}/jobs/{job_id}"


def summary_of(service: Service, session: Session, job: JobRow) -> Summary:
    waiting_for = None
    if job.state in (JobState.QUEUED, JobState.RUNNING):
        needs = session.scalars(select(Batch.needs).where(Batch.job_id == job.id).distinct())
        waiting_for = fleet.why_waiting(service, session, needs.all())
    return worded_summary(job.summary).model_copy(
        update={
            "id": job.id,
            "project": job.project.name,
            "url": job_url(service, job.id),
            "state": job.state,
            "waiting_for": waiting_for,
        }
    )


def read_reports(
    session: Session, job_id: str, which: ColumnElement[bool]
) -> Iterator[BuildReport]:
    """Fetches some of a job's reports now, and parses each only when it is asked for.

    Holding hundreds of parsed reports at once would keep the garbage collector busy.
    """
    query = select(type_coerce(BuildRow.report, Text)).where(BuildRow.job_id == job_id, which)
    texts = session.connection().scalars(query.order_by(BuildRow.number)).all()
    return map(BuildReport.model_validate_json, filter(None, texts))


def report_pages(total: int) -> Iterator[ColumnElement[bool]]:
    """Divides a job's builds into ranges whose reports can be fetched together."""
    for start in range(0, total, _REPORT_PAGE):
        yield BuildRow.number.between(start + 1, start + _REPORT_PAGE)


def report_of(service: Service, project_id: int, job_id: str) -> Report:
    with service.database.reading() as session:
        summary = summary_of(service, session, get_job(session, project_id, job_id))
        names = select(BuildRow.name).filter_by(job_id=summary.id, verdict=None)
        not_run = session.scalars(names.order_by(BuildRow.number).limit(_NAMED_NOT_RUN)).all()

    def builds() -> Iterator[BuildReport]:
        # A page to a transaction: a slow download must not hold a connection.
        for page in report_pages(summary.total):
            with service.database.reading() as session:
                reports = read_reports(session, summary.id or "", page)
            yield from reports

    return Report(summary, builds, not_run)
