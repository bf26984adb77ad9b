"""Removes old sources, artifacts, bundles and evidence. Verdicts and findings stay."""

import logging
from datetime import timedelta

from sqlalchemy import CompoundSelect, delete, func, select, union

from app.service import evidence, problems
from app.service.context import Service
from app.service.store.tables import (
    Batch,
    BlobRow,
    BrowserSession,
    BuildProblemRow,
    ComparisonRow,
    JobRow,
    Worker,
    now,
)

log = logging.getLogger(__name__)

WORKER_MEMORY = timedelta(days=1)
"""For this long, a job for a silent worker's toolchain waits rather than being refused."""
_AT_ONCE = 500


def remove_expired_files(service: Service) -> None:
    in_use: CompoundSelect[str | None] = union(
        select(JobRow.sources).join(Batch),
        select(JobRow.shipped).join(Batch).where(JobRow.shipped.is_not(None)),
        select(func.coalesce(JobRow.listing, JobRow.sources)).join(Batch),
        select(ComparisonRow.digest_a).join(Batch),
        select(ComparisonRow.digest_b).join(Batch),
    )
    cutoff = now() - timedelta(days=service.settings.retention_days)
    expired = (BlobRow.used_at < cutoff, BlobRow.digest.not_in(in_use))
    _renew_packs_in_use(service)
    while True:
        with service.database.reading() as session:
            project_id = session.scalar(select(BlobRow.project_id).where(*expired).limit(1))
        if project_id is None:
            break
        with service.changing(project_id) as session:
            some = select(BlobRow).where(BlobRow.project_id == project_id, *expired).limit(_AT_ONCE)
            blobs = session.scalars(some).all()
            for blob in blobs:
                service.blobs.remove(session, blob)
        log.info("removed %d expired files", len(blobs))
    service.blobs.remove_abandoned()
    evidence.remove_unused(service)


def _renew_packs_in_use(service: Service) -> None:
    """A job names its packs in JSON, which the query for files in use cannot look into."""
    unfinished = select(JobRow.project_id, JobRow.packs).where(JobRow.id.in_(select(Batch.job_id)))
    with service.database.reading() as session:
        jobs = session.execute(unfinished.where(JobRow.packs.is_not(None))).all()
    for project_id, packs in jobs:
        with service.changing(project_id) as session:
            for pack in packs or ():
                service.blobs.renew(session, project_id, pack)


def lapse_idle_branches(service: Service) -> None:
    with service.database.reading() as session:
        projects = session.scalars(select(BuildProblemRow.project_id).distinct()).all()
    for project_id in projects:
        with service.changing(project_id) as session:
            problems.lapse_idle(session, project_id)


def remove_expired_sessions_and_workers(service: Service) -> None:
    with service.database.writing() as session:
        session.execute(delete(BrowserSession).where(BrowserSession.expires_at < now()))
        session.execute(delete(Worker).where(Worker.seen_at < now() - WORKER_MEMORY))
