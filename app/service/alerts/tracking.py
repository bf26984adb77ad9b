"""Keeps each branch's open problems up to date, and queues a message when there is news."""

import json
from collections.abc import Sequence
from datetime import timedelta

from sqlalchemy import select
from sqlalchemy.orm import Session

from app.model.problems import Cause, Problem, by_cause
from app.service.alerts import branches, timeline
from app.service.alerts.message import CLEAN_JOBS_TO_CLEAR, News, Raised, job_message
from app.service.store.tables import (
    Acknowledgement,
    BuildRow,
    JobRow,
    OpenProblem,
    OutboxMessage,
    now,
)
from bitcode.comparison import Impact
from workers.model.results import BuildResult, Verdict

FORGET_AFTER = timedelta(days=30)


def job_ended(session: Session, job: JobRow, public_url: str) -> None:
    """Call it inside the transaction that ends the job's diagnosis, with `job.summary` final.

    That transaction holds the project's lock, so of two jobs that end together only one has news.
    A rerun may be of any old commit, so it says nothing of its branch.
    """
    if job.rerun_of:
        return
    project = job.project
    _follow_former_ids(session, job)
    backdate(session, job)
    news = _track(session, job)
    branches.end_acknowledgements(session, project.id)
    if project.slack_webhook and (news.raised or news.cleared):
        message = job_message(project.name, job, news, public_url)
        session.add(
            OutboxMessage(project_id=project.id, job_id=job.id, payload=json.dumps(message))
        )


def backdate(session: Session, job: JobRow) -> None:
    """Corrects "first seen" for the open problems that a job which ends or stops late showed."""
    rows = _open_on(session, job.project_id, job.branch or "")
    for problem in job.summary.problems:
        if row := rows.get(problem.id):
            first = session.get_one(JobRow, row.first_job_id)
            if job.created_at < first.created_at:
                _set_first(row, timeline.first_showing(session, first, problem))


def _follow_former_ids(session: Session, job: JobRow) -> None:
    """Moves what is open or acknowledged under an earlier release's id to its present one."""
    current = {problem.id for problem in job.summary.problems}
    renamed = {old: p for p in job.summary.problems for old in p.former_ids if old not in current}
    project = job.project_id
    rows = select(OpenProblem).filter_by(project_id=project).where(OpenProblem.problem.in_(renamed))
    for row in session.scalars(rows).all():
        problem, note = renamed[row.problem], session.get(Acknowledgement, (project, row.problem))
        if note and not session.get(Acknowledgement, (project, problem.id)):
            note.problem = problem.id
        if session.get(OpenProblem, (project, row.branch, problem.id)):
            session.delete(row)
        else:
            row.problem, row.impact, row.summary = problem.id, problem.impact, problem.summary
        session.flush()


def _track(session: Session, job: JobRow) -> News:
    still_open = _open_on(session, job.project_id, job.branch or "")
    default = branches.default_branch(session, job.project_id)
    inherited = _open_on(session, job.project_id, default) if default != job.branch else {}
    mildest_first = sorted([*inherited.values(), *still_open.values()], key=lambda r: r.impact.rank)
    impacts = {name: row.impact for row in mildest_first for name in row.builds}
    shown, later = _builds_by_problem(session, job), timeline.ended_after(session, job)
    held = timeline.impacts(session, job, (n for row in still_open.values() for n in row.builds))
    acknowledged = select(Acknowledgement.problem).filter_by(project_id=job.project_id)
    quiet = set(session.scalars(acknowledged))
    news = News()
    worse: dict[str, tuple[Impact | None, int | None]] = {}
    was_open, raised = {*still_open, *inherited}, []
    for problem in job.summary.problems:
        if not (names := shown.get(problem.id)):
            continue
        row = still_open.pop(problem.id, None)
        known = [each for each in (row, inherited.get(problem.id)) if each]
        most = max((each.most_builds for each in known), default=None)
        is_news = most is None or branches.has_spread(len(names), most)
        if row is None and is_news:
            row = _open(session, job, problem, names, later)
        if row:
            _note_showing(session, row, job, names, held, later)
        if row and is_news and problem.id not in quiet:
            raised.append(problem)
            worse[problem.id] = None if known else _milder_before(problem, names, impacts), most
        else:
            news.known += 1
    familiar = _familiar(by_cause(job.summary.problems), was_open)
    news.known += len(familiar)
    for cause in by_cause(problem for problem in raised if problem.id not in familiar):
        if cause.problems[0].waived < cause.problems[0].count:
            news.raised.append(Raised(cause, *worse[cause.problems[0].id]))
    for row in still_open.values():
        if timeline.can_clear(job, session.get_one(JobRow, row.last_job_id)):
            _count_if_clean(row, job, held)
        if row.clean_jobs >= CLEAN_JOBS_TO_CLEAR:
            news.cleared.append(row)
        if row.clean_jobs >= CLEAN_JOBS_TO_CLEAR or not row.builds:
            session.delete(row)
    return news


