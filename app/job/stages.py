"""The stages of a job, in order. Each is a function that plans the tasks of one `Stage`."""

from collections import Counter
from collections.abc import Callable
from datetime import datetime

import bitcode
from app.inputs.spec.document import JobOptions
from app.job import outcomes, reuse, tally
from app.job.confirm import first_tasks, plan_confirm
from app.job.plan import BuildTask, JobView, Plan, Stage
from app.model.baseline import Standing
from app.model.problems import Example, Problem
from app.model.report import BuildReport, Summary
from bitcode.comparison import Impact
from workers.model.diagnosis import Diagnosis, DiagnosisState
from workers.model.notes import Note, NoteKind
from workers.model.results import Verdict


def plan_audit(job: JobView, now: datetime) -> Plan:
    return Plan(Stage.AUDIT, reuse.without_waiting(job, first_tasks(job)))


def plan_finish(job: JobView, now: datetime) -> Plan:
    """Lints that the baseline has too are set aside, and do not fail the job."""
    facts = (facts for report in job.reports() for facts in report.lint_facts)
    lints = bitcode.lint(facts) if job.options.lint else ()
    old = set(job.options.baseline.lints if job.options.baseline else ())
    if job.summary.baseline:
        job.summary.baseline.lints = [lint for lint in lints if lint in old]
    if job.options.same_process and not job.options.left_out:
        job.summary.not_applied += _never_in_one_process(job)
    tally.finish(job.summary, (lint for lint in lints if lint not in old), now)
    return Plan(Stage.FINISH)


def _never_in_one_process(job: JobView) -> list[Note]:
    """Gives the note that says why, if `same_process` could be applied to no build at all."""
    notes: list[Note] = []
    for report in job.reports():
        notes = [n for n in report.note_facts if n.kind is NoteKind.SAME_PROCESS_NOT_APPLIED]
        if not notes:
            break
    return notes[:1]


DIAGNOSED_PER_PROBLEM = 2
DIAGNOSED_IF_VARIED = 8
"""The path, the clock and the process id can give one id, so then more builds need looking at."""
MAX_DIAGNOSED = 12
USEFUL_SECONDS = 30


def plan_diagnose(job: JobView, now: datetime) -> Plan:
    pending = Diagnosis(state=DiagnosisState.PENDING)
    reports: list[BuildReport] = []
    earlier = dict(reuse.earlier_diagnoses(job))
    for number in chosen(job.summary, job.options):
        if number not in earlier:
            reports += outcomes.record_diagnosis(job, number, pending).reports
    job.summary.diagnosing = bool(reports)
    tasks = [BuildTask(r.number, tuple(sorted({t.name for t in r.toolchains}))) for r in reports]
    for number, diagnosis in earlier.items():
        reports += outcomes.record_diagnosis(job, number, diagnosis).reports
    return Plan(Stage.DIAGNOSE, tasks, reports)


def chosen(summary: Summary, options: JobOptions) -> list[int]:
    """Picks a few builds of each problem that is news, with every problem's first build first."""
    candidates = [
        _in_turn(p)[: _turns(p, options)]
        for p in summary.problems
        if p.verdict is Verdict.NONDETERMINISTIC and options.diagnosis_seconds
        if any(not e.waived and e.standing is not Standing.ALREADY_THERE for e in p.examples)
    ]
    turns = range(DIAGNOSED_IF_VARIED)
    numbers = [each[turn].number for turn in turns for each in candidates if each[turn:]]
    return list(dict.fromkeys(numbers))[:MAX_DIAGNOSED]


def _in_turn(problem: Problem) -> list[Example]:
    """Orders a problem's unwaived builds so that each program has a turn before any has another."""
    seen = Counter[str]()
    turns = []
    for example in problem.examples:
        if not example.waived:
            seen[example.program] += 1
            turns.append((seen[example.program], example))
    return [example for _, example in sorted(turns, key=lambda turn: turn[0])]


def _turns(problem: Problem, options: JobOptions) -> int:
    """A mild difference that one program makes in many builds nearly always has one cause."""
    programs = {example.program for example in problem.examples}
    is_mild = problem.impact.rank < Impact.CODE.rank and len(programs) == 1
    several_factors = options.vary or options.same_process or not is_mild
    return DIAGNOSED_IF_VARIED if several_factors else DIAGNOSED_PER_PROBLEM


def seconds_for_next(
    summary: Summary,
    options: JobOptions,
    now: datetime,
    waiting: int,
    started: datetime | None = None,
) -> float:
    """Shares the time that is left among the waiting builds. The first in line may take more."""
    left = (
        options.diagnosis_seconds - (now - (started or summary.finished_at or now)).total_seconds()
    )
    return max(0, min(left, max(left / waiting, USEFUL_SECONDS)))


def plan_alert(job: JobView, now: datetime) -> Plan:
    """It follows the diagnosis, so that problems with one cause make one piece of news."""
    return Plan(Stage.ALERT)


STAGES: dict[Stage, Callable[[JobView, datetime], Plan]] = {
    Stage.AUDIT: plan_audit,
    Stage.REUSE: reuse.plan_reuse,
    Stage.CONFIRM: plan_confirm,
    Stage.FINISH: plan_finish,
    Stage.DIAGNOSE: plan_diagnose,
    Stage.ALERT: plan_alert,
}


def next_plan(job: JobView, now: datetime) -> Plan | None:
    """Moves a job that has no task left to its next stage. After the last one, it gives None."""
    stages = list(Stage)
    left = stages[stages.index(job.stage) + 1 :] if job.stage else stages
    if not left:
        job.summary.diagnosing = False
        return None
    job.stage = left[0]
    return STAGES[job.stage](job, now)
