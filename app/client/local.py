"""Drives the planner for `check`: audits a job on this machine, with its reports kept on disk."""

import threading
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path
from uuid import uuid4

from app.client.progress import STAGE_TITLES, Progress, say, warn
from app.client.spool import ReportSpool
from app.history.evidence import EvidenceStore, Memory, in_chunks
from app.inputs.job import Job
from app.inputs.selection import pack_files
from app.inputs.spec.document import JobOptions
from app.job import confirm, outcomes, reuse, stages, tally
from app.job.plan import BuildState, BuildTask, Plan, Stage
from app.job.stages import next_plan
from app.model.baseline import BaselineBuild
from app.model.report import BuildReport, Report
from workers.audit.auditor import audit
from workers.audit.recipe import JobContext
from workers.executors.choose import choose_executor, usable_cpus
from workers.model.diagnosis import Diagnosis
from workers.model.request import Build
from workers.model.results import BuildResult, Verdict, Witness
from workers.sources.archive import copy, unpack
from workers.toolchains.registry import UnknownToolchainError, from_path, load_toolchains
from workers.toolchains.toolchain import Toolchain

BUILDS_IN_MEMORY = 4096
"""How many builds go to one call of `audit`, which keeps the results of all that it is given."""


def set_up(job: Job, scratch: Path, parallel: int | None, stop: threading.Event) -> JobContext:
    """Copies the sources, so that builds see just what a worker's would."""
    executor = choose_executor(required=False)
    if executor.warning:
        warn(executor.warning)
    toolchains = _toolchains(job)
    archive, sources, artifacts = scratch / "sources.tar", scratch / "sources", scratch / "found"
    say(f"Copying {job.selection.describe()}")
    index = copy(job.selection.root, job.selection.files, job.selection.folders, sources).index
    artifacts.mkdir()
    parallel = parallel or usable_cpus()
    shipped = scratch / "shipped" if job.options.against_shipped else None
    if shipped:
        pack_files(job.shipped, archive, compress=False)
        unpack(archive, shipped)
        archive.unlink()
    return JobContext(
        sources,
        index.digest,
        toolchains,
        executor,
        artifacts,
        parallel,
        stop,
        shipped=shipped,
        index=index,
    )


def _toolchains(job: Job) -> Mapping[str, Toolchain]:
    by_path = {name: from_path(name, path) for name, path in job.compilers.items()}
    known = {**load_toolchains(), **by_path}
    for name in sorted({name for build in job.builds for name in build.toolchains}):
        if name not in known:
            raise UnknownToolchainError(name, known)
    return known


def report_of(
    results: Sequence[BuildResult],
    options: JobOptions,
    diagnose: Callable[[BuildReport, float], Diagnosis],
    spool: ReportSpool,
    progress: Progress,
) -> Report:
    """Makes the report of builds that were audited elsewhere, as `check` would make it.

    `diagnose` is given a few of the builds that vary, each with the seconds that it may take.
    """
    return _FinishedJob(results, options, diagnose, spool, progress).run()


