"""Cuts work into batches, and keeps a project's share of the queue within its limits."""

from collections import defaultdict

from sqlalchemy import func, insert, select
from sqlalchemy.orm import Session

from app.job.plan import Plan, Stage
from app.service.context import RefusalError
from app.service.store.tables import Batch, BatchKind, JobRow
from workers.settings import Settings

MAX_BATCH_BUILDS = 50
"""Enough builds to make a sandbox and a round trip cheap, and few enough to take turns often."""
_FEWEST_BATCHES = 12
_RETRY_AFTER = 30
_KINDS = {Stage.CONFIRM: BatchKind.CONFIRM, Stage.DIAGNOSE: BatchKind.DIAGNOSE}


def add_batches(session: Session, job: JobRow, plan: Plan) -> None:
    """Queues a plan's tasks. Those of one batch need the same toolchains."""
    kind = _KINDS.get(plan.stage, BatchKind.AUDIT)
    # Batches are served in order, and each diagnosis is one, so those keep the plan's order.
    alone = kind is BatchKind.DIAGNOSE
    size = max(1, min(MAX_BATCH_BUILDS, len(plan.tasks) // _FEWEST_BATCHES))
    groups: defaultdict[tuple[str, int], list[list[object]]] = defaultdict(list)
    for task in plan.tasks:
        entry = [task.number, task.up_to, *task.evidence]
        groups[" ".join(task.toolchains), alone and task.number].append(entry)
    shared = {"project_id": job.project_id, "job_id": job.id, "kind": kind}
    rows = [
        {**shared, "needs": needs, "builds": builds, "size": len(builds)}
        for (needs, _), group in groups.items()
        for builds in (group[start : start + size] for start in range(0, len(group), size))
    ]
    if rows:
        session.execute(insert(Batch), rows)


def check_room(session: Session, settings: Settings, project_id: int, builds: int) -> None:
    queued, jobs = session.execute(
        select(
            func.coalesce(func.sum(Batch.size), 0),
            func.count(Batch.job_id.distinct()) + func.count() - func.count(Batch.job_id),
        ).where(Batch.project_id == project_id)
    ).one()
    # An empty queue takes any job that is small enough to be a job, or it would wait for ever.
    if queued and queued + builds > settings.max_queued_builds:
        full = f"{queued:,} builds queued, and may have {settings.max_queued_builds:,}"
    elif jobs >= settings.max_queued_jobs:
        full = f"{jobs:,} unfinished jobs and comparisons, which is its limit"
    else:
        return
    raise RefusalError(429, "queue_full", f"this project has {full}", _RETRY_AFTER)
