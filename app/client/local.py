"""Drives the planner for `check`: audits a job on this machine, with its reports kept on disk."""

import threading
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path
from uuid import uuid4

from app.client.progress import STAGE_TITLES, Progress, say, warn
from app.client.spool import ReportSpool
from app.history.evidence import EvidenceStore, Memory
from app.inputs.job import Job
from app.inputs.selection import pack_files
from app.job import confirm, outcomes, reuse, stages, tally
from app.job.plan import BuildState, BuildTask, Plan, Stage
from app.job.stages import next_plan
from app.model.baseline import BaselineBuild
from app.model.report import BuildReport, Report
from workers.audit.auditor import audit
from workers.audit.recipe import JobContext
from workers.executors.choose import choose_executor, usable_cpus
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


class LocalJob:
    """The planner's `JobView` of a job in this process, which also carries out the plans."""

    def __init__(
        self,
        job: Job,
        context: JobContext,
        spool: ReportSpool,
        progress: Progress,
        store: EvidenceStore | None = None,
    ) -> None:
        self.options = job.options
        self.summary = tally.start(job.options, len(job.builds), datetime.now(UTC))
        self.summary.sources_digest = context.tree
        self.stage: Stage | None = None
        self._builds, self._context = job.builds, context
        self._spool, self._progress = spool, progress
        self.memory: Memory | None = None
        if store:
            self.memory = Memory(store, uuid4().hex, self._definitions, lambda: context.index)
        before = {b.name: b for b in job.options.baseline.builds} if job.options.baseline else {}
        self._states = {
            number: BuildState(number, b.name, b.toolchains, baseline=before.get(b.name))
            for number, b in enumerate(job.builds, 1)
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

    def _definitions(self, numbers: Sequence[int]) -> list[Build]:
        return [self._builds[number - 1] for number in numbers]

    def _store(self, plan: Plan) -> None:
        for report in plan.reports:
            self._spool.put(report)
            state = self._states[report.number]
            self._states[report.number] = state._replace(
                verdict=report.verdict, run_count=len(report.runs), standing=report.standing
            )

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

    def _diagnose(self, plan: Plan) -> None:
        from workers.diagnosis.diagnose import diagnose as find_cause

        for done, task in enumerate(plan.tasks):
            self._progress.show(STAGE_TITLES[plan.stage], done, len(plan.tasks))
            now, waiting = datetime.now(UTC), len(plan.tasks) - done
            if seconds := stages.seconds_for_next(self.summary, self.options, now, waiting):
                build, result = self._builds[task.number - 1], self._spool.get(task.number)
                found = find_cause(build, result, self._context, self.options, seconds)
            else:
                found = outcomes.lost_diagnosis(stages.OUT_OF_TIME)
            self._store(outcomes.record_diagnosis(self, task.number, found))
            reuse.keep_diagnosis(self, task.number, found)
