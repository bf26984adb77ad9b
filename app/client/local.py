"""Drives the planner for `check`: audits a job on this machine, with its reports kept on disk."""

import json
import os
import threading
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from functools import cache
from pathlib import Path
from uuid import uuid4

from app.client.outputs import ReportSpool
from app.client.progress import STAGE_TITLES, Progress
from app.client.supply import UserFiles, supplied
from app.history.baseline import narrowed
from app.history.evidence import Memory
from app.history.evidence_store import EvidenceStore, in_chunks
from app.inputs.job import Job
from app.inputs.shipped import shipped_entries
from app.inputs.spec.document import JobOptions
from app.job import confirm, outcomes, reuse, stages, tally
from app.job.plan import BuildState, BuildTask, Plan, Stage
from app.job.stages import next_plan
from app.model.baseline import BaselineBuild
from app.model.report import BuildReport, Report
from app.reports.terminal import say, warn
from workers.audit.auditor import audit
from workers.audit.context import JobContext
from workers.audit.identity import machine_digest
from workers.errors import TroubleError
from workers.executors.choose import choose_executor, usable_cpus
from workers.executors.executor import toolchains_digest
from workers.model.diagnosis import Diagnosis
from workers.model.evidence import Assignment
from workers.model.reads import is_set_by_sandbox
from workers.model.request import AuditOptions, Build
from workers.model.results import BuildResult, Verdict, Witness
from workers.sources import archive
from workers.sources.index import DamagedSourcesError, SourceIndex
from workers.toolchains.toolchain import Toolchain

BUILDS_IN_MEMORY = 4096
"""How many builds go to one call of `audit`, which keeps the results of all that it is given."""


def set_up(job: Job, scratch: Path, parallel: int | None, stop: threading.Event) -> JobContext:
    """Copies the sources, so that builds see just what a worker's would."""
    executor = choose_executor(required=job.needs_sandbox)
    if executor.warning:
        warn(executor.warning)
    toolchains, selection = job.toolchains, job.selection
    sources, artifacts = scratch / "sources", scratch / "found"
    say(f"Copying {selection.describe()}")
    index = archive.copy(selection.entries(), sources).index
    if not job.needs_sandbox:  # Commands that came out of a file get nothing that they ask for.
        index.withheld = UserFiles(selection, job.options.root_at)
    artifacts.mkdir()
    shipped = scratch / "shipped" if job.options.against_shipped else None
    if shipped:
        archive.copy(shipped_entries(job.shipped), shipped)
    return JobContext(
        sources,
        index.digest,
        toolchains,
        executor,
        artifacts,
        parallel or usable_cpus(),
        stop,
        shipped=shipped,
        user_root=selection.root,
        index=index,
        options=job.options,
    )


def audit_supplying(
    work: Sequence[Assignment],
    context: JobContext,
    options: AuditOptions | None = None,
    on_result: Callable[[BuildResult], None] | None = None,
) -> tuple[list[BuildResult], JobContext]:
    """Audits builds, and again those that lacked a file which can be supplied.

    It gives their results, and the context with those files in it.
    """
    results: dict[int, BuildResult] = {}
    options = options or context.options
    waiting = [*range(len(work))]
    while True:
        try:
            found = audit([work[at] for at in waiting], context, options, on_result)
        except DamagedSourcesError as error:
            raise TroubleError(
                f"{error}, perhaps by a cleaner of temporary files. Those runs were not "
                "counted or kept: run the job again, with TMPDIR elsewhere if this recurs"
            ) from None
        results.update(zip(waiting, found, strict=True))
        waiting = [at for at in waiting if results[at].missing]
        wider = supplied(context, {read for at in waiting for read in results[at].missing})
        if not wider:
            return [results[at] for at in range(len(work))], context
        context = wider


