"""The threads that work beside the API: dispatch, sweeping, Slack and retention."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from functools import partial

from kombu.exceptions import OperationalError as BrokerError
from redis import RedisError
from sqlalchemy import select
from sqlalchemy.exc import OperationalError
from sqlalchemy.orm import Session

from app.job import outcomes, stages
from app.service import batches, fleet, leases, retention
from app.service.alerts import deliver_due
from app.service.context import Service
from app.service.dispatch import Dispatcher
from app.service.store.tables import Batch, BatchKind, BatchState, JobRow, now
from workers.tasks.protocol import Outcome

log = logging.getLogger(__name__)

OUTAGES = (OperationalError, BrokerError, RedisError, OSError)
WAIT_FOR_DIAGNOSIS = timedelta(minutes=15)
"""How long a job waits behind other diagnoses and reductions before its own time runs."""


@contextmanager
def running(service: Service, dispatcher: Dispatcher) -> Iterator[None]:
    stop = threading.Event()
    threads: set[threading.Thread] = set()

    def start(target: Callable[..., object], *arguments: object) -> None:
        thread = threading.Thread(target=target, args=arguments, daemon=True)
        thread.start()
        threads.difference_update([each for each in threads.copy() if not each.is_alive()])
        threads.add(thread)

    def repeat(name: str, action: Callable[[], None], pause: Callable[[], object]) -> None:
        while not stop.is_set():
            if not _succeeds(name, action):
                stop.wait(1)
            pause()

    def deliver() -> None:
        deliver_due(service.database, partial(start, _succeeds, "Slack delivery"))

    def await_work() -> None:
        service.work_changed.wait(1)
        service.work_changed.clear()

    def tidy() -> None:
        retention.remove_expired_files(service)
        retention.remove_expired_sessions_and_workers(service)
        retention.lapse_idle_branches(service)
        with service.database.reading() as session:
            workers = [worker.id for worker in fleet.heard_workers(service, session)]
        dispatcher.broker.tidy(workers)

    sweep_every = min(1, service.settings.lease_seconds / 6)
    tidy_every = min(3600, service.settings.retention_days * 86_400)
    chores = [
        ("dispatch", dispatcher.dispatch, await_work),
        ("sweeping", Sweeper(service).sweep, lambda: stop.wait(sweep_every)),
        ("Slack delivery", deliver, lambda: stop.wait(1)),
        ("retention", tidy, lambda: stop.wait(tidy_every)),
    ]
    for chore in chores:
        start(repeat, *chore)
    try:
        yield
    finally:
        stop.set()
        service.work_changed.set()
        deadline = time.monotonic() + 4
        for thread in threads.copy():
            thread.join(max(0, deadline - time.monotonic()))


def _succeeds(name: str, action: Callable[[], None]) -> bool:
    try:
        action()
    except Exception as error:
        known = isinstance(error, OUTAGES)
        log.warning("%s failed: %s", name, getattr(error, "orig", error), exc_info=not known)
        return False
    return True


class Sweeper:
    """Queues overdue batches again, and ends the diagnoses whose job has no time left."""

    def __init__(self, service: Service) -> None:
        self._service = service
        self._last_sweep = self._steady_since = time.monotonic()

    def sweep(self) -> None:
        lease = self._service.settings.lease_seconds
        with self._service.database.reading() as session:
            out = Batch.state.in_([BatchState.SENT, BatchState.CLAIMED])
            overdue = session.scalars(select(Batch).where(out, Batch.deadline < now())).all()
            out_of_time = self._diagnoses_out_of_time(session)
        # No worker could renew its leases while we or the database were away.
        if time.monotonic() - self._last_sweep > lease / 2:
            self._steady_since = time.monotonic()
        self._last_sweep = time.monotonic()
        steady = self._last_sweep - self._steady_since > lease / 2

        lost = [batch for batch in overdue if steady or batch.state is BatchState.SENT]
        for batch in lost + out_of_time:
            try:
                self._take_back(batch)
            except Exception:
                # One batch that cannot be ended must not keep the others from their turn.
                log.exception("cannot take back a batch", extra={"job": batch.job_id})

    def _diagnoses_out_of_time(self, session: Session) -> list[Batch]:
        """A job's time for diagnosis is paused while able workers are busy, but not if none is."""
        waiting = (Batch.state == BatchState.WAITING, Batch.kind == BatchKind.DIAGNOSE)
        diagnoses = session.execute(select(Batch, JobRow).join(JobRow).where(*waiting)).all()
        workers = fleet.live_workers(self._service, session) if diagnoses else []
        late = []
        for batch, job in diagnoses:
            started = job.diagnosis_started_at
            if not started and any(fleet.can_take(worker, batch.needs) for worker in workers):
                started = min(now(), (job.finished_at or now()) + WAIT_FOR_DIAGNOSIS)
            if stages.seconds_for_next(job.summary, job.options, now(), 1, started) < 1:
                late.append(batch)
        return late

    def _take_back(self, seen: Batch) -> None:
        with self._service.changing(seen.project_id) as session:
            batch = session.get(Batch, seen.id, with_for_update=True)
            if batch is None or (batch.state, batch.deadline) != (seen.state, seen.deadline):
                return
            if batch.state is BatchState.WAITING:
                late = Outcome(diagnosis=outcomes.late_diagnosis())
                batches.record(self._service, session, batch, late)
                return
            about = {"job": batch.job_id, "batch": batch.id, "worker": batch.worker_id}
            log.warning("took back a batch that was %s and is overdue", batch.state, extra=about)
            leases.release(self._service, session, batch, "each time the worker stopped answering.")
