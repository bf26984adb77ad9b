"""Takes in the outcomes of tasks: applies the policy, and keeps the job's summary up to date."""

from collections.abc import Iterable

from app.judging.baseline import OLD, Standing, standing_of
from app.judging.report import judged
from app.planner import consistency, tally
from app.planner.plan import BuildTask, JobView, Plan, Stage
from workers.model.diagnosis import Diagnosis, DiagnosisState
from workers.model.results import BuildResult, Verdict

_NOT_COMPARED = "Its worker did not compare it with the shipped files: upgrade that worker."
_ELSEWHERE = "The runs that were to do so could not be made with the same inputs and sandbox."


def record_results(job: JobView, results: Iterable[tuple[BuildTask, BuildResult]]) -> Plan:
    """Makes a report of each result. More runs may overturn a build's earlier report."""
    summary, reports = job.summary, []
    for task, result in results:
        earlier = job.report(task.number)
        if mismatch := consistency.unpinned(summary, result.toolchains):
            result = lost_result(job, task, result.name, mismatch)
        elif task.witness and not consistency.accounts_for(result, task.witness):
            result = lost_result(job, task, result.name, _ELSEWHERE)
        elif job.options.against_shipped and result.verdict is Verdict.REPRODUCIBLE:
            result = lost_result(job, task, result.name, _NOT_COMPARED)
        report = judged(result, task.number, job.options.policy, summary.created_at.date())
        if job.options.baseline:
            report.standing = standing_of(result, job.baseline(task.number))
            report.new = report.standing is Standing.NEW
            missing = report.shipped is not None and report.shipped.lacks_a_file
            report.passed |= (
                report.standing in OLD and report.comparison is not None and not missing
            )
        tally.add(summary, report, replaces=earlier, job_notes=job.options.notes)
        summary.confirming -= earlier is not None
        reports.append(report)
    return Plan(Stage.AUDIT, reports=reports)


def lost_result(job: JobView, task: BuildTask, name: str, reason: str) -> BuildResult:
    """Stands in for the result of a task that could not be carried out."""
    earlier = job.report(task.number)
    if earlier is None:
        return BuildResult(name=name, verdict=Verdict.ERROR, message=reason)
    if task.witness:
        return consistency.contradicted(earlier, task.witness, reason)
    return earlier.model_copy(update={"notes": [*earlier.notes, f"Extra runs were lost. {reason}"]})


def record_diagnosis(job: JobView, number: int, diagnosis: Diagnosis) -> Plan:
    """Attaches a diagnosis to its build, and to the problem of which that is the example."""
    tally.add_diagnosis(job.summary, number, diagnosis)
    report = job.report(number)
    found = {} if diagnosis.known is None else {"known": diagnosis.known}
    reports = [report.model_copy(update={"diagnosis": diagnosis, **found})] if report else []
    return Plan(Stage.DIAGNOSE, reports=reports)


def lost_diagnosis(reason: str) -> Diagnosis:
    """Stands in for a diagnosis that could not be carried out."""
    return Diagnosis(state=DiagnosisState.SKIPPED, notes=[reason])
