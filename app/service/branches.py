"""Reads a branch from the database: its jobs, the latest result of each build, and its problems."""

from collections.abc import Collection, Iterable, Iterator, Sequence, Set
from dataclasses import fields
from functools import cache, partial
from operator import attrgetter
from typing import Any

from sqlalchemy import ColumnElement, Select, and_, delete, insert, or_, select
from sqlalchemy.orm import Session

from app.history.branches import BranchState, BuildProblem, Roster
from app.history.changes import BuildFacts
from app.history.evidence_store import in_chunks
from app.job.plan import Stage
from app.model.report import BuildReport, JobState
from app.service.queries import read_reports
from app.service.store.tables import BuildProblemRow, BuildRow, JobRow, Project

USUAL_DEFAULTS = ("main", "master", "trunk", "develop")
JOBS_SEARCHED = 1000
"""How far back the latest result of a build is looked for, and the most shards of a commit."""

IS_COUNTED = and_(
    JobRow.state == JobState.DONE, or_(JobRow.stage.is_(None), JobRow.stage == Stage.ALERT)
)
"""The condition that a job has finished, diagnosis and all, and so is in its branch's history."""

_NAMES_LOOKED_UP = 2000
"""For more names than this, reading the whole job is quicker."""
_FIELDS = [field.name for field in fields(BuildProblem)]
_FACTS = [getattr(BuildRow, name) for name in BuildFacts._fields]


def default_branch(session: Session, project_id: int) -> str | None:
    """Gives the branch that was chosen, or else the first of the usual names that has a job."""
    if chosen := session.get_one(Project, project_id).default_branch:
        return chosen
    jobs = select(JobRow.branch).filter_by(project_id=project_id).limit(1)
    return next((n for n in USUAL_DEFAULTS if session.scalar(jobs.filter_by(branch=n))), None)


def on_branch(project_id: int, branch: str | None) -> tuple[ColumnElement[bool], ...]:
    """Gives the conditions for a branch's jobs. It leaves out reruns, which repeat old commits."""
    named = JobRow.branch == (branch or None)
    return JobRow.project_id == project_id, named, JobRow.rerun_of.is_(None)


def finished_jobs(*conditions: ColumnElement[bool]) -> Select[str]:
    """Selects the ids of the latest such jobs, newest first."""
    jobs = select(JobRow.id).where(JobRow.state == JobState.DONE, *conditions)
    return jobs.order_by(JobRow.created_at.desc()).limit(JOBS_SEARCHED)


def facts_of(session: Session, job_id: str, names: Set[str] | None = None) -> list[BuildFacts]:
    """Gives a job's builds in order: all of them, or those that have these names."""
    if names is not None and len(names) <= _NAMES_LOOKED_UP:
        return sorted(latest_results(session, [job_id], names).values(), key=attrgetter("number"))
    query = select(*_FACTS).where(BuildRow.job_id == job_id).order_by(BuildRow.number)
    builds = map(BuildFacts._make, session.connection().execute(query).all())
    return [build for build in builds if names is None or build.name in names]


def latest_results(
    session: Session, jobs: Sequence[str], names: Iterable[str]
) -> dict[str, BuildFacts]:
    """Finds each name in the first of these jobs that has it."""
    found: dict[str, BuildFacts] = {}
    wanted, start = set(names), 0
    # Most builds are in the first job, so the search widens only for those that are left.
    while wanted and (group := jobs[start : 2 * start + 1]):
        place = {job: at for at, job in enumerate(group)}
        for some in in_chunks(wanted):
            query = select(*_FACTS).where(BuildRow.job_id.in_(group), BuildRow.name.in_(some))
            rows = session.connection().execute(query)
            for row in sorted(rows, key=lambda row: place[row.job_id]):
                found.setdefault(row.name, BuildFacts._make(row))
        wanted, start = wanted - found.keys(), start + len(group)
    return found


