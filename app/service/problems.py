"""Keeps each branch's open problems and people's notes on them, and queues an alert for news.

The rules are in `app.history.branches`. Every change is made under the project's lock, so of two
jobs that end together only one has news.
"""

import json
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from datetime import timedelta
from functools import partial

from sqlalchemy import delete, func, or_, select
from sqlalchemy.orm import Session

from app.history import branches as rules
from app.history.branches import BranchState, BuildProblem, EndedJob, Opening, Sample
from app.history.changes import BuildFacts
from app.model.baseline import KnownDifference
from app.model.problems import Example, Problem, by_cause
from app.model.report import JobState
from app.reports.build_phrases import chain_steps
from app.service import branches
from app.service.alerts import Cleared, News, Raised, job_message
from app.service.context import NotFoundError, RefusalError, Service
from app.service.store.tables import (
    Acknowledgement,
    BuildProblemRow,
    BuildRow,
    JobRow,
    OutboxMessage,
    Project,
    now,
)
from workers.model.results import Counterpart, Verdict

MAX_NOTE = 500
MAX_NOTES = 100
LAPSE_AFTER = timedelta(days=30)


def job_ended(session: Session, job: JobRow, public_url: str) -> None:
    """Call it inside the transaction that ends the job's diagnosis, with `job.summary` final."""
    if job.rerun_of:
        return
    news, project = _count(session, job), job.project
    _sum_up_commit(session, job)
    if project.slack_webhook and (news.raised or news.cleared):
        message = job_message(project.name, job, news, public_url)
        session.add(
            OutboxMessage(project_id=project.id, job_id=job.id, payload=json.dumps(message))
        )


def backdate(session: Session, job: JobRow) -> None:
    """Counts a cancelled job. It opens nothing, but it can be the first to show a problem."""
    if not job.rerun_of:
        _count(session, job)


def _count(session: Session, job: JobRow) -> News:
    """Adds a job's results to its branch's problems, and gives what has changed."""
    project, default = job.project_id, branches.default_branch(session, job.project_id)
    before = branches.load_problems(session, project, job.branch)
    rosters = branches.Rosters(session)
    varying = select(BuildRow.name).filter_by(job_id=job.id, verdict=Verdict.NONDETERMINISTIC)
    differing = set(session.scalars(varying))
    ended = _ended(session, job, differing | {build for build, _ in before}, rosters)
    later = [_ended(session, each, differing, rosters) for each in _counted_since(session, job)]
    after = rules.after_job(before, ended, later)

    kin = rules.kinship(by_cause(job.summary.problems))
    on_default: BranchState = {}
    shown = [after[key] for key in ended.shown() if key in after and after[key].confirmed]
    if default and job.branch == default:
        after = {key: replace(e, inherited=False) if e.inherited else e for key, e in after.items()}
        _take_over(session, project, default, shown)
    elif default and not ended.cancelled:
        on_default = branches.load_problems(session, project, default)
        unchanged = partial(_unchanged, session, job, [default])
        after |= rules.beside_default(shown, job.id, on_default, kin, unchanged)
    branches.store_problems(session, project, job.branch, before, after)
    _end_acknowledgements(session, project)

    unchanged = partial(_unchanged, session, job, [job.branch, default or job.branch])
    opened = rules.openings(before, after, on_default, kin, unchanged)
    quiet = set(session.scalars(select(Acknowledgement.problem).filter_by(project_id=project)))
    raised = _raised(
        session, job, ended, [each for each in opened if each.problem.problem not in quiet]
    )
    cleared = [_cleared(session, builds) for builds in rules.clearings(before, after, ended)]
    told = {problem.id for each in raised for problem in each.cause.problems}
    return News(raised, cleared, len({each.problem for each in shown if not each.waived} - told))


