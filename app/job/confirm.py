"""Decides which builds get more runs, because their pass is in doubt."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import datetime

from app.inputs.spec.document import JobOptions
from app.job import outcomes
from app.job.plan import BuildState, BuildTask, JobView, Plan, Stage
from app.model.baseline import Standing
from bitcode.comparison import Finding, Impact, Kind
from workers.audit.problem import fingerprint
from workers.model.results import (
    BuildResult,
    Counterpart,
    Difference,
    RunComparison,
    Verdict,
    Witness,
)
from workers.model.shipped import ShippedMatch, ShippedReason, ShippedResult

WITNESS_RUNS = 16
"""How often a build may run in search of the output that an earlier job saw."""


def plan_confirm(job: JobView, now: datetime) -> Plan:
    """Once a toolchain has shown an unwaived problem, its reproducible builds are run again.

    Those that are unchanged since the baseline are left out: nothing in them could fail the job.
    """
    stale = [*outcomes.record_results(job, _made_from_stale_files(job)).reports]
    settled = {report.number for report in stale}
    if not (suspects := set(job.summary.suspects)):
        return Plan(Stage.CONFIRM, reports=stale)
    steady = Verdict.SAME if job.options.against_shipped else Verdict.REPRODUCIBLE
    builds = [
        build
        for build in job.builds()
        if build.verdict is steady
        and build.number not in settled
        and build.standing is not Standing.UNCHANGED
        and suspects.intersection(build.toolchains)
    ]
    spent = sum(max(0, build.run_count - job.options.runs) for build in once_flaky(job))
    totals = more_runs(job.options, [build.run_count for build in builds], spent)
    pairs = zip(builds, totals, strict=True)
    tasks = [BuildTask(b.number, b.toolchains, n) for b, n in pairs if n > b.run_count]
    return replace(_planned(job, tasks), reports=stale)


def _made_from_stale_files(job: JobView) -> list[tuple[BuildTask, BuildResult]]:
    """Overturns the passes of recorded builds that read a file which its own build did not give.

    Each build is repeated on the files that are on disk. So a link may match what ships, although
    the sources no longer give the object that it read.
    """
    if not job.options.against_shipped:
        return []
    made, given = set[str](), set[tuple[str, str]]()
    for report in job.reports():
        made.update({*report.recorded_writes} - {*report.not_compared})
        given.update((o.path, o.digest) for r in report.runs if not r.recorded for o in r.outputs)
    readers, writes = defaultdict(list), {}
    waiting: list[tuple[int, str]] = []
    for report in job.reports() if made else ():
        writes[report.number] = report.recorded_writes
        for path in made.intersection(report.source_files) - {*report.recorded_writes}:
            readers[path].append(report.number)
            if (path, report.source_files[path]) not in given:
                waiting.append((report.number, path))
    causes: dict[int, str] = {}
    for number, cause in waiting:
        if number not in causes:
            causes[number] = cause
            waiting += ((reader, cause) for path in writes[number] for reader in readers[path])
    found = ((job.report(number), cause) for number, cause in sorted(causes.items()))
    overturned = [
        (BuildTask(report.number, ()), _stale(report, cause))
        for report, cause in found
        if report and report.verdict.is_clean
    ]
    job.summary.confirming += len(overturned)
    return overturned


def _stale(report: BuildResult, cause: str) -> BuildResult:
    said = f"it is made from {cause}, which the command that writes that file did not give again"
    finding = Finding(Kind.UNEXPLAINED, Impact.UNKNOWN, "file", "INPUT", 1, said)
    comparison = RunComparison(False, Impact.UNKNOWN, findings=(finding,))
    problem = Counterpart.SHIPPED + fingerprint(comparison)[1:]
    result = report.model_copy()
    result.set_differences([Difference(problem=problem, comparison=comparison)])
    result.shipped = ShippedResult(
        match=ShippedMatch.DIFFERENT,
        files=report.shipped.files if report.shipped else [],
        reasons=[ShippedReason.SOURCE],
        explanation=said,
    )
    return result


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
