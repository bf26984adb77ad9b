"""Sends waiting batches to workers that have room, with projects and jobs taking turns.

The broker never holds more than the workers can start, so a job that comes later waits for one
batch and not for a backlog, and a broker that loses its contents loses next to nothing.

This is weighted fair queueing. A newcomer starts level with whoever was served last, so a small
job goes ahead of a large one's next batch, and no stream of small jobs starves a large one.
"""

import random
import warnings
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any, NamedTuple

from sqlalchemy import func, select, update

from app.service import fleet
from app.service.context import Service
from app.service.store.tables import (
    DIAGNOSIS_LANE,
    Batch,
    BatchKind,
    BatchState,
    JobRow,
    Worker,
    now,
)
from workers.tasks.queue import TASK, make_celery, queue_name

_BINDING = "_kombu.binding."


class Broker:
    """Sends batches' ids through Celery, and looks after the workers' queues."""

    def __init__(self, url: str) -> None:
        # kombu's SQL transport causes this warning at its first query, and we cannot mend it.
        warnings.filterwarnings("ignore", "The ``noload`` loader strategy is deprecated")
        self._celery = make_celery(url)
        self._sending = self._celery.connection_for_write()

    def send(self, worker_id: str, batch_id: int) -> None:
        """Tells a worker of a batch. Only one thread may call this."""
        try:
            queue = queue_name(worker_id)
            self._celery.send_task(TASK, args=[batch_id], queue=queue, connection=self._sending)
        except Exception:
            # After a failover, the old connection would lead to a read-only replica for ever.
            self._sending.collect()
            self._sending = self._celery.connection_for_write()
            raise

    def ping(self) -> None:
        """Raises unless the broker takes a write, as a replica does not."""
        with self._channel() as channel:
            channel.queue_purge(queue_name("none"))

    def tidy(self, workers: Collection[str]) -> None:
        """Deletes every queue but those of `workers`. One that comes back makes its queue anew."""
        kept = set(map(queue_name, workers))
        with self._channel() as channel:
            if hasattr(channel, "queue_cls"):
                _tidy_sqlite(channel, kept)
                return
            for key in channel.client.scan_iter(f"{_BINDING}{queue_name('*')}", count=1000):
                if (name := key.decode().removeprefix(_BINDING)) not in kept:
                    # kombu deletes only what the same channel has declared.
                    queue = self._celery.amqp.queues.new_missing(name)(channel)
                    queue.declare()
                    queue.delete()

    @contextmanager
    def _channel(self) -> Iterator[Any]:
        with self._celery.connection_for_write() as connection:
            connection.ensure_connection(max_retries=0)
            yield connection.default_channel


def _tidy_sqlite(channel: Any, kept: set[str]) -> None:
    """kombu's SQL transport never removes a queue, nor a message that it has delivered."""
    session, queues, messages = channel.session, channel.queue_cls, channel.message_cls
    gone = queues.name.not_in(kept)
    spent = ~messages.visible | messages.queue_id.in_(session.query(queues.id).filter(gone))
    session.query(messages).filter(spent).delete(synchronize_session=False)
    session.query(queues).filter(gone).delete(synchronize_session=False)
    session.commit()


class _Head(NamedTuple):
    """The oldest waiting batch of its job, kind and toolchains."""

    project_id: int
    job_id: str | None
    kind: BatchKind
    needs: str
    id: int


class Turns:
    """Counts how much work each project, or each job, has had, to decide whose turn it is."""

    def __init__(self) -> None:
        self._level = 0
        self._had: dict[Hashable, int] = {}

    def waiting(self, owners: Iterable[Hashable]) -> None:
        """Notes who has work waiting. Time spent without any earns no credit."""
        ahead = {owner: had for owner, had in self._had.items() if had > self._level}
        self._had = ahead | {owner: self._had.get(owner, self._level) for owner in owners}

    def place(self, owner: Hashable, cost: int) -> int:
        """Gives the place in line of a batch that costs this much. The lowest goes first."""
        return self._had[owner] + cost

    def serve(self, owner: Hashable, cost: int) -> None:
        self._level = max(self._level, self._had[owner])
        self._had[owner] += cost


