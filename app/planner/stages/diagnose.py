"""The stage that looks for causes. It comes after the verdict, which it never holds up."""

from datetime import datetime

from app.judging.baseline import Standing
from app.judging.report import BuildReport, Summary
from app.planner import evidence, outcomes
from app.planner.plan import BuildTask, JobView, Plan, Stage
from app.spec.document import JobOptions
from workers.model.diagnosis import Diagnosis, DiagnosisState
from workers.model.results import Verdict

DIAGNOSED_PER_PROBLEM = 2
DIAGNOSED_IF_VARIED = 8
"""The path, the clock and the time zone can give one id, so then more builds need looking at."""
MAX_DIAGNOSED = 12
USEFUL_SECONDS = 30
OUT_OF_TIME = "The job's time for diagnosis ran out before this build's turn."


def plan(job: JobView, now: datetime) -> Plan:
    pending = Diagnosis(state=DiagnosisState.PENDING)
    reports: list[BuildReport] = []
    earlier = dict(evidence.earlier_diagnoses(job))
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
    several_factors = options.vary or options.same_process
    turns = DIAGNOSED_IF_VARIED if several_factors else DIAGNOSED_PER_PROBLEM
    candidates = [
        [example for example in p.examples if not example.waived]
        for p in summary.problems
        if p.verdict is Verdict.NONDETERMINISTIC and options.diagnosis_seconds
        if any(not e.waived and e.standing is not Standing.ALREADY_THERE for e in p.examples)
    ]
    numbers = [each[turn].number for turn in range(turns) for each in candidates if each[turn:]]
    return numbers[:MAX_DIAGNOSED]


def why_not(build: BuildReport, options: JobOptions) -> str:
    """Says why `chosen` passed over a build that varies. It is empty for any other build."""
    found = build.diagnosis
    if not found or found.state is not DiagnosisState.SKIPPED or found.notes:
        return ""
    if build.waiver:
        return "It was not looked for, since a waiver covers this build."
    if not options.diagnosis_seconds:
        return "It was not looked for, since this job gave no time to diagnosis."
    if build.standing is Standing.ALREADY_THERE:
        return "It was not looked for, since the baseline has this problem too."
    return "It was not looked for, since only a few builds of each problem are diagnosed."


def seconds_for_next(summary: Summary, options: JobOptions, now: datetime, waiting: int) -> float:
    """Shares the time that is left among the waiting builds. The first in line may take more."""
    left = options.diagnosis_seconds - (now - (summary.finished_at or now)).total_seconds()
    return max(0, min(left, max(left / waiting, USEFUL_SECONDS)))
