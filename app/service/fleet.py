"""What the API knows of its workers, and whether they can take a job."""

from collections.abc import Iterable, Sequence
from datetime import timedelta

from sqlalchemy import select, update
from sqlalchemy.orm import Session

from app.job.outcomes import unpinned
from app.service.context import RefusalError, Service
from app.service.store.tables import Batch, BatchState, JobRow, Worker, now
from workers.tasks.protocol import Heartbeat, HeartbeatReply

_MAX_NAME_CHARACTERS = 64


def list_workers(session: Session) -> Sequence[Worker]:
    return session.scalars(select(Worker).order_by(Worker.seen_at.desc())).all()


def is_live(service: Service, worker: Worker) -> bool:
    return worker.slots > 0 and _is_heard(service, worker)


def _is_heard(service: Service, worker: Worker) -> bool:
    return worker.seen_at > now() - timedelta(seconds=service.settings.lease_seconds)


def live_workers(service: Service, session: Session) -> list[Worker]:
    return [worker for worker in session.scalars(select(Worker)) if is_live(service, worker)]


def heard_workers(service: Service, session: Session) -> list[Worker]:
    """Gives the live workers, and those that are starting, stopping or standing aside."""
    return [worker for worker in session.scalars(select(Worker)) if _is_heard(service, worker)]


def can_take(worker: Worker, needs: str) -> bool:
    return {toolchain.name for toolchain in worker.toolchains}.issuperset(needs.split())


def with_pinned(session: Session, workers: list[Worker], job_id: str, needs: str) -> list[Worker]:
    """Keeps the workers that have these toolchains at the digests which the job began with."""
    summary, names = session.get_one(JobRow, job_id).summary, needs.split()
    return [
        worker
        for worker in workers
        if can_take(worker, needs)
        and not unpinned(summary, (each for each in worker.toolchains if each.name in names))
    ]


def are_uneven(workers: Iterable[Worker]) -> bool:
    """Tells whether two of the workers have different files under one toolchain's name."""
    digests = {(t.name, t.digest) for worker in workers for t in worker.toolchains if t.digest}
    return len(digests) > len(dict(digests))


def check_toolchains(session: Session, wanted: Iterable[str]) -> None:
    """Refuses a name that no recent worker has. Before there is any worker, a job just waits."""
    workers = session.scalars(select(Worker)).all()
    known = sorted({toolchain.name for worker in workers for toolchain in worker.toolchains})
    for name in sorted(wanted):
        if (workers and name not in known) or len(name) > _MAX_NAME_CHARACTERS:
            message = (
                f"unknown toolchain {name[:_MAX_NAME_CHARACTERS]!r}; the workers have: "
                f"{', '.join(known) or 'none'}. On a worker's machine, add it with "
                "`shaderaudit toolchain add NAME PATH`, and start that worker again"
            )
            raise RefusalError(422, "unknown_toolchain", message)


def missing_toolchains(workers: Iterable[Worker], needs: Iterable[str]) -> list[str]:
    """Names the toolchains that are needed, and that none of these workers has."""
    present = {toolchain.name for worker in workers for toolchain in worker.toolchains}
    return sorted({name for wanted in needs for name in wanted.split()} - present)


def why_waiting(service: Service, session: Session, needs: Sequence[str]) -> str | None:
    """Says why no worker can take some of this work. Each need is one batch's toolchains."""
    if needs and service.disk_is_full():
        return "The server's disk is full."
    if needs and service.broker_away.is_set():
        return "The service cannot reach its broker."
    heard = heard_workers(service, session)
    workers = [worker for worker in heard if is_live(service, worker)]
    stuck = [wanted for wanted in needs if not any(can_take(each, wanted) for each in workers)]
    if not stuck:
        return None
    for wanted in stuck:
        able = [worker for worker in heard if can_take(worker, wanted)]
        if able and all(worker.trouble for worker in able):
            return f"The worker on {able[0].host} is standing aside: {able[0].trouble}."
    if not workers and heard:
        return "No worker is ready: one is starting, or has just stopped."
    if not workers:
        return "No worker is running. Start one with `shaderaudit worker`."
    if missing := missing_toolchains(workers, stuck):
        return f"No running worker has {' or '.join(missing)}."
    return f"No one worker has {' and '.join(stuck[0].split())}, which a build needs together."


def heartbeat(service: Service, token_id: int, worker_id: str, beat: Heartbeat) -> HeartbeatReply:
    """Notes that the worker lives, and renews its leases."""
    seconds = service.settings.lease_seconds
    with service.database.writing() as session:
        worker = session.get(Worker, worker_id) or Worker(id=worker_id, token_id=token_id)
        if worker.token_id != token_id:
            raise RefusalError(403, "forbidden", "this worker signed in with another token")
        is_starting = worker.is_starting and not (beat.slots or beat.trouble)
        worker.host, worker.sandbox, worker.slots = beat.host, beat.sandbox, beat.slots
        worker.toolchains, worker.trouble, worker.seen_at = beat.toolchains, beat.trouble, now()
        if is_starting:
            worker.started_at = worker.seen_at
        session.add(worker)
        its = select(Batch.id).where(
            Batch.id.in_(beat.batches),
            Batch.worker_id == worker_id,
            Batch.state != BatchState.WAITING,
        )
        # The batch that ends a large job stays locked for long, and the others must not expire.
        unlocked = session.scalars(its.with_for_update(skip_locked=True)).all()
        deadline = now() + timedelta(seconds=seconds)
        session.execute(update(Batch).where(Batch.id.in_(unlocked)).values(deadline=deadline))
        held = session.scalars(its).all()
    service.work_changed.set()
    return HeartbeatReply(lease_seconds=seconds, lost=sorted(set(beat.batches) - set(held)))
