"""Drives the planner: queues its tasks in batches, stores their results, and asks what follows.

Everything here runs inside `Service.changing`.
"""

import logging
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence

from sqlalchemy import func, insert, select
from sqlalchemy.orm import Session, undefer
from sqlalchemy.orm.attributes import flag_modified

from app.history.evidence import Memory
from app.history.evidence_store import EvidenceStore
from app.job import confirm, outcomes
from app.job.plan import BuildState, BuildTask, Plan, Stage
from app.job.stages import next_plan
from app.model.baseline import BaselineBuild
from app.model.report import BuildReport, JobState
from app.service import trees
from app.service.context import RefusalError, Service
from app.service.evidence import ProjectDatabase
from app.service.problems import job_ended
from app.service.queries import read_reports, report_pages
from app.service.store.tables import (
    Batch,
    BatchKind,
    BuildRow,
    ComparisonRow,
    JobRow,
    ReductionRow,
    now,
)
from bitcode.comparison import Comparison, Finding, Impact, Kind
from workers.model.diagnosis import ReductionOutcome
from workers.model.request import Build
from workers.model.results import BuildResult
from workers.settings import Settings
from workers.sources.index import SourceIndex
from workers.tasks.protocol import Outcome

log = logging.getLogger(__name__)

MAX_BATCH_BUILDS = 50
"""Enough builds to make a sandbox and a round trip cheap, and few enough to take turns often."""
_FEWEST_BATCHES = 12
_RETRY_AFTER = 30
_KINDS = {Stage.CONFIRM: BatchKind.CONFIRM, Stage.DIAGNOSE: BatchKind.DIAGNOSE}


class StoredJob:
    """The planner's `JobView` of a job in the database. Only `advance` saves its summary."""

    def __init__(self, session: Session, row: JobRow) -> None:
        self.session, self.row = session, row
        self.options, self.stage = row.options, row.stage
        self.summary = row.summary
        store = EvidenceStore(ProjectDatabase(session, row.project_id), now(), row.project_id)
        self.memory = Memory(store, row.id, self.options, self.load, self._sources)
        self._service: Service | None = None
        self._loaded: dict[int, BuildRow] = {}

    def builds(self) -> Iterator[BuildState]:
        row = BuildRow
        outcome = (row.verdict, row.run_count, row.standing, row.baseline)
        query = select(row.number, row.name, row.needs, *outcome).filter_by(job_id=self.row.id)
        found = self.session.execute(query.order_by(row.number)).all()
        for number, name, needs, verdict, runs, standing, baseline in found:
            toolchains = tuple(needs.split())
            yield BuildState(number, name, toolchains, verdict, runs or 0, standing, baseline)

    def report(self, number: int) -> BuildReport | None:
        return self._build(number).report

    def baseline(self, number: int) -> BaselineBuild | None:
        return self._build(number).baseline

    def reports(self) -> Iterator[BuildReport]:
        self.session.flush()
        for page in report_pages(self.summary.total):
            yield from read_reports(self.session, self.row.id, page)

    def flaky_names(self) -> Collection[str]:
        return self.memory.store.flaky_names()

    def store(self, plan: Plan) -> None:
        for report in plan.reports:
            self._build(report.number).report = report
        for task in plan.tasks:
            if task.witness:
                self._build(task.number).witness = task.witness
        add_batches(self.session, self.row, plan)

    def advance(self, service: Service) -> None:
        """Plans stage after stage until one has work for the workers, and saves the job."""
        row, batches = self.row, select(Batch.id).filter_by(job_id=self.row.id).limit(1)
        self._service = service
        while not self.session.scalar(batches) and (plan := next_plan(self, now())):
            self.store(plan)
        self.memory.store.renew()
        is_over = self.stage is Stage.ALERT and row.stage is not Stage.ALERT
        row.stage = self.stage
        flag_modified(row, "summary")  # The planner changes it in place.
        if self.summary.state is JobState.DONE and row.state is not JobState.DONE:
            row.state, row.passed = JobState.DONE, self.summary.passed
            row.finished_at = self.summary.finished_at
            log.info("job %s", "passed" if row.passed else "did not pass", extra={"job": row.id})
        if is_over:
            job_ended(self.session, row, service.settings.public_url)

    def hold(self, rows: Iterable[BuildRow]) -> None:
        """Keeps these rows at hand, so that the planner's questions about them need no query."""
        self._loaded = {row.number: row for row in rows}

    def _build(self, number: int) -> BuildRow:
        return self._loaded.get(number) or self.session.get_one(BuildRow, (self.row.id, number))

    def load(self, numbers: Sequence[int]) -> list[Build]:
        """Gives builds' definitions, and holds their rows."""
        if not self._loaded.keys() >= set(numbers):
            self.hold(_rows(self.session, self.row.id, numbers))
        return [self._loaded[number].definition for number in numbers]

    def _sources(self) -> SourceIndex | None:
        listing = self._service and trees.load(self._service, self.row.project_id, self.row.listing)
        return listing.index() if listing else None


def check_room(session: Session, settings: Settings, project_id: int, builds: int) -> None:
    """Refuses more work if the project's share of the queue is full."""
    queued, jobs = session.execute(
        select(
            func.coalesce(func.sum(Batch.size), 0),
            func.count(Batch.job_id.distinct()) + func.count() - func.count(Batch.job_id),
        ).where(Batch.project_id == project_id)
    ).one()
    # An empty queue takes any job that is small enough to be a job, or it would wait for ever.
    if queued and queued + builds > settings.max_queued_builds:
        full = f"{queued:,} builds queued, and may have {settings.max_queued_builds:,}"
    elif jobs >= settings.max_queued_jobs:
        full = f"{jobs:,} unfinished jobs and comparisons, which is its limit"
    else:
        return
    raise RefusalError(429, "queue_full", f"this project has {full}", _RETRY_AFTER)


