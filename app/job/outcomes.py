"""Takes in the outcomes of tasks: keeps them consistent, applies the policy, and sums them up."""

from collections.abc import Iterable, Sequence

from app.history.baseline import standing_of, standing_of_difference
from app.job import tally
from app.job.plan import BuildTask, JobView, Plan, Stage
from app.model.baseline import OLD, BaselineBuild, Standing
from app.model.report import BuildReport, Summary, judged
from app.model.scope import Coverage
from bitcode.comparison import Finding, Impact, Kind
from workers.audit.problem import fingerprint
from workers.model.diagnosis import Diagnosis
from workers.model.notes import Note, NoteKind
from workers.model.results import (
    BuildResult,
    Counterpart,
    RunComparison,
    RunStatus,
    ToolchainId,
    Verdict,
    Witness,
)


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
    note = Note(kind=NoteKind.CONTRADICTION_NOT_COMPARED, reason=reason)
    changes = {
        "verdict": Verdict.NONDETERMINISTIC,
        "comparison": comparison,
        "problem": fingerprint(comparison),
        "witness": witness,
        "note_facts": [*earlier.note_facts, note],
    }
    return earlier.model_copy(update=changes)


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
        report = judged(result, task.number, job.options.policy, summary.created_at.date())
        if job.options.coverage:
            _apply_ships(report, job.options.coverage)
        if job.options.baseline:
            _apply_baseline(report, job.baseline(task.number))
        tally.add(summary, report, replaces=earlier, job_notes=job.options.notes)
        summary.confirming -= earlier is not None
        reports.append(report)
    return Plan(Stage.AUDIT, reports=reports)


def _apply_ships(build: BuildReport, coverage: Coverage) -> None:
    """Lets a build vary if no file that `--ships` names differs because of it."""
    if not coverage.ships or build.verdict is not Verdict.NONDETERMINISTIC:
        return
    written = [{(o.path, o.digest) for o in run.final_outputs()} for run in build.runs]
    unsteady = set().union(*written) - set.intersection(*written) if written else set()
    spoiled = {*(path for path, _ in unsteady), *build.affects}
    always_ran = all(run.status is RunStatus.OK for run in build.runs)
    if spoiled and always_ran and not any(map(coverage.is_final, spoiled)):
        build.spares_what_ships = True
        _excuse(build, [d.problem.startswith(Counterpart.ITSELF) for d in build.differences])


def _apply_baseline(build: BuildReport, before: BaselineBuild | None) -> None:
    build.standing = standing_of(build, before)
    build.new = build.standing is Standing.NEW
    standings = [standing_of_difference(build, each, before) for each in build.differences]
    for ruling, standing in zip(build.rulings, standings, strict=False):
        ruling.standing = standing
    _excuse(build, [standing in OLD for standing in standings])


def _excuse(build: BuildReport, excused: Sequence[bool]) -> None:
    """Lets some of a build's differences pass. Nothing excuses a shipped file that is missing."""
    if not (excused and build.comparison) or (build.shipped and build.shipped.lacks_a_file):
        return
    for ruling, is_excused in zip(build.rulings, excused, strict=False):
        ruling.passed |= is_excused
    build.passed |= all(ruling.passed for ruling in build.rulings) if build.rulings else excused[0]
    if build.passed and not build.waiver:
        build.waiver = next((ruling.waiver for ruling in build.rulings if ruling.waiver), None)


def lost_result(job: JobView, task: BuildTask, name: str, reason: str) -> BuildResult:
    """Stands in for the result of a task that could not be carried out."""
    earlier = job.report(task.number)
    if earlier is None:
        return BuildResult(name=name, verdict=Verdict.ERROR, message=reason)
    if task.witness:
        return contradicted(earlier, task.witness, reason)
    note = Note(kind=NoteKind.EXTRA_RUNS_LOST, reason=reason)
    return earlier.model_copy(update={"note_facts": [*earlier.note_facts, note]})


def record_diagnosis(job: JobView, number: int, diagnosis: Diagnosis) -> Plan:
    """Attaches a diagnosis to its build, and to the problem of which that is the example."""
    tally.add_diagnosis(job.summary, number, diagnosis)
    report = job.report(number)
    varies = report is not None and report.verdict is Verdict.NONDETERMINISTIC
    found = {"known": diagnosis.known} if varies and diagnosis.known is not None else {}
    reports = [report.model_copy(update={"diagnosis": diagnosis, **found})] if report else []
    return Plan(Stage.DIAGNOSE, reports=reports)


def lost_diagnosis(reason: str) -> Diagnosis:
    """Stands in for a diagnosis that could not be carried out."""
    return Diagnosis.skipped(NoteKind.DIAGNOSIS_LOST, reason)


def late_diagnosis() -> Diagnosis:
    """Stands in for a diagnosis whose turn came after the job's time for them was used up."""
    return Diagnosis.skipped(NoteKind.TURN_TOO_LATE)