class _JobHere(ABC):
    """The planner's `JobView` of a job in this process, which also carries out the plans."""

    def __init__(
        self,
        options: JobOptions,
        builds: Sequence[tuple[str, tuple[str, ...]]],
        spool: ReportSpool,
        progress: Progress,
    ) -> None:
        """`builds` gives each one's name and toolchains."""
        self.options = options
        self.summary = tally.start(options, len(builds), datetime.now(UTC))
        self.stage: Stage | None = None
        self.memory: Memory | None = None
        self._spool, self._progress = spool, progress
        before = {b.name: b for b in options.baseline.builds} if options.baseline else {}
        self._states = {
            number: BuildState(number, name, toolchains, baseline=before.get(name))
            for number, (name, toolchains) in enumerate(builds, 1)
        }

    def builds(self) -> Collection[BuildState]:
        return self._states.values()

    def report(self, number: int) -> BuildReport | None:
        return self._spool.get(number) if self._states[number].verdict else None

    def baseline(self, number: int) -> BaselineBuild | None:
        return self._states[number].baseline

    def reports(self) -> Iterator[BuildReport]:
        return self._spool.builds()

    def flaky_names(self) -> Collection[str]:
        return ()

    def run(self) -> Report:
        while plan := next_plan(self, datetime.now(UTC)):
            self._store(plan)
            if plan.tasks:
                (self._diagnose if plan.stage is Stage.DIAGNOSE else self._audit)(plan)
        return Report(self.summary, self.reports)

    def _store(self, plan: Plan) -> None:
        for report in plan.reports:
            self._spool.put(report)
            state = self._states[report.number]
            self._states[report.number] = state._replace(
                verdict=report.verdict, run_count=len(report.runs), standing=report.standing
            )

    def _diagnose(self, plan: Plan) -> None:
        for done, task in enumerate(plan.tasks):
            self._progress.show(STAGE_TITLES[plan.stage], done, len(plan.tasks))
            now, waiting = datetime.now(UTC), len(plan.tasks) - done
            if seconds := stages.seconds_for_next(self.summary, self.options, now, waiting):
                found = self._find_cause(self._spool.get(task.number), seconds)
            else:
                found = outcomes.lost_diagnosis(stages.OUT_OF_TIME)
            self._store(outcomes.record_diagnosis(self, task.number, found))
            reuse.keep_diagnosis(self, task.number, found)

    @abstractmethod
    def _audit(self, plan: Plan) -> None:
        """Gets a result for each of the plan's tasks, and stores its report."""

    @abstractmethod
    def _find_cause(self, report: BuildReport, seconds: float) -> Diagnosis: ...


class LocalJob(_JobHere):
    """The job of `check`, whose builds run in this machine's sandbox."""

    def __init__(
        self,
        job: Job,
        context: JobContext,
        spool: ReportSpool,
        progress: Progress,
        store: EvidenceStore | None = None,
    ) -> None:
        super().__init__(job.options, [(b.name, b.toolchains) for b in job.builds], spool, progress)
        self.summary.sources_digest = context.tree
        self._builds, self._context = job.builds, context
        if store:
            self.memory = Memory(store, uuid4().hex, self._definitions, lambda: context.index)

    def _definitions(self, numbers: Sequence[int]) -> list[Build]:
        return [self._builds[number - 1] for number in numbers]

    def _audit(self, plan: Plan) -> None:
        title, counts = STAGE_TITLES[plan.stage], Counter[Verdict]()

        def advance(result: BuildResult) -> None:
            counts[result.verdict] += 1
            self._progress.show(title, counts.total(), len(plan.tasks), counts)

        found: list[tuple[BuildTask, Witness]] = []
        self._progress.show(title, 0, len(plan.tasks))
        for start in range(0, len(plan.tasks), BUILDS_IN_MEMORY):
            tasks = plan.tasks[start : start + BUILDS_IN_MEMORY]
            held = reuse.for_tasks(self, tasks)
            work = [
                t.assignment(self._builds[t.number - 1], self.report(t.number), held) for t in tasks
            ]
            results = audit(work, self._context, self.options, advance)
            recorded = outcomes.record_results(self, zip(tasks, results, strict=True))
            self._store(recorded)
            witnesses = reuse.keep(self, [*recorded.reports])
            found += ((task, witnesses[task.number]) for task in tasks if task.number in witnesses)
        if (again := confirm.plan_contradicted(self, found)).tasks:
            self._audit(again)

    def _find_cause(self, report: BuildReport, seconds: float) -> Diagnosis:
        from workers.diagnosis.diagnose import diagnose

        build = self._builds[report.number - 1]
        return diagnose(build, report, self._context, self.options, seconds)


class _FinishedJob(_JobHere):
    """A job whose results are there before it starts, and that can make no further run."""

    def __init__(
        self,
        results: Sequence[BuildResult],
        options: JobOptions,
        diagnose: Callable[[BuildReport, float], Diagnosis],
        spool: ReportSpool,
        progress: Progress,
    ) -> None:
        builds = [(r.name, tuple(sorted({t.name for t in r.toolchains}))) for r in results]
        super().__init__(options.model_copy(update={"extra_runs": 0}), builds, spool, progress)
        self._results, self._diagnose_one = results, diagnose

    def _audit(self, plan: Plan) -> None:
        for tasks in in_chunks(plan.tasks):
            found = ((task, self._results[task.number - 1]) for task in tasks)
            self._store(outcomes.record_results(self, found))

    def _find_cause(self, report: BuildReport, seconds: float) -> Diagnosis:
        return self._diagnose_one(report, seconds)