def _open_on(session: Session, project_id: int, branch: str | None) -> dict[str, OpenProblem]:
    rows = session.scalars(select(OpenProblem).filter_by(project_id=project_id, branch=branch))
    return {row.problem: row for row in rows}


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


def _open(
    session: Session, job: JobRow, problem: Problem, names: list[str], later: Sequence[JobRow]
) -> OpenProblem | None:
    """Opens a problem, unless later jobs that ended sooner have cleared or waived it."""
    if later and not _unwaived(later[-1], problem.id, problem.impact, names):
        return None
    if timeline.count_clean(session, job, names, problem.impact, later) == CLEAN_JOBS_TO_CLEAR:
        return None
    row = OpenProblem(
        project_id=job.project_id,
        branch=job.branch or "",
        problem=problem.id,
        impact=problem.impact,
        summary=problem.summary,
        builds=[],
        most_builds=0,
        last_job_id=job.id,
    )
    _set_first(row, timeline.first_showing(session, job, problem))
    session.add(row)
    return row


def _set_first(row: OpenProblem, job: JobRow) -> None:
    row.first_job_id, row.first_commit, row.opened_at = job.id, job.commit, job.created_at


def _note_showing(
    session: Session,
    row: OpenProblem,
    job: JobRow,
    names: list[str],
    held: dict[str, Impact],
    later: Sequence[JobRow],
) -> None:
    row.most_builds = max(row.most_builds, len(names))
    if job.created_at < session.get_one(JobRow, row.last_job_id).created_at:
        return
    showing = [*names, *_not_better(row, held)]
    row.showing = list(dict.fromkeys(showing))[: timeline.MAX_REMEMBERED]
    row.builds = list(dict.fromkeys([*names, *row.builds]))[: timeline.MAX_REMEMBERED]
    row.last_job_id, row.held_at = job.id, now()
    row.clean_jobs = timeline.count_clean(session, job, row.builds, row.impact, later)
    if later and timeline.can_clear(later[-1], job):
        row.showing = _not_better(row, timeline.impacts(session, later[-1], row.builds))


def _not_better(row: OpenProblem, held: dict[str, Impact]) -> list[str]:
    return [n for n in row.current_builds if held.get(n, row.impact).rank >= row.impact.rank]


def _unwaived(job: JobRow, problem: str, impact: Impact, names: list[str]) -> list[str]:
    former = [old for each in job.summary.problems if each.id == problem for old in each.former_ids]
    waivers = [
        waiver
        for waiver in job.options.policy.waivers
        if waiver.problem in (None, problem, *former) and not waiver.expired(job.created_at.date())
    ]
    showing = (
        BuildResult(
            name=n, verdict=Verdict.NONDETERMINISTIC, problem=problem, former_problems=former
        )
        for n in names
    )
    return [b.name for b in showing if not any(w.covers(b, impact) for w in waivers)]


def _count_if_clean(row: OpenProblem, job: JobRow, held: dict[str, Impact]) -> None:
    """Updates a problem that the job did not show. It may be left with no builds."""
    names = _unwaived(job, row.problem, row.impact, row.builds)
    if now() - row.held_at > FORGET_AFTER:
        # Builds get renamed and deleted, and must not keep a problem open for ever.
        names = [name for name in names if name in held]
    kept = set(names)
    row.showing = [name for name in _not_better(row, held) if name in kept]
    row.builds = names
    if names and all(name in held for name in names):
        row.held_at = now()
        # A failure, or a difference that is as bad, could be hiding this one.
        if all(held[name].rank < row.impact.rank for name in names):
            row.clean_jobs += 1
