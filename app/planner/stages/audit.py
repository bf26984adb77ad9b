"""The first stage, in which builds get their runs, but for those that may be reused."""

from datetime import datetime

from app.planner.plan import JobView, Plan, Stage
from app.planner.stages import confirm, reuse


def plan(job: JobView, now: datetime) -> Plan:
    return Plan(Stage.AUDIT, reuse.without_waiting(job, confirm.first_tasks(job)))