def _vouched_for(builds: Sequence[Build], toolchains: Mapping[str, Toolchain]) -> list[Build]:
    """Says which recorded runs had the tools that this machine has now.

    They did if every file that they read outside the root is unchanged. A run's `toolchain` is then
    set to ours, and otherwise taken away, so that the run does not count.
    """
    digest_of = cache(machine_digest)

    @cache
    def identified(names: tuple[str, ...]) -> tuple[str | None, set[str]]:
        try:
            used = [toolchains[name] for name in names]
            files = {file for toolchain in used for file in toolchain.files()}
            return toolchains_digest(used), files | {*map(os.path.realpath, files)}
        except TroubleError:  # The build's own result will say so.
            return None, set()

    def vouched_for(build: Build) -> Build:
        if not (run := build.recorded):
            return build
        ours, covered = identified(tuple(words[0] for words in build.steps))
        unchanged = all(
            (run.toolchain == ours and path in covered) or digest_of(path) == digest
            for path, digest in run.reads.items()
            if path[0] == "/" and not is_set_by_sandbox(path)
        )
        # A recording gives the toolchain of an action's last step only.
        is_ours = run.toolchain in (None, ours) or len(build.steps) > 1
        toolchain = ours if unchanged and is_ours else None
        return build.model_copy(
            update={"recorded": run.model_copy(update={"toolchain": toolchain})}
        )

    return [*map(vouched_for, builds)]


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
        return self.memory.store.flaky_names() if self.memory else ()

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
                found = outcomes.late_diagnosis()
            self._store(outcomes.record_diagnosis(self, task.number, found))
            if self.memory:
                self.memory.remember_diagnosis(self._spool.get(task.number), found)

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
        self._builds = _vouched_for(job.builds, context.toolchains)
        self._use(context)
        if store:
            self.memory = Memory(store, uuid4().hex, self.options, self._definitions, self._index)
        if self.memory and self.options.reuse:
            self._supply_what_was_needed(self.memory)

    def _definitions(self, numbers: Sequence[int]) -> list[Build]:
        return [self._builds[number - 1] for number in numbers]

    def _index(self) -> SourceIndex:
        return self._context.tree_index

    def _use(self, context: JobContext) -> None:
        self._context, self.summary.sources_digest = context, context.tree

    def _supply_what_was_needed(self, memory: Memory) -> None:
        """Adds the files that earlier jobs had to add, without which their evidence cannot hold."""
        wanted = set[str]()
        for builds in in_chunks(self._builds):
            for _, listed in memory.store.read_lists([*map(memory.keys.of, builds)]):
                wanted.update(json.loads(listed))
        lacking = [*filter(self._index().withholds, wanted)]
        self._use(supplied(self._context, lacking) or self._context)

    def _audit(self, plan: Plan) -> None:
        title, counts = STAGE_TITLES[plan.stage], Counter[Verdict]()

        def advance(result: BuildResult) -> None:
            if not result.missing:
                counts[result.verdict] += 1
                self._progress.show(title, counts.total(), len(plan.tasks), counts)

        found: list[tuple[BuildTask, Witness]] = []
        self._progress.show(title, 0, len(plan.tasks))
        for tasks in in_chunks(plan.tasks, BUILDS_IN_MEMORY):
            held = reuse.for_tasks(self, tasks)
            work = [
                t.assignment(self._builds[t.number - 1], self.report(t.number), held) for t in tasks
            ]
            results, context = audit_supplying(work, self._context, self.options, advance)
            self._use(context)
            if self.memory and self.options.reuse:
                self.memory.explain_misses(zip((t.number for t in tasks), results, strict=True))
            self._store(judged := outcomes.record_results(self, zip(tasks, results, strict=True)))
            self._progress.announce(self.summary)
            witnesses = self.memory.remember([*judged.reports]) if self.memory else {}
            found += ((task, witnesses[task.number]) for task in tasks if task.number in witnesses)
        if (again := confirm.plan_contradicted(self, found)).tasks:
            self._audit(again)

    def _find_cause(self, report: BuildReport, seconds: float) -> Diagnosis:
        from app.reports.bug_report import bug_report
        from workers.diagnosis.diagnose import diagnose

        build = self._builds[report.number - 1]
        return diagnose(build, report, self._context, self.options, seconds, bug_report)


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
        baseline = options.baseline and narrowed(options.baseline, (r.name for r in results))
        options = options.model_copy(update={"extra_runs": 0, "baseline": baseline})
        super().__init__(options, builds, spool, progress)
        self._results, self._diagnose_one = results, diagnose

    def _audit(self, plan: Plan) -> None:
        for tasks in in_chunks(plan.tasks):
            found = ((task, self._results[task.number - 1]) for task in tasks)
            self._store(outcomes.record_results(self, found))

    def _find_cause(self, report: BuildReport, seconds: float) -> Diagnosis:
        return self._diagnose_one(report, seconds)
