"""Queues the reduction of a build, in the workers' lane for diagnosis, and says how it stands."""

from dataclasses import dataclass

from sqlalchemy import or_, select
from sqlalchemy.orm import Session

from app.service import fleet, jobs, queries
from app.service.batches import check_room
from app.service.context import RefusalError, Service
from app.service.store.tables import Batch, BatchKind, BatchState, BuildRow, JobRow, ReductionRow
from workers.model.diagnosis import ReductionOutcome
from workers.model.results import Verdict
from workers.tasks.protocol import ReductionWork

SECONDS = 180
"""How long the search may take. No diagnosis runs on that worker meanwhile."""


@dataclass(frozen=True)
class ReductionStatus:
    """A build's latest reduction."""

    outcome: ReductionOutcome | None
    running: bool = False
    waiting_for: str | None = None


def request(
    service: Service, project_id: int, job_id: str, number: int, *, obfuscate: bool
) -> None:
    """Queues the reduction of a build, unless one is under way already."""
    with service.changing(project_id) as session:
        job = queries.get_job(session, project_id, job_id)
        build = queries.get_build(session, job, number)
        if build.verdict is not Verdict.NONDETERMINISTIC:
            raise RefusalError(
                409, "no_problem", "only a build that differs from itself is reduced"
            )
        if (latest := _latest(session, build)) and latest.outcome is None:
            return
        jobs.renew_sources(service, session, job)
        check_room(session, service.settings, project_id, 1)
        # The batch names no job, or that job would count as unfinished until it ends.
        kind, needs = BatchKind.REDUCE, build.needs
        session.add(
            batch := Batch(project_id=project_id, kind=kind, needs=needs, builds=[], size=1)
        )
        session.flush()
        session.add(
            ReductionRow(batch_id=batch.id, job_id=job.id, number=number, obfuscate=obfuscate)
        )


def status(service: Service, session: Session, build: BuildRow) -> ReductionStatus | None:
    """Gives None if no reduction of this build was ever asked for."""
    if (row := _latest(session, build)) is None:
        return None
    if row.outcome:
        return ReductionStatus(row.outcome)
    state = session.scalar(select(Batch.state).where(Batch.id == row.batch_id))
    running = state is not BatchState.WAITING
    return ReductionStatus(None, running, fleet.why_waiting(service, session, [build.needs]))


def latest_for_problem(session: Session, project_id: int, problem: str) -> BuildRow | None:
    """Finds the build with this problem whose reduction was last asked for, in whichever job."""
    row = ReductionRow
    builds = select(BuildRow).join(
        row, (row.job_id == BuildRow.job_id) & (row.number == BuildRow.number)
    )
    ours = builds.join(JobRow, JobRow.id == row.job_id).where(JobRow.project_id == project_id)
    shown = ours.where(or_(*queries.has_problem(problem)))
    return session.scalar(shown.order_by(row.batch_id.desc()).limit(1))


def can_reduce(service: Service, job: JobRow) -> bool:
    """Tells whether the service has a job's sources."""
    stored = (service.blobs.has(job.project_id, digest) for digest in job.stored_files)
    return not job.summary.published and all(stored)


def job_of(session: Session, batch: Batch) -> JobRow:
    return session.get_one(JobRow, session.get_one(ReductionRow, batch.id).job_id)


def work_for(session: Session, batch: Batch) -> ReductionWork:
    row, job = session.get_one(ReductionRow, batch.id), job_of(session, batch)
    build = session.get_one(BuildRow, (job.id, row.number))
    assert build.report
    return ReductionWork(
        job=job.id,
        sources=job.sources,
        listed=job.packs is not None,
        options=job.options,
        build=build.definition,
        result=build.report,
        seconds=SECONDS,
        obfuscate=row.obfuscate,
    )


def _latest(session: Session, build: BuildRow) -> ReductionRow | None:
    rows = select(ReductionRow).filter_by(job_id=build.job_id, number=build.number)
    return session.scalar(rows.order_by(ReductionRow.batch_id.desc()).limit(1))
