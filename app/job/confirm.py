"""Decides which builds get more runs, because their pass is in doubt."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime

from app.inputs.spec.document import JobOptions
from app.job.plan import BuildState, BuildTask, JobView, Plan, Stage
from app.model.baseline import Standing
from workers.model.results import Verdict, Witness

WITNESS_RUNS = 16
"""How often a build may run in search of the output that an earlier job saw."""


def plan_confirm(job: JobView, now: datetime) -> Plan:
    """Once a toolchain has shown an unwaived problem, its reproducible builds are run again.

    Those that are unchanged since the baseline are left out: nothing in them could fail the job.
    """
    if not (suspects := set(job.summary.suspects)):
        return Plan(Stage.CONFIRM)
    steady = Verdict.SAME if job.options.against_shipped else Verdict.REPRODUCIBLE
    builds = [
        build
        for build in job.builds()
        if build.verdict is steady
        and build.standing is not Standing.UNCHANGED
        and suspects.intersection(build.toolchains)
    ]
    spent = sum(max(0, build.run_count - job.options.runs) for build in once_flaky(job))
    totals = more_runs(job.options, [build.run_count for build in builds], spent)
    pairs = zip(builds, totals, strict=True)
    return _planned(
        job, [BuildTask(b.number, b.toolchains, n) for b, n in pairs if n > b.run_count]
    )


def plan_contradicted(job: JobView, found: Iterable[tuple[BuildTask, Witness]]) -> Plan:
    """Looks again, once, at each build that passed with a digest that another job did not get.

    A driver that remembers earlier jobs calls this as results come in, during any stage.
    """
    fresh = ((task, witness) for task, witness in found if not task.witness)
    return _planned(job, [task._replace(up_to=WITNESS_RUNS, witness=w) for task, w in fresh])


def first_tasks(job: JobView) -> list[BuildTask]:
    """Gives each build's first task. One that has lately been nondeterministic gets more runs."""
    flaky = [build.number for build in once_flaky(job)]
    up_to = dict(zip(flaky, more_runs(job.options, [job.options.runs] * len(flaky)), strict=True))
    return [BuildTask(b.number, b.toolchains, up_to.get(b.number, 0)) for b in job.builds()]


def once_flaky(job: JobView) -> Iterator[BuildState]:
    """Lists the builds that were nondeterministic in a recent job, or in the baseline."""
    names = job.flaky_names()
    for build in job.builds() if names or job.options.baseline else ():
        before = build.baseline and build.baseline.verdict
        if build.name in names or before is Verdict.NONDETERMINISTIC:
            yield build


def more_runs(options: JobOptions, runs_so_far: Sequence[int], spent: int = 0) -> list[int]:
    """Says how many runs in all each of these builds should get.

    What is not yet `spent` of `extra_runs` is dealt out a run at a time, since a build's third run
    catches more than another build's eighth.
    """
    totals = list(runs_so_far)
    left = max(0, options.extra_runs - spent)
    for level in range(options.runs, options.suspect_runs):
        for index, total in enumerate(totals):
            if left and total <= level:
                totals[index] += 1
                left -= 1
    return totals


def _planned(job: JobView, tasks: list[BuildTask]) -> Plan:
    job.summary.confirming += len(tasks)
    return Plan(Stage.CONFIRM, tasks)