def _ended(
    session: Session, job: JobRow, names: Collection[str], rosters: branches.Rosters
) -> EndedJob:
    """Reads what a job found of these builds."""
    found = branches.latest_results(session, [job.id], names)
    samples = {
        name: Sample(each.number or 0, compared=bool(each.verdict and not each.verdict.is_trouble))
        for name, each in found.items()
    }
    listed = {problem.id for problem in job.summary.problems}
    varying = (each for each in found.values() if each.verdict is Verdict.NONDETERMINISTIC)
    for report in branches.reports_of(session, varying):
        own = (d for d in report.differences if d.counterpart is Counterpart.ITSELF)
        # With --ships, the user has said that no other file matters.
        if not report.spares_what_ships:
            differences = [KnownDifference.of(each) for each in own if each.problem in listed]
            samples[report.name] = Sample(report.number, True, differences)
    return EndedJob(
        job.id,
        job.created_at,
        samples,
        partial(rosters.lacks, job.id),
        job.options.policy,
        published=job.summary.published,
        rebuilt=job.summary.coverage is not None,
        cancelled=job.state is JobState.CANCELLED,
        partial=job.options.partial,
    )


def _counted_since(session: Session, job: JobRow) -> Sequence[JobRow]:
    """Lists the branch's jobs that were submitted after this one and ended before it."""
    query = select(JobRow).where(
        *branches.on_branch(job.project_id, job.branch),
        JobRow.created_at > job.created_at,
        or_(branches.IS_COUNTED, JobRow.state == JobState.CANCELLED),
    )
    return session.scalars(query.order_by(JobRow.created_at)).all()


def _unchanged(
    session: Session, job: JobRow, places: Iterable[str | None], names: Collection[str]
) -> set[str]:
    """Picks the builds that have the identity of their latest other result on these branches."""
    jobs: list[str] = []
    for branch in dict.fromkeys(places):
        conditions = [*branches.on_branch(job.project_id, branch)]
        if branch == job.branch:
            conditions.append(JobRow.created_at < job.created_at)
        jobs += session.scalars(branches.finished_jobs(*conditions))
    ours = branches.latest_results(session, [job.id], names)
    earlier = branches.latest_results(session, jobs, names)
    return {n for n, each in earlier.items() if n in ours and _same_identity(each, ours[n])}


def _same_identity(a: BuildFacts, b: BuildFacts) -> bool:
    return a.inputs is not None and a.inputs == b.inputs


def _take_over(
    session: Session, project_id: int, default: str, shown: Iterable[BuildProblem]
) -> None:
    """Marks as inherited the problems that other branches share with the default branch."""
    theirs = [each for each in shown if each.is_present]
    keys, row = {each.key for each in theirs}, BuildProblemRow
    query = select(row.branch, row.build, row.problem).filter_by(
        project_id=project_id, is_open=True
    )
    elsewhere = session.execute(query.where(row.branch != default)).all() if keys else ()
    for branch in {branch for branch, build, problem in elsewhere if (build, problem) in keys}:
        before = branches.load_problems(session, project_id, branch)
        shared = rules.already_there(before.values(), theirs, {}, lambda _: ())
        after = before | {key: replace(before[key], inherited=True) for key in shared}
        branches.store_problems(session, project_id, branch, before, after)


def _raised(
    session: Session, job: JobRow, ended: EndedJob, opened: Iterable[Opening]
) -> list[Raised]:
    """Groups the builds that are news by cause."""
    by_problem: dict[str, list[Opening]] = {}
    shown = ended.shown()
    for each in opened:
        if each.problem.key in shown:
            by_problem.setdefault(each.problem.problem, []).append(each)
    problems = [
        _narrowed(problem, {o.problem.build: ended.samples[o.problem.build] for o in openings})
        for problem in job.summary.problems
        if (openings := by_problem.get(problem.id))
    ]
    raised = []
    for cause in by_cause(problems):
        milder = (each.impact_before for each in by_problem[cause.problems[0].id])
        example = session.get_one(BuildRow, (job.id, cause.problems[0].examples[0].number)).report
        chain = chain_steps(example) if example else []
        raised.append(Raised(cause, next(filter(None, milder), None), chain))
    return raised


def _narrowed(problem: Problem, builds: dict[str, Sample]) -> Problem:
    """Gives a job's account of a problem as if only these builds had it."""
    known = {example.name: example for example in problem.examples if example.name in builds}
    names = [*known, *(name for name in builds if name not in known)][: len(problem.examples)]
    examples = [known.get(n) or Example(number=builds[n].number, name=n) for n in names]
    is_first = examples[0].number == problem.examples[0].number
    narrowed = {
        "count": len(builds),
        "waived": 0,
        "old": 0,
        "unshipped": 0,
        "failing": min(problem.failing, len(builds)),
        "examples": examples,
        "diagnosis": problem.diagnosis if is_first else examples[0].diagnosis,
    }
    return problem.model_copy(update=narrowed)


