"""Takes back the batches whose messages or workers were lost."""

import logging
import time

from sqlalchemy import select

from app.planner.stages import diagnose
from app.service import driver, leases
from app.service.context import Service
from app.store.tables.base import now
from app.store.tables.jobs import JobRow
from app.store.tables.work import Batch, BatchKind, BatchState

log = logging.getLogger(__name__)


class Sweeper:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._last_sweep = self._steady_since = time.monotonic()

    def sweep(self) -> None:
        lease = self._service.settings.lease_seconds
        with self._service.database.reading() as session:
            out = Batch.state.in_([BatchState.SENT, BatchState.CLAIMED])
            overdue = session.scalars(select(Batch).where(out, Batch.deadline < now())).all()
            diagnoses = session.execute(
                select(Batch, JobRow)
                .join(JobRow)
                .where(Batch.state == BatchState.WAITING, Batch.kind == BatchKind.DIAGNOSE)
            ).all()
        # No worker could renew its leases while we or the database were away.
        if time.monotonic() - self._last_sweep > lease / 2:
            self._steady_since = time.monotonic()
        self._last_sweep = time.monotonic()
        steady = self._last_sweep - self._steady_since > lease / 2

        lost = [batch for batch in overdue if steady or batch.state is BatchState.SENT]
        for batch, job in diagnoses:
            if diagnose.seconds_for_next(job.summary, job.options, now(), waiting=1) < 1:
                lost.append(batch)
        for batch in lost:
            try:
                self._take_back(batch)
            except Exception:
                # One batch that cannot be ended must not keep the others from their turn.
                log.exception("cannot take back a batch", extra={"job": batch.job_id})

    def _take_back(self, seen: Batch) -> None:
        with self._service.changing(seen.project_id) as session:
            batch = session.get(Batch, seen.id, with_for_update=True)
            if batch is None or (batch.state, batch.deadline) != (seen.state, seen.deadline):
                return
            if batch.state is BatchState.WAITING:
                driver.give_up(self._service, session, batch, diagnose.OUT_OF_TIME)
                return
            about = {"job": batch.job_id, "batch": batch.id, "worker": batch.worker_id}
            log.warning("took back a batch that was %s and is overdue", batch.state, extra=about)
            leases.release(self._service, session, batch, "each time the worker stopped answering.")
