"""Decides which builds are answered from the evidence of earlier jobs.

The planner can tell whether evidence holds for the job's sources, but only a worker can tell
whether it holds for the compilers that are installed now. So the first stage sends a worker one
build for each `setup` that the evidence names, with the builds that have no evidence. The reuse
stage then answers the builds whose setup a worker has shown, and leaves the rest to the workers.

A recorded build needs no worker at all if an earlier job repeated the very same run.
"""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import datetime
from typing import NamedTuple

from app.history.evidence import Memory
from app.history.evidence_store import Candidate, in_chunks, short_digest
from app.job import confirm, outcomes
from app.job.plan import BuildTask, JobView, Plan, Stage
from app.model.report import BuildReport
from workers.model.diagnosis import Diagnosis
from workers.model.evidence import Evidence, strongest
from workers.model.request import AuditOptions, Build
from workers.model.results import BuildResult, Run, Variant, Verdict
from workers.sources.index import SourceIndex

MAX_CANDIDATES = 8
"""A worker is shown no more than this many of the setups on which a build has run."""


class _Matched(NamedTuple):
    task: BuildTask
    build: Build
    candidates: Sequence[Candidate] = ()
    repeats: Sequence[Candidate] = ()
    """Earlier repeats of its recorded run."""


def without_waiting(job: JobView, tasks: Sequence[BuildTask]) -> Sequence[BuildTask]:
    """Takes from the first stage's tasks those that may wait for the reuse stage."""
    if not (job.options.reuse and (memory := _memory_of(job))):
        return tasks
    now, sampled = [], set[str]()
    for chunk in _matched(memory, tasks):
        for task, _, candidates, repeats in chunk:
            setups = [candidate.setup for candidate in candidates]
            if not repeats and sampled.isdisjoint(setups):
                sampled.update(setups)
                now.append(_with(task, candidates))
    return now


def plan_reuse(job: JobView, now: datetime) -> Plan:
    if job.summary.finished == job.summary.total or not (memory := _memory_of(job)):
        return Plan(Stage.REUSE)
    waiting = {build.number for build in job.builds() if build.verdict is None}
    tasks = [task for task in confirm.first_tasks(job) if task.number in waiting]
    left: list[BuildTask] = []
    return Plan(Stage.REUSE, left, _answered(job, memory, tasks, left))


def for_tasks(job: JobView, tasks: Iterable[BuildTask]) -> dict[str, Evidence]:
    """Loads the records that go to a worker with these tasks."""
    names = [name for task in tasks for name in task.evidence]
    return job.memory.store.load(names) if job.memory and names else {}


def earlier_diagnoses(job: JobView) -> Iterator[tuple[int, Diagnosis]]:
    """Finds the diagnoses of the job's reused faults, each with its build's number."""
    if not (job.summary.reused and job.summary.problems and (memory := _memory_of(job))):
        return
    flaky = [build.number for build in job.builds() if build.verdict is Verdict.NONDETERMINISTIC]
    for chunk in in_chunks(r for r in map(job.report, flaky) if r and r.reused):
        for report, _, stored in memory.with_evidence(chunk):
            if stored and stored.diagnosis and stored.problem == report.problem:
                yield report.number, stored.diagnosis


def _memory_of(job: JobView) -> Memory | None:
    return job.memory if job.memory and job.memory.holds_runs else None


def _answered(
    job: JobView, memory: Memory, tasks: Sequence[BuildTask], left: list[BuildTask]
) -> Iterator[BuildReport]:
    """Streams the reports, since a job's would not fit in memory, and fills `left` meanwhile."""
    setups, options = {report.setup for report in job.reports()}, job.options
    flaky = job.flaky_names()
    for chunk in _matched(memory, tasks):
        wanted = (
            m.repeats[:MAX_CANDIDATES] or [c for c in m.candidates if c.setup in setups]
            for m in chunk
        )
        held = memory.store.load([candidate.id for each in wanted for candidate in each])
        results: list[tuple[BuildTask, BuildResult]] = []
        for task, build, candidates, repeats in chunk:
            earlier = [held[c.id] for c in repeats if c.id in held and build.name not in flaky]
            repeat = next((e for e in earlier if _confirms(e, build, options, task.up_to)), None)
            found = strongest((held[c.id] for c in candidates if c.id in held), options)
            if repeat:
                results.append((task, _after_recorded_run(repeat, build, options)))
            elif found and found.is_enough(build, options, task.up_to):
                results.append((task, found.as_result(build.name, options)))
            else:
                left.append(_with(task, sorted(candidates, key=lambda c: c.id not in held)))
        yield from outcomes.record_results(job, results).reports


