"""The first stage, in which every build gets its runs."""

from datetime import datetime

from app.planner.plan import JobView, Plan, Stage, Task


def plan(job: JobView, now: datetime) -> Plan:
    """A build that has been nondeterministic before gets `suspect_runs` from the start."""
    flaky, more = job.flaky_names(), job.options.suspect_runs
    tasks = [Task(b.number, b.toolchains, more if b.name in flaky else 0) for b in job.builds()]
    return Plan(Stage.AUDIT, tasks)
