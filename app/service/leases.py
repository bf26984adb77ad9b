"""Leases batches to workers, which claim one, reach its files, and finish it or hand it back."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import IO

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from app.job import reuse, stages
from app.job.outcomes import unpinned
from app.model.report import JobState
from app.service import batches, fleet, reductions
from app.service.context import NotFoundError, RefusalError, Service
from app.service.store.tables import (
    Batch,
    BatchKind,
    BatchState,
    ComparisonRow,
    JobRow,
    Worker,
    now,
)
from app.service.tokens import hashed
from workers.tasks.protocol import AuditWork, ComparisonWork, DiagnosisWork, Outcome, Work

log = logging.getLogger(__name__)

MAX_ATTEMPTS = 4


class LeaseError(RefusalError):
    def __init__(self) -> None:
        super().__init__(409, "not_yours", "this batch is finished, cancelled or not yours")


@dataclass(frozen=True)
class LeaseProof:
    """What a worker shows with each request about a batch."""

    token_id: int
    worker_id: str
    batch_id: int
    secret: str


def claim(service: Service, proof: LeaseProof) -> Work:
    """Succeeds for one delivery of a message, however often that delivery asks."""
    with _locked(service, proof, claiming=True) as (session, batch):
        if batch.state is BatchState.SENT:
            batch.state, batch.lease = BatchState.CLAIMED, hashed(proof.secret)
            batch.attempts += 1
        batch.deadline = now() + timedelta(seconds=service.settings.lease_seconds)
        job = session.get(JobRow, batch.job_id) if batch.job_id else None
        if job and job.state is JobState.QUEUED:
            job.state = JobState.RUNNING
            job.summary = job.summary.model_copy(update={"state": job.state})
        if job and batch.kind is BatchKind.DIAGNOSE:
            job.diagnosis_started_at = job.diagnosis_started_at or now()
        return _work(session, batch)


def finish(service: Service, proof: LeaseProof, outcome: Outcome) -> None:
    with _locked(service, proof) as (session, batch):
        job = session.get(JobRow, batch.job_id) if batch.job_id else None
        if job and (why := _belongs_elsewhere(service, session, job, batch, outcome)):
            release(service, session, batch, f"no worker had the job's toolchains. {why}")
        else:
            batches.record(service, session, batch, outcome)


def _belongs_elsewhere(
    service: Service, session: Session, job: JobRow, batch: Batch, outcome: Outcome
) -> str | None:
    """Says why results are from the wrong toolchain, if another worker has the right one."""
    used = (each for result in outcome.results or () for each in result.toolchains)
    if why := unpinned(job.summary, used):
        others = [w for w in fleet.live_workers(service, session) if w.id != batch.worker_id]
        return why if fleet.with_pinned(session, others, job.id, batch.needs) else None
    return None


def hand_back(service: Service, proof: LeaseProof, error: str | None) -> None:
    with _locked(service, proof) as (session, batch):
        batch.attempts -= error is None
        release(service, session, batch, f"the worker failed: {(error or '')[:2000]}")


def release(service: Service, session: Session, batch: Batch, why: str) -> None:
    """Queues a batch again, unless it has had its attempts."""
    if batch.attempts >= MAX_ATTEMPTS:
        batches.give_up(service, session, batch, f"Tried {batch.attempts} times, and {why}")
    else:
        batch.state = BatchState.WAITING
        batch.lease = batch.deadline = None


def check_input(service: Service, proof: LeaseProof, digest: str) -> int:
    """Refuses a file that is not among the batch's inputs, and gives the project that has it."""
    with service.database.reading() as session:
        batch = _held(session, proof)
        if batch.kind is BatchKind.COMPARE:
            pair = session.get_one(ComparisonRow, batch.comparison_id)
            inputs = [pair.digest_a, pair.digest_b]
        elif batch.kind is BatchKind.REDUCE:
            inputs = reductions.job_of(session, batch).stored_files
        else:
            inputs = session.get_one(JobRow, batch.job_id).stored_files
    if digest in inputs:
        return batch.project_id
    raise NotFoundError("file among this batch's inputs")


def store_file(service: Service, proof: LeaseProof, digest: str, content: IO[bytes]) -> None:
    with service.blobs.stage(content) as staged, _locked(service, proof) as (session, batch):
        if staged.digest != digest:
            raise RefusalError(422, "bad_digest", "the content does not have this digest")
        service.blobs.keep(session, batch.project_id, staged)


@contextmanager
def _locked(
    service: Service, proof: LeaseProof, *, claiming: bool = False
) -> Iterator[tuple[Session, Batch]]:
    with service.database.reading() as session:
        project_id = session.scalar(select(Batch.project_id).where(Batch.id == proof.batch_id))
    if project_id is None:
        raise LeaseError
    with service.changing(project_id) as session:
        yield session, _held(session, proof, claiming=claiming)


def _held(session: Session, proof: LeaseProof, *, claiming: bool = False) -> Batch:
    batch = session.scalar(
        select(Batch)
        .join(Worker, Worker.id == Batch.worker_id)
        .where(Batch.id == proof.batch_id, Worker.id == proof.worker_id)
        .where(Worker.token_id == proof.token_id, Batch.state != BatchState.WAITING)
    )
    if batch and (batch.lease == hashed(proof.secret) or (claiming and batch.lease is None)):
        return batch
    raise LeaseError


def _work(session: Session, batch: Batch) -> Work:
    if batch.kind is BatchKind.COMPARE:
        pair = session.get_one(ComparisonRow, batch.comparison_id)
        return ComparisonWork(a=pair.digest_a, b=pair.digest_b)
    if batch.kind is BatchKind.REDUCE:
        return reductions.work_for(session, batch)
    job = session.get_one(JobRow, batch.job_id)
    tasks = batches.tasks_of(session, batch)
    first = tasks[0][1]
    if batch.kind is BatchKind.DIAGNOSE and first.report:
        waiting = session.scalar(select(func.count()).where(Batch.job_id == job.id)) or 1
        return DiagnosisWork(
            job=job.id,
            sources=job.sources,
            listed=job.packs is not None,
            options=job.options,
            build=first.definition,
            result=first.report,
            seconds=stages.seconds_for_next(
                job.summary, job.options, now(), waiting, job.diagnosis_started_at
            ),
        )
    held = reuse.for_tasks(batches.StoredJob(session, job), (task for task, _ in tasks))
    assignments = [task.assignment(row.definition, row.report, held) for task, row in tasks]
    return AuditWork(
        job=job.id,
        sources=job.sources,
        listed=job.packs is not None,
        shipped=job.shipped,
        options=job.options,
        assignments=assignments,
    )
