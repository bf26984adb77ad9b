"""Decides which builds are answered from the evidence of earlier jobs, and adds to that evidence.

The planner can tell whether evidence holds for the job's sources, but only a worker can tell
whether it holds for the compilers that are installed now. So the first stage sends a worker one
build for each `setup` that the evidence names, with the builds that have no evidence. This stage
then answers the builds whose setup a worker has shown, and leaves the rest to the workers.
"""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime

from app.history.evidence import (
    BuildKeys,
    Candidate,
    EvidenceRecord,
    Memory,
    in_chunks,
    short_digest,
)
from app.job import confirm, outcomes
from app.job.plan import BuildTask, JobView, Plan, Stage
from app.model.report import BuildReport
from workers.model.diagnosis import TIME_RAN_OUT, Diagnosis, DiagnosisState
from workers.model.evidence import Evidence, strongest
from workers.model.request import Build
from workers.model.results import NOT_LINTED, BuildResult, Run, Variant, Verdict, Witness

MAX_GATHERED_RUNS = 32
"""Beyond this, further jobs that agree add nothing to an identity's runs."""

_JUDGED = (Verdict.REPRODUCIBLE, Verdict.NONDETERMINISTIC, Verdict.SAME, Verdict.DIFFERENT)


def memory_of(job: JobView) -> Memory | None:
    """Gives the job's access to the evidence of earlier jobs, if it may use any.

    A job that compares shipped files may not, since those are no part of an identity.
    """
    return None if job.options.against_shipped else job.memory


def for_tasks(job: JobView, tasks: Iterable[BuildTask]) -> dict[str, Evidence]:
    """Loads the records that go to a worker with these tasks."""
    names = [name for task in tasks for name in task.evidence]
    return job.memory.store.load(names) if job.memory and names else {}


def keep(
    job: JobView,
    reports: Sequence[BuildReport],
    worker: str | None = None,
    witnesses: Mapping[int, Witness] | None = None,
) -> dict[int, Witness]:
    """Stores what a worker has just found, and gives the witnesses against passes, by number.

    `witnesses` are those that the driver knows of by other means. Results that a client reports
    are no evidence, and must never come here.
    """
    found = dict(witnesses or {})
    if not (memory := memory_of(job)):
        return found
    judged = (r for r in reports if r.verdict in _JUDGED and r.inputs)
    news = (r for r in judged if r.witness or r.number in found or not _all_reused(r))
    for chunk in in_chunks(news):
        with memory.store.exclusive():
            records: dict[str, EvidenceRecord] = {}
            for report, key, stored in _with_evidence(job, memory, chunk):
                name = short_digest(key, report.inputs or "")
                old = records[name].evidence if name in records else stored
                if old and report.verdict is Verdict.REPRODUCIBLE:
                    witness = found.get(report.number) or old.witness_against(report.runs)
                    found |= {report.number: witness} if witness else {}
                new = _evidence(report, job, memory.job_id, worker, old)
                new.witness = new.witness or found.get(report.number)
                merged = _merged(old, new) if old else new
                if merged.reads and merged.reads.complete and merged != stored:
                    records[name] = EvidenceRecord(key, merged)
            memory.store.put([*records.values()])
    return found


def keep_diagnosis(job: JobView, number: int, diagnosis: Diagnosis) -> None:
    """Stores a diagnosis, unless it ran out of time before it had found anything."""
    memory, report = memory_of(job), job.report(number)
    is_empty = not diagnosis.factors and any(TIME_RAN_OUT in note for note in diagnosis.notes)
    if not (memory and report) or diagnosis.state is not DiagnosisState.DONE or is_empty:
        return
    with memory.store.exclusive():
        for _, key, stored in _with_evidence(job, memory, [report]):
            if stored and stored.problem == report.problem:
                stored.diagnosis = diagnosis
                memory.store.put([EvidenceRecord(key, stored)])


