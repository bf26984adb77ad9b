"""Records what a batch found, and moves its job on: more runs, the verdict, then diagnosis.

Every function here runs inside `Service.changing`.
"""

import logging
from collections.abc import Sequence

from sqlalchemy import select
from sqlalchemy.orm import Session, undefer

import bitcode
from app.alerts.tracking import job_ended
from app.judging import followup, tally
from app.judging.report import JobState, Summary, judged
from app.service import history
from app.service.batching import Item, add_batches
from app.service.context import Service
from app.service.errors import RefusalError
from app.store.tables.base import now
from app.store.tables.jobs import BuildRow, ComparisonRow, Job
from app.store.tables.work import Batch, BatchKind
from bitcode.comparison import Comparison, Finding, Impact, Kind
from workers.model.diagnosis import Diagnosis, DiagnosisState
from workers.model.results import BuildResult, Verdict
from workers.tasks.protocol import Outcome

log = logging.getLogger(__name__)

WITNESS_RUNS = 16
"""How often a build may run in search of the output that an earlier job saw."""


def rows_of(session: Session, batch: Batch) -> Sequence[BuildRow]:
    numbers = [number for number, _ in batch.builds]
    return session.scalars(
        select(BuildRow)
        .where(BuildRow.job_id == batch.job_id, BuildRow.number.in_(numbers))
        .options(undefer("*"))
        .order_by(BuildRow.number)
    ).all()


def record(service: Service, session: Session, batch: Batch, outcome: Outcome) -> None:
    """Deletes the batch in the same transaction, so no outcome is ever recorded twice."""
    session.delete(batch)
    if batch.kind is BatchKind.COMPARE and outcome.comparison:
        session.get_one(ComparisonRow, batch.comparison_id).result = outcome.comparison
    elif batch.kind is BatchKind.DIAGNOSE and outcome.diagnosis:
        _record_diagnosis(session, batch, outcome.diagnosis)
    elif batch.kind in (BatchKind.AUDIT, BatchKind.CONFIRM) and outcome.results:
        _record_results(service, session, batch, outcome.results)
    else:
        raise RefusalError(422, "bad_outcome", "the outcome does not fit this kind of batch")


def give_up(service: Service, session: Session, batch: Batch, reason: str) -> None:
    """Ends a batch that no worker finished."""
    log.error("gave up: %s", reason, extra={"job": batch.job_id, "batch": batch.id})
    if batch.kind is BatchKind.COMPARE:
        finding = Finding(Kind.UNEXPLAINED, Impact.UNKNOWN, "", "", 0, reason)
        outcome = Outcome(comparison=Comparison(False, Impact.UNKNOWN, findings=(finding,)))
    elif batch.kind is BatchKind.DIAGNOSE:
        outcome = Outcome(diagnosis=Diagnosis(state=DiagnosisState.SKIPPED, notes=[reason]))
    else:
        outcome = Outcome(results=[_unfinished(row, reason) for row in rows_of(session, batch)])
    record(service, session, batch, outcome)


def _unfinished(row: BuildRow, reason: str) -> BuildResult:
    if row.report and not row.witness:
        return row.report.model_copy(update={"notes": [f"Extra runs were lost. {reason}"]})
    return BuildResult(name=row.name, verdict=Verdict.ERROR, message=reason, witness=row.witness)


def _record_results(
    service: Service, session: Session, batch: Batch, results: Sequence[BuildResult]
) -> None:
    job = session.get_one(Job, batch.job_id)
    rows = rows_of(session, batch)
    if [result.name for result in results] != [row.name for row in rows]:
        raise RefusalError(422, "bad_outcome", "the results are not those of this batch's builds")
    summary = job.summary.model_copy(deep=True)
    builds = []
    for row, result in zip(rows, results, strict=True):
        build = judged(result, row.number, job.options.policy, job.created_at.date())
        tally.add(summary, build, replaces=row.report)
        row.report, row.verdict, row.problem = build, build.verdict, build.problem
        row.impact = build.comparison.impact if build.comparison else None
        row.passed, row.waived = build.passed, build.waiver is not None
        row.run_count = len(build.runs)
        builds.append(build)
    if batch.kind is BatchKind.CONFIRM:
        summary.confirming -= batch.size

    witnesses = history.remember(session, job, builds)
    contradicted = [row for row in rows if row.number in witnesses and not row.witness]
    for row in contradicted:
        row.witness = witnesses[row.number]
    _confirm(session, job, summary, [Item(r.number, r.needs, WITNESS_RUNS) for r in contradicted])

    if not _has_batches(session, job) and not job.confirmed:
        job.confirmed = True
        _confirm(session, job, summary, _suspects(session, job, summary))
    job.summary = summary
    if not _has_batches(session, job):
        _finish(service, session, job)


def _has_batches(session: Session, job: Job) -> bool:
    return session.scalar(select(Batch.id).where(Batch.job_id == job.id).limit(1)) is not None


def _confirm(session: Session, job: Job, summary: Summary, items: Sequence[Item]) -> None:
    add_batches(session, job, BatchKind.CONFIRM, items)
    summary.confirming += len(items)


def _suspects(session: Session, job: Job, summary: Summary) -> list[Item]:
    if not summary.suspects:
        return []
    clean = session.execute(
        select(BuildRow.number, BuildRow.needs, BuildRow.run_count)
        .where(BuildRow.job_id == job.id, BuildRow.verdict == Verdict.REPRODUCIBLE)
        .order_by(BuildRow.number)
    )
    rows = [row for row in clean if followup.is_suspect(summary, row.needs.split())]
    totals = followup.more_runs(job.options, [row.run_count for row in rows])
    return [
        Item(row.number, row.needs, total)
        for row, total in zip(rows, totals, strict=True)
        if total > row.run_count
    ]


def _finish(service: Service, session: Session, job: Job) -> None:
    summary = job.summary.model_copy(deep=True)
    reports = select(BuildRow.report).where(BuildRow.job_id == job.id).order_by(BuildRow.number)
    builds = session.scalars(reports.execution_options(yield_per=500)) if job.options.lint else ()
    facts = (facts for build in builds if build for facts in build.lint_facts)
    tally.finish(summary, bitcode.lint(facts), now())
    for number in followup.to_diagnose(summary, job.options):
        row = session.get_one(BuildRow, (job.id, number))
        _set_diagnosis(row, summary, Diagnosis(state=DiagnosisState.PENDING))
        add_batches(session, job, BatchKind.DIAGNOSE, [Item(number, row.needs)])
        summary.diagnosing = True
    job.summary = summary
    job.state, job.passed, job.finished_at = JobState.DONE, summary.passed, summary.finished_at
    job_ended(session, job, service.settings.public_url)
    log.info("job %s", "passed" if job.passed else "did not pass", extra={"job": job.id})


def _record_diagnosis(session: Session, batch: Batch, diagnosis: Diagnosis) -> None:
    job = session.get_one(Job, batch.job_id)
    summary = job.summary.model_copy(deep=True)
    for row in rows_of(session, batch):
        _set_diagnosis(row, summary, diagnosis)
    summary.diagnosing = _has_batches(session, job)
    job.summary = summary


def _set_diagnosis(row: BuildRow, summary: Summary, diagnosis: Diagnosis) -> None:
    row.report = row.report and row.report.model_copy(update={"diagnosis": diagnosis})
    tally.add_diagnosis(summary, row.number, diagnosis)
