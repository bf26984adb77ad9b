"""Takes in the outcomes of tasks: applies the policy, and keeps the job's summary up to date."""

from collections.abc import Iterable

from app.judging.report import judged
from app.planner import tally
from app.planner.plan import BuildTask, JobView, Plan, Stage
from workers.model.diagnosis import Diagnosis, DiagnosisState
from workers.model.results import BuildResult, Verdict


def record_results(job: JobView, results: Iterable[tuple[BuildTask, BuildResult]]) -> Plan:
    """Makes a report of each result. More runs may overturn a build's earlier report."""
    summary, reports = job.summary, []
    for task, result in results:
        earlier = job.report(task.number)
        report = judged(result, task.number, job.options.policy, summary.created_at.date())
        tally.add(summary, report, replaces=earlier)
        summary.confirming -= earlier is not None
        reports.append(report)
    return Plan(Stage.AUDIT, reports=reports)


def lost_result(job: JobView, task: BuildTask, name: str, reason: str) -> BuildResult:
    """Stands in for the result of a task that could not be carried out."""
    if (earlier := job.report(task.number)) and not task.witness:
        return earlier.model_copy(update={"notes": [f"Extra runs were lost. {reason}"]})
    return BuildResult(name=name, verdict=Verdict.ERROR, message=reason, witness=task.witness)


def record_diagnosis(job: JobView, number: int, diagnosis: Diagnosis) -> Plan:
    """Attaches a diagnosis to its build, and to the problem of which that is the example."""
    tally.add_diagnosis(job.summary, number, diagnosis)
    report = job.report(number)
    reports = [report.model_copy(update={"diagnosis": diagnosis})] if report else []
    return Plan(Stage.DIAGNOSE, reports=reports)


def lost_diagnosis(reason: str) -> Diagnosis:
    """Stands in for a diagnosis that could not be carried out."""
    return Diagnosis(state=DiagnosisState.SKIPPED, notes=[reason])
