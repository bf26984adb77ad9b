"""The first stage, in which every build gets its runs."""

from datetime import datetime

from app.planner.plan import BuildTask, JobView, Plan, Stage


def plan(job: JobView, now: datetime) -> Plan:
    """A build that has been nondeterministic before gets `suspect_runs` from the start."""
    up_to = dict.fromkeys(job.flaky_names(), job.options.suspect_runs)
    tasks = [BuildTask(b.number, b.toolchains, up_to.get(b.name, 0)) for b in job.builds()]
    return Plan(Stage.AUDIT, tasks)