def add_batches(session: Session, job: JobRow, plan: Plan) -> None:
    """Queues a plan's tasks. Those of one batch need the same toolchains."""
    kind = _KINDS.get(plan.stage, BatchKind.AUDIT)
    # Batches are served in order, and each diagnosis is one, so those keep the plan's order.
    alone = kind is BatchKind.DIAGNOSE
    size = max(1, min(MAX_BATCH_BUILDS, len(plan.tasks) // _FEWEST_BATCHES))
    groups: defaultdict[tuple[str, int], list[list[object]]] = defaultdict(list)
    for task in plan.tasks:
        entry = [task.number, task.up_to, *task.evidence]
        groups[" ".join(task.toolchains), alone and task.number].append(entry)
    shared = {"project_id": job.project_id, "job_id": job.id, "kind": kind}
    rows = [
        {**shared, "needs": needs, "builds": builds, "size": len(builds)}
        for (needs, _), group in groups.items()
        for builds in (group[start : start + size] for start in range(0, len(group), size))
    ]
    if rows:
        session.execute(insert(Batch), rows)


def tasks_of(session: Session, batch: Batch) -> list[tuple[BuildTask, BuildRow]]:
    """Loads a batch's builds in one query. While the caller holds them, they need no other."""
    up_to = {entry[0]: entry[1] for entry in batch.builds}
    ids = {entry[0]: tuple(entry[2:]) for entry in batch.builds}
    rows = _rows(session, batch.job_id, up_to)
    return [
        (BuildTask(r.number, tuple(r.needs.split()), up_to[r.number], r.witness, ids[r.number]), r)
        for r in rows
    ]


def _rows(session: Session, job_id: str | None, numbers: Collection[int]) -> Sequence[BuildRow]:
    query = select(BuildRow).where(BuildRow.job_id == job_id, BuildRow.number.in_(numbers))
    return session.scalars(query.options(undefer("*")).order_by(BuildRow.number)).all()


def record(service: Service, session: Session, batch: Batch, outcome: Outcome) -> None:
    """Stores an outcome, and deletes its batch in the same transaction so that it counts once."""
    session.delete(batch)
    if batch.kind is BatchKind.COMPARE and outcome.comparison:
        pair = session.get_one(ComparisonRow, batch.comparison_id)
        pair.result, pair.impact = outcome.comparison, outcome.comparison.impact
        return
    if batch.kind is BatchKind.REDUCE and outcome.reduction:
        session.get_one(ReductionRow, batch.id).outcome = outcome.reduction
        return
    if batch.kind is BatchKind.DIAGNOSE and outcome.diagnosis:
        job = _job_of(session, batch)
        job.store(plan := outcomes.record_diagnosis(job, batch.builds[0][0], outcome.diagnosis))
        for report in plan.reports:
            job.memory.remember_diagnosis(report, outcome.diagnosis)
    elif batch.kind in (BatchKind.AUDIT, BatchKind.CONFIRM) and outcome.results:
        job = _job_of(session, batch)
        _record_results(job, batch, outcome.results)
    else:
        raise RefusalError(422, "bad_outcome", "the outcome does not fit this kind of batch")
    job.advance(service)


def give_up(service: Service, session: Session, batch: Batch, reason: str) -> None:
    """Ends a batch that no worker finished."""
    log.error("gave up: %s", reason, extra={"job": batch.job_id, "batch": batch.id})
    if batch.kind is BatchKind.COMPARE:
        finding = Finding(Kind.UNEXPLAINED, Impact.UNKNOWN, "", "", 0, reason)
        outcome = Outcome(comparison=Comparison(False, Impact.UNKNOWN, findings=(finding,)))
    elif batch.kind is BatchKind.REDUCE:
        outcome = Outcome(reduction=ReductionOutcome(error=reason))
    elif batch.kind is BatchKind.DIAGNOSE:
        outcome = Outcome(diagnosis=outcomes.lost_diagnosis(reason))
    else:
        job, tasks = _job_of(session, batch), tasks_of(session, batch)
        outcome = Outcome(results=[outcomes.lost_result(job, t, r.name, reason) for t, r in tasks])
    record(service, session, batch, outcome)


def _job_of(session: Session, batch: Batch) -> StoredJob:
    return StoredJob(session, session.get_one(JobRow, batch.job_id))


def _record_results(job: StoredJob, batch: Batch, results: Sequence[BuildResult]) -> None:
    loaded = tasks_of(job.session, batch)
    if [result.name for result in results] != [row.name for _, row in loaded]:
        raise RefusalError(422, "bad_outcome", "the results are not those of this batch's builds")
    tasks = [task for task, _ in loaded]
    job.hold(row for _, row in loaded)
    if job.options.reuse:
        job.memory.explain_misses(zip((task.number for task in tasks), results, strict=True))
    plan = outcomes.record_results(job, zip(tasks, results, strict=True))
    job.store(plan)
    witnesses = job.memory.remember([*plan.reports], batch.worker_id)
    found = [(task, witnesses[task.number]) for task in tasks if task.number in witnesses]
    job.store(confirm.plan_contradicted(job, found))
