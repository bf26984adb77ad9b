"""Sends waiting batches to workers that have room, with projects and jobs taking turns.

The broker never holds more than the workers can start, so a job that comes later waits for one
batch and not for a backlog, and a broker that loses its contents loses next to nothing.
"""

import random
from collections import Counter
from datetime import timedelta
from itertools import count
from typing import NamedTuple

from sqlalchemy import func, select, update

from app.service import fleet
from app.service.context import Service
from app.store.tables.base import now
from app.store.tables.work import Batch, BatchKind, BatchState, Worker
from workers.tasks.queue import TASK, make_celery, queue_name

_MAX_REMEMBERED = 10_000


class _Head(NamedTuple):
    """The oldest waiting batch of its job, kind and toolchains."""

    project_id: int
    job_id: str | None
    kind: BatchKind
    needs: str
    id: int


class Dispatcher:
    def __init__(self, service: Service, broker_url: str) -> None:
        self._service = service
        self._celery = make_celery(broker_url)
        self._clock = count(1)
        self._last_turn: dict[int | str | None, int] = {}

    def dispatch(self) -> None:
        while choice := self._choose():
            self._send(*choice)

    def ping(self) -> None:
        with self._celery.connection_for_write() as connection:
            connection.ensure_connection(max_retries=0)

    def clear_queue(self, worker_id: str) -> None:
        """Declares the queue, and empties it: the SQLite transport keeps delivered messages."""
        with self._celery.connection_for_write() as connection:
            connection.ensure_connection(max_retries=0)
            queue = self._celery.amqp.queues[queue_name(worker_id)](connection.default_channel)
            queue.declare()
            queue.purge()

    def _choose(self) -> tuple[_Head, str] | None:
        group = (Batch.project_id, Batch.job_id, Batch.kind, Batch.needs)
        with self._service.database.reading() as session:
            workers = fleet.live_workers(self._service, session)
            out = session.execute(
                select(Batch.worker_id, Batch.kind, Batch.project_id).where(
                    Batch.state.in_([BatchState.SENT, BatchState.CLAIMED])
                )
            ).all()
            waiting = select(*group, func.min(Batch.id)).where(Batch.state == BatchState.WAITING)
            heads = [_Head(*row) for row in session.execute(waiting.group_by(*group))]
            tried = select(Batch.id, Batch.worker_id).where(Batch.id.in_(h.id for h in heads))
            last_worker = dict(session.execute(tried).all())
            pinned = {
                head: fleet.with_pinned(session, workers, head.job_id, head.needs)
                for head in (heads if fleet.are_uneven(workers) else ())
                if head.job_id
            }
        busy = Counter((row.worker_id, row.kind is BatchKind.DIAGNOSE) for row in out)
        running = Counter(row.project_id for row in out)

        def room(worker: Worker, head: _Head) -> int:
            # Diagnosis has one lane of its own, so that it never holds up a verdict.
            diagnosis = head.kind is BatchKind.DIAGNOSE
            lanes = 1 if diagnosis else worker.slots
            return lanes - busy[worker.id, diagnosis]

        def turn(head: _Head) -> tuple[int, ...]:
            last = [self._last_turn.get(key, 0) for key in (head.project_id, head.job_id)]
            return running[head.project_id], *last, head.id

        for head in sorted(heads, key=turn):
            # If no worker has the job's digests, any other ends the builds with the reason.
            able = pinned.get(head) or [w for w in workers if fleet.can_take(w, head.needs)]
            # A broken worker always has room. It must not use up a batch's attempts while the
            # sound ones are busy, nor be preferred for that room.
            able = [worker for worker in able if worker.id != last_worker.get(head.id)] or able
            if free := [worker.id for worker in able if room(worker, head) > 0]:
                return head, random.choice(free)
        return None

    def _send(self, head: _Head, worker_id: str) -> None:
        if len(self._last_turn) > _MAX_REMEMBERED:
            self._last_turn.clear()
        self._last_turn[head.project_id] = self._last_turn[head.job_id] = next(self._clock)
        # The worker has room, so a message that is not claimed soon was lost.
        deadline = now() + timedelta(seconds=self._service.settings.lease_seconds / 3)
        with self._service.database.writing() as session:
            sent = session.scalar(
                update(Batch)
                .where(Batch.id == head.id, Batch.state == BatchState.WAITING)
                .values(state=BatchState.SENT, worker_id=worker_id, deadline=deadline)
                .returning(Batch.id)
            )
        if sent:
            try:
                self._celery.send_task(TASK, args=[sent], queue=queue_name(worker_id))
            except Exception:
                self._service.broker_away.set()
                raise
            self._service.broker_away.clear()