def reports_of(session: Session, builds: Iterable[BuildFacts]) -> Iterator[BuildReport]:
    """Gives the reports of those of these builds that have one, in no particular order."""
    numbers: dict[str, list[int | None]] = {}
    for build in builds:
        numbers.setdefault(build.job_id or "", []).append(build.number)
    for job_id, wanted in numbers.items():
        for some in in_chunks(wanted):
            yield from read_reports(session, job_id, BuildRow.number.in_(some))


class Rosters:
    """Tells which builds a job has dropped. It reads each job's list of names at most once."""

    def __init__(self, session: Session) -> None:
        self._of = cache(partial(_roster, session))
        self._job = cache(partial(session.get_one, JobRow))
        self._succeeds: dict[object, bool] = {}

    def lacks(self, job_id: str, build: str, earlier_job_id: str) -> bool:
        roster = self._of(job_id, False)
        if not roster.is_whole or build in roster.names:
            return False
        earlier = self._job(earlier_job_id)
        # All the shards of one commit have the same roster, so one answer does for them all.
        is_shard = earlier.commit and earlier.summary.left_out
        key = job_id, (earlier.branch, earlier.commit, _size(earlier)) if is_shard else earlier.id
        if key not in self._succeeds:
            self._succeeds[key] = roster.succeeds(self._of(earlier.id, True))
        return self._succeeds[key]


def _size(job: JobRow) -> int:
    """Counts a job's builds together with those that it left to other shards."""
    return job.summary.total + job.summary.left_out


def _roster(session: Session, job_id: str, with_later_shards: bool) -> Roster:
    """Lists the builds of a job and of its commit's earlier shards, or of all its shards."""
    job = session.get_one(JobRow, job_id)
    size, shards = _size(job), [job]
    if job.summary.left_out:
        same_commit = select(JobRow).where(
            *on_branch(job.project_id, job.branch),
            JobRow.commit == job.commit,
            JobRow.id != job.id if with_later_shards else JobRow.created_at < job.created_at,
        )
        latest = same_commit.order_by(JobRow.created_at.desc()).limit(JOBS_SEARCHED)
        for other in session.scalars(latest):
            if other.summary.left_out and _size(other) == size:
                shards.append(other)
    names: set[str] = set()
    for shard in shards:
        if len(names) < size:
            query = select(BuildRow.name).where(BuildRow.job_id == shard.id)
            names.update(session.connection().scalars(query))
    is_whole = len(names) >= size and not (job.summary.skipped_count or job.summary.ruled_out)
    return Roster(names, job.commit, is_whole)


def load_problems(session: Session, project_id: int, branch: str | None) -> BranchState:
    columns = select(*(getattr(BuildProblemRow, name) for name in _FIELDS))
    rows = session.execute(columns.filter_by(project_id=project_id, branch=branch or ""))
    return {each.key: each for each in (BuildProblem(*row) for row in rows)}


def store_problems(
    session: Session, project_id: int, branch: str | None, before: BranchState, after: BranchState
) -> None:
    """Writes the problems of those builds that have changed."""
    place = {"project_id": project_id, "branch": branch or ""}
    changed = {key[0] for key in before.keys() | after.keys() if before.get(key) != after.get(key)}
    for some in in_chunks(changed):
        ours = delete(BuildProblemRow).filter_by(**place)
        session.connection().execute(ours.where(BuildProblemRow.build.in_(some)))
    if rows := [place | _columns(each) for each in after.values() if each.build in changed]:
        session.connection().execute(insert(BuildProblemRow), rows)


def _columns(problem: BuildProblem) -> dict[str, Any]:
    return {name: getattr(problem, name) for name in (*_FIELDS, "problem", "is_present", "is_open")}


def branches_with_problems(session: Session, project_id: int, **equal: object) -> Collection[str]:
    rows = select(BuildProblemRow.branch).filter_by(project_id=project_id, **equal)
    return session.scalars(rows.distinct()).all()
