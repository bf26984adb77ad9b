"""The stage that answers builds from the evidence of earlier jobs.

The planner can tell whether evidence holds for the job's sources, but only a worker can tell
whether it holds for the compilers that are installed now. So the first stage sends a worker one
build for each `setup` that the evidence names, with the builds that have no evidence. This stage
then answers the builds whose setup a worker has shown, and leaves the rest to the workers.
"""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime

from app.judging.report import BuildReport
from app.planner import outcomes
from app.planner.evidence import memory_of
from app.planner.memory import BuildKeys, Candidate, Memory, in_chunks, short_digest
from app.planner.plan import BuildTask, JobView, Plan, Stage
from app.planner.stages import confirm
from workers.model.evidence import strongest
from workers.model.request import Build

MAX_CANDIDATES = 8
"""A worker is shown no more than this many of the setups on which a build has run."""

_Matched = tuple[BuildTask, Build, list[Candidate]]


def plan(job: JobView, now: datetime) -> Plan:
    if job.summary.finished == job.summary.total or not (memory := memory_of(job)):
        return Plan(Stage.REUSE)
    waiting = {build.number for build in job.builds() if build.verdict is None}
    tasks = [task for task in confirm.first_tasks(job) if task.number in waiting]
    left: list[BuildTask] = []
    return Plan(Stage.REUSE, left, _answered(job, memory, tasks, left))


def without_waiting(job: JobView, tasks: Sequence[BuildTask]) -> Sequence[BuildTask]:
    """Takes from the first stage's tasks those that may wait for this one."""
    if not (job.options.reuse and (memory := memory_of(job))):
        return tasks
    now, sampled = [], set[str]()
    for chunk in _matched(job, memory, tasks):
        for task, _, candidates in chunk:
            if sampled.isdisjoint(setups := [candidate.setup for candidate in candidates]):
                sampled.update(setups)
                now.append(_with(task, candidates))
    return now


def _answered(
    job: JobView, memory: Memory, tasks: Sequence[BuildTask], left: list[BuildTask]
) -> Iterator[BuildReport]:
    """Streams the reports, since a job's would not fit in memory, and fills `left` meanwhile."""
    setups, options = {report.setup for report in job.reports()}, job.options
    for chunk in _matched(job, memory, tasks):
        held = memory.store.load(
            [c.id for _, _, found in chunk for c in found if c.setup in setups]
        )
        results = []
        for task, build, candidates in chunk:
            evidence = strongest((held[c.id] for c in candidates if c.id in held), options)
            if evidence and evidence.is_enough(build.name, options, task.up_to):
                results.append((task, evidence.as_result(build.name, options)))
            else:
                left.append(_with(task, sorted(candidates, key=lambda c: c.id not in held)))
        yield from outcomes.record_results(job, results).reports


def _with(task: BuildTask, candidates: Sequence[Candidate]) -> BuildTask:
    return task._replace(evidence=tuple(candidate.id for candidate in candidates[:MAX_CANDIDATES]))


def _matched(job: JobView, memory: Memory, tasks: Sequence[BuildTask]) -> Iterator[list[_Matched]]:
    """Finds each task's evidence whose reads find in this job's sources what they found then."""
    key_of, sources = BuildKeys(job.options).of, memory.sources()
    for chunk in in_chunks(tasks):
        builds = memory.definitions([task.number for task in chunk])
        keys = [*map(key_of, builds)]
        matches = {
            short_digest(key, sources.found_by(json.loads(reads))): key
            for key, reads in (memory.store.read_lists(keys) if sources else ())
            if sources
        }
        found = defaultdict(list)
        for some in in_chunks(matches):
            for candidate in memory.store.candidates(some):
                found[matches[candidate.match]].append(candidate)
        yield list(zip(chunk, builds, (found[key] for key in keys), strict=True))