class Dispatcher:
    def __init__(self, service: Service, broker_url: str) -> None:
        self._service = service
        self.broker = Broker(broker_url)
        self._projects = Turns()
        self._jobs: defaultdict[int, Turns] = defaultdict(Turns)

    def dispatch(self) -> None:
        while choice := self._choose():
            self._send(*choice)

    def _choose(self) -> tuple[_Head, Worker] | None:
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
            details = select(Batch.id, Batch.worker_id, Batch.size)
            rows = session.execute(details.where(Batch.id.in_(head.id for head in heads))).all()
            last_worker = {row.id: row.worker_id for row in rows}
            sizes = {row.id: row.size for row in rows}
            pinned = {
                head: fleet.with_pinned(session, workers, head.job_id, head.needs)
                for head in (heads if fleet.are_uneven(workers) else ())
                if head.job_id
            }
            begun = select(JobRow.id).where(JobRow.diagnosis_started_at.is_not(None))
            diagnosed = [head.job_id for head in heads if head.kind is BatchKind.DIAGNOSE]
            hurried = set(
                session.scalars(begun.where(JobRow.id.in_(diagnosed))) if diagnosed else ()
            )
        busy = Counter((row.worker_id, row.kind in DIAGNOSIS_LANE) for row in out)
        # If no worker has the job's exact toolchains, another takes the batch and reports errors.
        able = {
            head: pinned.get(head) or [w for w in workers if fleet.can_take(w, head.needs)]
            for head in heads
        }
        costs = {head: sizes[head.id] for head in heads if able[head] and head.id in sizes}
        in_turn = self._in_turn(costs, Counter(row.project_id for row in out))
        # Once a job's time for diagnosis runs, no other work may get between its diagnoses.
        for head in sorted(in_turn, key=lambda head: head.job_id not in hurried):
            # A broken worker always has room. It must not use up a batch's attempts while the
            # sound ones are busy, nor be preferred for that room.
            fit = [worker for worker in able[head] if worker.id != last_worker[head.id]]
            lane = head.kind in DIAGNOSIS_LANE
            if free := [w for w in fit or able[head] if busy[w.id, lane] < _width(w, head)]:
                self._projects.serve(head.project_id, costs[head])
                self._jobs[head.project_id].serve(head.job_id, costs[head])
                return head, random.choice(free)
        return None

    def _in_turn(self, costs: dict[_Head, int], running: Counter[int]) -> list[_Head]:
        """Puts first the project with the fewest batches out, then whoever has had least work."""
        by_project: defaultdict[int, list[_Head]] = defaultdict(list)
        for head in costs:
            by_project[head.project_id].append(head)
        self._projects.waiting(by_project)
        places = {}
        for project, heads in by_project.items():
            jobs = self._jobs[project]
            jobs.waiting(head.job_id for head in heads)
            heads.sort(key=lambda head: (jobs.place(head.job_id, costs[head]), head.id))
            place = self._projects.place(project, costs[heads[0]])
            places[project] = running[project], place, heads[0].id
        return [
            head for each in sorted(places, key=places.__getitem__) for head in by_project[each]
        ]

    def _send(self, head: _Head, worker: Worker) -> None:
        # The worker has room, so a message that is not claimed soon was lost.
        deadline = now() + timedelta(seconds=self._service.settings.lease_seconds / 3)
        lane = Batch.kind.in_(DIAGNOSIS_LANE) == (head.kind in DIAGNOSIS_LANE)
        held = select(func.count()).where(
            Batch.worker_id == worker.id, Batch.state != BatchState.WAITING, lane
        )
        with self._service.database.writing() as session:
            # Another server may have seen the same room.
            session.execute(select(Worker.id).where(Worker.id == worker.id).with_for_update())
            sent = session.scalars(held).one() < _width(worker, head) and session.scalar(
                update(Batch)
                .where(Batch.id == head.id, Batch.state == BatchState.WAITING)
                .values(state=BatchState.SENT, worker_id=worker.id, deadline=deadline)
                .returning(Batch.id)
            )
        if sent:
            try:
                self.broker.send(worker.id, sent)
            except Exception:
                self._service.broker_away.set()
                raise
            self._service.broker_away.clear()


def _width(worker: Worker, head: _Head) -> int:
    """Diagnosis has one lane of its own, so that it never holds up a verdict."""
    return 1 if head.kind in DIAGNOSIS_LANE else worker.slots