def earlier_diagnoses(job: JobView) -> Iterator[tuple[int, Diagnosis]]:
    """Finds the diagnoses of the job's reused faults, each with its build's number."""
    if not (job.summary.reused and job.summary.problems and (memory := memory_of(job))):
        return
    flaky = [build.number for build in job.builds() if build.verdict is Verdict.NONDETERMINISTIC]
    for chunk in in_chunks(r for r in map(job.report, flaky) if r and r.reused):
        for report, _, stored in _with_evidence(job, memory, chunk):
            if stored and stored.diagnosis and stored.problem == report.problem:
                yield report.number, stored.diagnosis


def _all_reused(report: BuildReport) -> bool:
    return all(run.job for run in report.runs)


def _with_evidence(
    job: JobView, memory: Memory, reports: Sequence[BuildReport]
) -> list[tuple[BuildReport, str, Evidence | None]]:
    keys = [*map(BuildKeys(job.options).of, memory.definitions([r.number for r in reports]))]
    ids = [short_digest(key, r.inputs or "") for key, r in zip(keys, reports, strict=True)]
    return list(zip(reports, keys, map(memory.store.load(ids).get, ids), strict=True))


def _evidence(
    report: BuildReport, job: JobView, job_id: str, worker: str | None, old: Evidence | None
) -> Evidence:
    """Marks the job's own runs. Some may be stored already, from another of its workers."""
    workers = {_mark(run): run.worker for run in old.runs} if old else {}
    runs = [run if run.job else run.model_copy(update={"job": job_id}) for run in report.runs]
    for run, given in zip(runs, report.runs, strict=True):
        if not given.job:
            run.worker = workers.get(_mark(run), worker)
    notes = [note for note in report.notes if NOT_LINTED not in note]
    linted = job.options.lint and notes == report.notes
    fields = {name: getattr(report, name) for name in BuildResult.model_fields}
    fields |= {"runs": runs, "notes": notes, "reads": report.reads or (old and old.reads)}
    return Evidence(**fields, linted_as=report.name if linted else None)


def _mark(run: Run) -> tuple[object, ...]:
    """Tells a run from others well enough: two that are taken for one only count for less."""
    return run.job, run.host, run.side, run.digest, run.seconds


def _merged(old: Evidence, new: Evidence) -> Evidence:
    """Keeps the graver one whole, since its comparison numbers its runs, and adds the other's."""
    continues = not Counter(map(_mark, old.runs)) - Counter(map(_mark, new.runs))
    takes_over = (continues and _gravity(new)[:2] >= _gravity(old)[:2]) or (
        _gravity(new) > _gravity(old)
    )
    base, other = (new, old) if takes_over else (old, new)
    runs, have = [*base.runs], Counter(map(_mark, base.runs))
    for run in other.runs:
        have[_mark(run)] -= 1
        alike = [each.digest for each in runs if each.side == run.side]
        room = MAX_GATHERED_RUNS * (1 if run.digest in alike else 3)
        if have[_mark(run)] < 0 and 0 < len(alike) < room:
            runs.append(run)
    shown = {variant.digest for variant in base.variants}
    sides = {run.side for run in base.runs if run.digest in shown}
    counts = Counter(run.digest for run in runs if run.digest and run.side in sides)
    linted = new if new.linted_as else old
    changes = {
        "runs": runs,
        "variants": [Variant(digest=digest, count=count) for digest, count in counts.items()],
        "witness": base.witness or (None if base.comparison else other.witness),
        "diagnosis": old.diagnosis if old.problem == base.problem else None,
        "lint_facts": linted.lint_facts,
        "linted_as": linted.linted_as,
    }
    return base.model_copy(update=changes)


def _gravity(evidence: Evidence) -> tuple[int, ...]:
    found = evidence.comparison
    varies = evidence.verdict is Verdict.NONDETERMINISTIC
    return varies, found is not None, found.impact.rank if found else 0, len(evidence.runs)


MAX_CANDIDATES = 8
"""A worker is shown no more than this many of the setups on which a build has run."""

_Matched = tuple[BuildTask, Build, list[Candidate]]


def plan_reuse(job: JobView, now: datetime) -> Plan:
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
