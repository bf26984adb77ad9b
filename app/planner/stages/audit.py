"""The first stage, in which every build gets its runs."""

from datetime import datetime

from app.planner.plan import BuildTask, JobView, Plan, Stage
from app.planner.stages import confirm


def plan(job: JobView, now: datetime) -> Plan:
    """A build that has lately been nondeterministic gets more runs from the start."""
    flaky = [build.number for build in confirm.once_flaky(job)]
    totals = confirm.more_runs(job.options, [job.options.runs] * len(flaky))
    up_to = dict(zip(flaky, totals, strict=True))
    tasks = [BuildTask(b.number, b.toolchains, up_to.get(b.number, 0)) for b in job.builds()]
    return Plan(Stage.AUDIT, tasks)