def _confirms(repeat: Evidence, build: Build, options: AuditOptions, up_to: int) -> bool:
    """Tells whether earlier repeats gave what this job's recorded run did, and are enough."""
    assert build.recorded
    writes, root = build.recorded.writes, options.root_at
    outputs = _moved(repeat.runs[0], repeat.root or root, root).final_outputs()
    last = len(build.steps)  # What an earlier step wrote, a later one may have removed.
    return (
        all(writes.get(o.path, o.digest if o.step < last else None) == o.digest for o in outputs)
        and 1 + len(repeat.runs) >= max(options.runs, up_to)
        and repeat.has_what_is_asked(build.name, options)
    )


def _after_recorded_run(repeat: Evidence, build: Build, options: AuditOptions) -> BuildResult:
    """Makes a result of this job's recorded run and of its repeats, in this checkout's names."""
    assert build.recorded
    old, new = repeat.root or options.root_at, options.root_at
    runs = [_moved(run, old, new).with_final_marked(build.recorded) for run in repeat.runs]
    first = Run.of_recording(build.recorded, runs[0].outputs)
    changes = {
        "runs": [first, *(run.model_copy(update={"digest": first.digest}) for run in runs)],
        "variants": [Variant(digest=first.digest or "", count=1 + len(runs))],
        "commands": [list(words) for words in build.steps],
        "env": build.env,
        "root": new,
    }
    return repeat.as_result(build.name, options).model_copy(update=changes)


def _moved(run: Run, old: str, new: str) -> Run:
    if old == new:
        return run
    outputs = [
        o.model_copy(update={"path": o.path.replace(old, new), "label": o.label.replace(old, new)})
        for o in run.outputs
    ]
    return run.model_copy(update={"outputs": outputs})


def _with(task: BuildTask, candidates: Sequence[Candidate]) -> BuildTask:
    return task._replace(evidence=tuple(candidate.id for candidate in candidates[:MAX_CANDIDATES]))


def _matched(memory: Memory, tasks: Sequence[BuildTask]) -> Iterator[list[_Matched]]:
    """Finds each task's evidence whose reads find in this job's sources what they found then."""
    sources = memory.sources()
    for chunk in in_chunks(tasks):
        builds = memory.definitions([task.number for task in chunk])
        if not sources:
            yield [*map(_Matched, chunk, builds)]
            continue
        keys = [*map(memory.keys.of, builds)]
        run_keys = [_counts(b, sources) and memory.keys.of_recorded_run(b) for b in builds]
        found = _candidates(memory, keys, sources.found_by)
        repeats = _candidates(memory, [key for key in run_keys if key], sources.answers)
        yield [
            _Matched(task, build, found[key], repeats[run_key] if run_key else ())
            for task, build, key, run_key in zip(chunk, builds, keys, run_keys, strict=True)
        ]


def _counts(build: Build, sources: SourceIndex) -> bool:
    run = build.recorded
    return bool(
        run and run.toolchain and not build.against and not sources.first_changed(run.reads)
    )


def _candidates(
    memory: Memory, keys: Sequence[str], found_by: Callable[[list[str]], str]
) -> defaultdict[str, list[Candidate]]:
    lists = memory.store.read_lists(keys)
    matches = {short_digest(key, found_by(json.loads(reads))): key for key, reads in lists}
    found = defaultdict(list)
    for candidate in memory.store.candidates(matches):
        found[matches[candidate.match]].append(candidate)
    return found
