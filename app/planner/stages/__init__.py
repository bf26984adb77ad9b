"""The stages of a job. Each is a module with a `plan` function, and a member of `Stage`."""

from collections.abc import Callable
from datetime import datetime

from app.planner.plan import JobView, Plan, Stage
from app.planner.stages import alert, audit, confirm, diagnose, finish, reuse

STAGES: dict[Stage, Callable[[JobView, datetime], Plan]] = {
    Stage.AUDIT: audit.plan,
    Stage.REUSE: reuse.plan,
    Stage.CONFIRM: confirm.plan,
    Stage.FINISH: finish.plan,
    Stage.DIAGNOSE: diagnose.plan,
    Stage.ALERT: alert.plan,
}


def next_plan(job: JobView, now: datetime) -> Plan | None:
    """Moves a job that has no task left to its next stage. After the last one, it gives None."""
    stages = list(Stage)
    left = stages[stages.index(job.stage) + 1 :] if job.stage else stages
    if not left:
        job.summary.diagnosing = False
        return None
    job.stage = left[0]
    return STAGES[job.stage](job, now)
