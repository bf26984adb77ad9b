"""Takes in the outcomes of tasks: keeps them consistent, applies the policy, and sums them up."""

from collections.abc import Iterable

from app.job import tally
from app.job.plan import BuildTask, JobView, Plan, Stage
from app.model.baseline import OLD, Standing, standing_of
from app.model.report import BuildReport, Summary, judged
from bitcode.comparison import Finding, Impact, Kind
from workers.audit.problem import fingerprint
from workers.model.diagnosis import Diagnosis, DiagnosisState
from workers.model.results import BuildResult, RunComparison, ToolchainId, Verdict, Witness


def unpinned(summary: Summary, toolchains: Iterable[ToolchainId]) -> str | None:
    """Says why these toolchains are not the job's. A name's first result pins its digest."""
    pinned = {toolchain.name: toolchain.digest for toolchain in summary.toolchains}
    for name, digest in ((each.name, each.digest) for each in toolchains if each.digest):
        if pinned.get(name, digest) != digest:
            return (
                f"This job began with {name} at digest {pinned[name]:.12}, and this build found it "
                f"at {digest:.12}. Give every worker the same {name}, and run the job again."
            )
    return None


def accounts_for(result: BuildResult, witness: Witness) -> bool:
    """Tells whether a result is about the witness's inputs, and has counted it against them."""
    return result.inputs == witness.inputs and result.verdict is Verdict.NONDETERMINISTIC


def contradicted(earlier: BuildReport, witness: Witness, reason: str) -> BuildResult:
    """Makes the result for a contradiction between two jobs that no further runs looked into."""
    summary = f"job {witness.job} on {witness.host} got another output from the same inputs"
    finding = Finding(Kind.UNEXPLAINED, Impact.UNKNOWN, "file", "RUN", 1, summary)
    comparison = RunComparison(False, Impact.UNKNOWN, findings=(finding,))
    changes = {
        "verdict": Verdict.NONDETERMINISTIC,
        "comparison": comparison,
        "problem": fingerprint(comparison),
        "witness": witness,
        "notes": [*earlier.notes, f"The two outputs could not be compared. {reason}"],
    }
    return earlier.model_copy(update=changes)


_NOT_COMPARED = "Its worker did not compare it with the shipped files: upgrade that worker."
_ELSEWHERE = "The runs that were to do so could not be made with the same inputs and sandbox."


def record_results(job: JobView, results: Iterable[tuple[BuildTask, BuildResult]]) -> Plan:
    """Makes a report of each result. More runs may overturn a build's earlier report."""
    summary, reports = job.summary, []
    for task, result in results:
        earlier = job.report(task.number)
        if mismatch := unpinned(summary, result.toolchains):
            result = lost_result(job, task, result.name, mismatch)
        elif task.witness and not accounts_for(result, task.witness):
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
        return contradicted(earlier, task.witness, reason)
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