def _cleared(session: Session, builds: Sequence[BuildProblem]) -> Cleared:
    problems = session.get_one(JobRow, builds[0].last_job_id).summary.problems
    summary = next(each.summary for each in problems if each.id == builds[0].problem)
    return Cleared(builds[0].problem, summary, sorted(each.build for each in builds))


def _sum_up_commit(session: Session, job: JobRow) -> None:
    """Counts the latest verdict of each build over the jobs of one commit, such as its shards."""
    same_commit = (*branches.on_branch(job.project_id, job.branch), JobRow.commit == job.commit)
    jobs = session.scalars(branches.finished_jobs(*same_commit)).all() if job.commit else ()
    if len(jobs) > 1:
        builds = select(BuildRow.name, BuildRow.verdict).join(JobRow).where(JobRow.id.in_(jobs))
        verdicts = dict(session.connection().execute(builds.order_by(JobRow.created_at)).all())
        counts = Counter(filter(None, verdicts.values()))
        session.get_one(JobRow, jobs[0]).commit_counts = dict(counts)


def lapse_idle(session: Session, project_id: int) -> None:
    """Closes, without a message, the problems of other branches that no longer get jobs."""
    default = branches.default_branch(session, project_id) or ""
    recent = select(func.coalesce(JobRow.branch, "")).filter_by(
        project_id=project_id, rerun_of=None
    )
    active = session.scalars(recent.where(JobRow.created_at > now() - LAPSE_AFTER).distinct())
    for branch in {*branches.branches_with_problems(session, project_id)} - {default, *active}:
        session.execute(delete(BuildProblemRow).filter_by(project_id=project_id, branch=branch))
    _end_acknowledgements(session, project_id)


def acknowledge(service: Service, project_id: int, problem: str, note: str, author: str) -> None:
    """Adds a note, which quiets Slack about an open problem until it closes."""
    note = note.strip()
    if not 0 < len(note) <= MAX_NOTE or "\0" in note:
        raise RefusalError(422, "bad_request", f"write a note of up to {MAX_NOTE} characters")
    with service.changing(project_id) as session:
        key = {"project_id": project_id, "problem": problem}
        if not session.scalar(select(BuildProblemRow.id).filter_by(**key, is_open=True).limit(1)):
            raise NotFoundError("open problem")
        notes = session.scalars(select(Acknowledgement).filter_by(**key)).all()
        if any((each.note, each.author) == (note, author) for each in notes):
            return  # A double click.
        if len(notes) >= MAX_NOTES:
            raise RefusalError(409, "too_many", f"a problem has at most {MAX_NOTES} notes")
        session.add(Acknowledgement(**key, note=note, author=author))


def withdraw(service: Service, project_id: int, note_id: int) -> None:
    with service.changing(project_id) as session:
        session.execute(delete(Acknowledgement).filter_by(project_id=project_id, id=note_id))


def _end_acknowledgements(session: Session, project_id: int) -> None:
    """Deletes the notes on problems that are open nowhere, so that one that returns is news."""
    still_open = select(BuildProblemRow.problem).filter_by(project_id=project_id, is_open=True)
    ours = delete(Acknowledgement).filter_by(project_id=project_id)
    session.execute(ours.where(Acknowledgement.problem.not_in(still_open)))


def set_default_branch(service: Service, project_id: int, branch: str) -> None:
    with service.changing(project_id) as session:
        jobs = select(JobRow.id).filter_by(project_id=project_id, branch=branch)
        if "\0" in branch or not session.scalar(jobs.limit(1)):
            raise NotFoundError("branch")
        session.get_one(Project, project_id).default_branch = branch
        _follow_default(session, project_id, branch)


def _follow_default(session: Session, project_id: int, default: str) -> None:
    """Decides anew what each branch inherits, once another branch has become the default."""
    for branch in branches.branches_with_problems(session, project_id, inherited=True):
        before = branches.load_problems(session, project_id, branch)
        after = {key: replace(each, inherited=False) for key, each in before.items()}
        branches.store_problems(session, project_id, branch, before, after)
    theirs = branches.load_problems(session, project_id, default)
    _take_over(session, project_id, default, theirs.values())
