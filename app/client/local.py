"""Audits a job on this machine, in the order that the service follows."""

import os
import threading
import time
from collections import Counter
from collections.abc import Mapping
from datetime import UTC, datetime
from itertools import islice
from pathlib import Path

import bitcode
from app.client.progress import Progress, Stage, say, warn
from app.client.spool import Spool
from app.inputs.archive import pack
from app.inputs.job import Job
from app.judging import followup, tally
from app.judging.report import BuildReport, Report, judged
from workers.audit.auditor import audit
from workers.audit.context import JobContext
from workers.executors.choose import choose_executor
from workers.model.request import Assignment
from workers.model.results import BuildResult, Verdict
from workers.sources.archive import unpack
from workers.toolchains.registry import UnknownToolchainError, from_path, load_toolchains
from workers.toolchains.toolchain import Toolchain

BUILDS_IN_MEMORY = 4096
"""`audit` keeps the results of all that it is given."""
USEFUL_DIAGNOSIS_SECONDS = 30


def set_up(job: Job, scratch: Path, parallel: int | None, stop: threading.Event) -> JobContext:
    """Packs and unpacks the sources, so that builds see just what a worker's would."""
    sandbox = choose_executor(required=False)
    if sandbox.warning:
        warn(sandbox.warning)
    toolchains = _toolchains(job)
    archive, sources, artifacts = scratch / "sources.tar", scratch / "sources", scratch / "found"
    say(f"Copying {job.selection.describe()}")
    pack(job.selection, archive, compress=False)
    tree = unpack(archive, sources)
    archive.unlink()
    artifacts.mkdir()
    parallel = parallel or len(os.sched_getaffinity(0))
    return JobContext(sources, tree, toolchains, sandbox, artifacts, parallel, stop)


def _toolchains(job: Job) -> Mapping[str, Toolchain]:
    by_path = {name: from_path(name, path) for name, path in job.compilers.items()}
    known = {**load_toolchains(), **by_path}
    for name in sorted({name for build in job.builds for name in build.toolchains}):
        if name not in known:
            raise UnknownToolchainError(name, known)
    return known


class LocalAudit:
    def __init__(self, job: Job, context: JobContext, spool: Spool, progress: Progress) -> None:
        self._builds, self._options = job.builds, job.options
        self._context, self._spool, self._progress = context, spool, progress
        self._summary = tally.start(job.options, len(job.builds), datetime.now(UTC))
        self._clean_runs: dict[int, int] = {}
        """For each reproducible build's number, the runs that it has had."""

    def run(self) -> Report:
        self._audit(Stage.AUDITING, dict.fromkeys(range(1, len(self._builds) + 1), 0))
        if extra := self._extra_runs():
            self._audit(Stage.CONFIRMING, extra)
        facts = (facts for build in self._spool.builds() for facts in build.lint_facts)
        lints = bitcode.lint(facts) if self._options.lint else ()
        tally.finish(self._summary, lints, datetime.now(UTC))
        self._diagnose()
        return Report(self._summary, self._spool.builds)

    def _audit(self, stage: Stage, up_to: dict[int, int]) -> None:
        """`up_to` has each build's number, and its `Assignment.up_to`."""
        counts, lock = Counter[Verdict](), threading.Lock()

        def advance(result: BuildResult) -> None:
            with lock:
                counts[result.verdict] += 1
                self._progress.show(stage, counts.total(), len(up_to), counts)

        self._progress.show(stage, 0, len(up_to))
        waiting = iter(up_to)
        while numbers := list(islice(waiting, BUILDS_IN_MEMORY)):
            earlier = {n: self._spool.get(n) for n in numbers if up_to[n]}
            assignments = [
                Assignment(build=self._builds[n - 1], up_to=up_to[n], earlier=earlier.get(n))
                for n in numbers
            ]
            # Counted in the job's order, so that a report's examples do not depend on timing.
            results = audit(assignments, self._context, self._options, advance)
            for number, result in zip(numbers, results, strict=True):
                self._record(number, result, earlier.get(number))

    def _record(self, number: int, result: BuildResult, earlier: BuildReport | None) -> None:
        build = judged(result, number, self._options.policy, self._summary.created_at.date())
        if build.verdict is Verdict.REPRODUCIBLE:
            self._clean_runs[number] = len(build.runs)
        tally.add(self._summary, build, replaces=earlier)
        self._spool.put(build)

    def _extra_runs(self) -> dict[int, int]:
        runs = {
            number: count
            for number, count in self._clean_runs.items()
            if followup.is_suspect(self._summary, self._builds[number - 1].toolchains)
        }
        totals = followup.more_runs(self._options, list(runs.values()))
        return {n: total for n, total in zip(runs, totals, strict=True) if total > runs[n]}

    def _diagnose(self) -> None:
        numbers = followup.to_diagnose(self._summary, self._options)
        deadline = time.monotonic() + self._options.diagnosis_seconds
        for done, number in enumerate(numbers):
            from workers.diagnosis.diagnose import diagnose

            self._progress.show(Stage.DIAGNOSING, done, len(numbers))
            left = deadline - time.monotonic()
            if left <= 0:
                break
            # The first in line are each problem's first build, and may take more than their share.
            seconds = min(left, max(left / (len(numbers) - done), USEFUL_DIAGNOSIS_SECONDS))
            build = self._spool.get(number)
            definition = self._builds[number - 1]
            build.diagnosis = diagnose(definition, build, self._context, self._options, seconds)
            tally.add_diagnosis(self._summary, number, build.diagnosis)
            self._spool.put(build)
