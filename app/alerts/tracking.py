"""Keeps each branch's open problems up to date, and queues a message when there is news."""

import json
from collections.abc import Iterable
from datetime import timedelta

from sqlalchemy import select
from sqlalchemy.orm import Session

from app.alerts.message import job_message
from app.alerts.news import CLEAN_JOBS_TO_CLEAR, News, Raised
from app.judging.problems import Cause, Problem, by_cause
from app.store.tables.alerts import OpenProblem, OutboxMessage
from app.store.tables.base import now
from app.store.tables.jobs import BuildRow, JobRow
from bitcode.comparison import Impact
from workers.model.results import BuildResult, Verdict

MAX_REMEMBERED = 1000
FORGET_AFTER = timedelta(days=30)
# A flaky fault shows in a varying number of builds, so only a leap is news.
SPREAD_FACTOR = 3
SPREAD_MARGIN = 10

_NAMES_A_QUERY = 500


def job_ended(session: Session, job: JobRow, public_url: str) -> None:
    """Call it inside the transaction that ends the job's diagnosis, with `job.summary` final.

    That transaction holds the project's lock, so of two jobs that end together only one has news.
    """
    project = job.project
    news = _track(session, job)
    if project.slack_webhook and (news.raised or news.cleared):
        message = job_message(project.name, job, news, public_url)
        session.add(
            OutboxMessage(project_id=project.id, job_id=job.id, payload=json.dumps(message))
        )


def _track(session: Session, job: JobRow) -> News:
    rows = session.scalars(
        select(OpenProblem).filter_by(project_id=job.project_id, branch=job.branch or "")
    )
    still_open = {row.problem: row for row in rows}
    mildest_first = sorted(still_open.values(), key=lambda row: row.impact.rank)
    impacts = {name: row.impact for row in mildest_first for name in row.builds}
    shown = _builds_by_problem(session, job)
    news = News()
    worse: dict[str, tuple[Impact | None, int | None]] = {}
    was_open, raised = set(still_open), []
    for problem in job.summary.problems:
        if not (names := shown.get(problem.id)):
            continue
        row = still_open.pop(problem.id, None)
        if row is None:
            raised.append(problem)
            worse[problem.id] = _milder_before(problem, names, impacts), None
            row = _opened(job, problem)
            session.add(row)
        elif len(names) >= max(row.most_builds * SPREAD_FACTOR, row.most_builds + SPREAD_MARGIN):
            raised.append(problem)
            worse[problem.id] = None, row.most_builds
        else:
            news.known += 1
        row.builds = list(dict.fromkeys([*names, *row.builds]))[:MAX_REMEMBERED]
        row.most_builds = max(row.most_builds, len(names))
        row.clean_jobs, row.last_job_id, row.held_at = 0, job.id, now()
    familiar = _familiar(by_cause(job.summary.problems), was_open)
    news.known += len(familiar)
    for cause in by_cause(problem for problem in raised if problem.id not in familiar):
        if cause.problems[0].waived < cause.problems[0].count:
            news.raised.append(Raised(cause, *worse[cause.problems[0].id]))
    held = _impacts(session, job, (name for row in still_open.values() for name in row.builds))
    for row in still_open.values():
        _count_if_clean(row, job, held)
        if row.clean_jobs >= CLEAN_JOBS_TO_CLEAR:
            news.cleared.append(row)
        if row.clean_jobs >= CLEAN_JOBS_TO_CLEAR or not row.builds:
            session.delete(row)
    return news


def _familiar(causes: list[Cause], was_open: set[str]) -> set[str]:
    """Finds the new ids that surely have the cause of an open problem, and are no worse than it."""
    familiar: set[str] = set()
    for cause in causes:
        sure = [problem for problem in cause.problems if problem.id not in cause.tentative]
        worst = max((p.impact.rank for p in sure if p.id in was_open), default=-1)
        familiar.update(p.id for p in sure if p.id not in was_open and p.impact.rank <= worst)
    return familiar


def _builds_by_problem(session: Session, job: JobRow) -> dict[str | None, list[str]]:
    shown: dict[str | None, list[str]] = {}
    for problem, name in session.execute(
        select(BuildRow.problem, BuildRow.name)
        .filter_by(job_id=job.id, verdict=Verdict.NONDETERMINISTIC)
        .where(BuildRow.waived.is_not(True))
        .order_by(BuildRow.number)
    ):
        shown.setdefault(problem, []).append(name)
    return shown


def _milder_before(problem: Problem, names: list[str], impacts: dict[str, Impact]) -> Impact | None:
    """A problem's id includes its impact, so one that gets worse comes back under a new id."""
    earlier = (impacts[name] for name in names if name in impacts)
    return next((impact for impact in earlier if impact.rank < problem.impact.rank), None)


def _opened(job: JobRow, problem: Problem) -> OpenProblem:
    return OpenProblem(
        project_id=job.project_id,
        branch=job.branch or "",
        problem=problem.id,
        impact=problem.impact,
        summary=problem.summary,
        builds=[],
        most_builds=0,
        first_job_id=job.id,
        first_commit=job.commit,
    )


def _impacts(session: Session, job: JobRow, names: Iterable[str]) -> dict[str, Impact]:
    """How much each of these builds varied, if the job has it; unknown if it did not compile."""
    wanted = list(set(names))
    found = {}
    for start in range(0, len(wanted), _NAMES_A_QUERY):
        for name, verdict, impact in session.execute(
            select(BuildRow.name, BuildRow.verdict, BuildRow.impact)
            .filter_by(job_id=job.id)
            .where(BuildRow.name.in_(wanted[start : start + _NAMES_A_QUERY]))
        ):
            steady = verdict in (Verdict.REPRODUCIBLE, Verdict.SAME, Verdict.DIFFERENT)
            found[name] = Impact.NONE if steady else impact or Impact.UNKNOWN
    return found


def _count_if_clean(row: OpenProblem, job: JobRow, held: dict[str, Impact]) -> None:
    """Updates a problem that the job did not show. It may be left with no builds."""
    waivers = [
        waiver
        for waiver in job.options.policy.waivers
        if waiver.problem in (None, row.problem) and not waiver.expired(job.created_at.date())
    ]
    showing = (
        BuildResult(name=name, verdict=Verdict.NONDETERMINISTIC, problem=row.problem)
        for name in row.builds
    )
    names = [b.name for b in showing if not any(w.covers(b, row.impact) for w in waivers)]
    if now() - row.held_at > FORGET_AFTER:
        # Builds get renamed and deleted, and must not keep a problem open for ever.
        names = [name for name in names if name in held]
    row.builds = names
    if names and all(name in held for name in names):
        row.held_at = now()
        # A failure, or a difference that is as bad, could be hiding this one.
        if all(held[name].rank < row.impact.rank for name in names):
            row.clean_jobs += 1
