"""Finds the earlier results that a job is compared with, for the Changes page and `--baseline`."""

import re
from collections.abc import Iterable, Sequence, Set
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, groupby

from sqlalchemy import and_, case, func, select
from sqlalchemy.orm import Session

from app.history.baseline import entry_of, standing_of
from app.history.changes import (
    BuildChange,
    BuildFacts,
    ChangeGroup,
    JobChanges,
    changes,
    needs_standing,
)
from app.model.baseline import Baseline, BaselineBuild
from app.service import branches
from app.service.context import NotFoundError, Service
from app.service.queries import get_job
from app.service.store.tables import BuildRow, JobRow
from bitcode.wording import clipped
from workers.model.results import Verdict

_JOB = re.compile(r"(?:.*/jobs/)?([0-9a-f]{8,32})(?:[/?#].*)?")
_SHORTEST_COMMIT = 4


@dataclass(frozen=True, slots=True)
class _Earlier:
    """Jobs that give earlier results. Each build's is that of the first job that has it."""

    source: str
    jobs: Sequence[str]
    fallback: Sequence[str] = ()
    """The default branch's jobs, for builds that the others lack."""


def job_changes(service: Service, project_id: int, job_id: str, since: str | None) -> JobChanges:
    """Compares a job with a job, branch or commit: by default its baseline, or what came before."""
    with service.database.reading() as session:
        job = get_job(session, project_id, job_id)
        if job.summary.baseline and not since and not job.rerun_of:
            return _against_baseline(session, job)
        earlier = _named(session, job, since) if since else _before(session, job)
        unsettled = _unsettled(session, job.id, earlier.jobs)
        builds = _with_outputs(session, branches.facts_of(session, job.id, unsettled))
        found = _results(session, earlier.jobs, builds, among=unsettled)
        if earlier.fallback and (others := builds.keys() - found.keys()):
            found |= _results(session, earlier.fallback, others, among=others)
        found = _with_outputs(session, found.values())
        pairs = [build for name, build in builds.items() if needs_standing(build, found.get(name))]
        reports = branches.reports_of(session, filter(None, (found.get(b.name) for b in pairs)))
        entries = {report.name: entry_of(report) for report in reports}
        standings = {
            report.name: standing_of(report, entries.get(report.name))
            for report in branches.reports_of(session, pairs)
        }
        rosters = branches.Rosters(session)

        def is_removed(before: BuildFacts) -> bool:
            is_listed = not job.options.partial
            return is_listed and rosters.lacks(job.id, before.name, before.job_id or "")

        groups = changes(builds.values(), found, standings, is_removed)
    if settled := job.summary.total - len(builds):
        if not groups or groups[-1].change is not BuildChange.UNCHANGED:
            groups.append(ChangeGroup(change=BuildChange.UNCHANGED))
        groups[-1].count += settled
    latest = earlier.jobs[0] if earlier.jobs else None
    return JobChanges(job=job.id, since=latest, source=earlier.source, groups=groups)


def baseline_of(service: Service, project_id: int, branch: str, names: Iterable[str]) -> Baseline:
    """Gives the builds of a branch's latest commit, and the latest results of any other `names`."""
    with service.database.reading() as session:
        earlier = _branch(session, project_id, branch, published=False)
        builds = _results(session, earlier.jobs, names).values()
        lints = []
        used = {build.job_id for build in builds}
        jobs = [session.get_one(JobRow, job_id) for job_id in earlier.jobs if job_id in used]
        # A lint belongs to no one build, so that of an older commit may have been mended since.
        for job in jobs:
            if (job.commit or job.id) == (jobs[0].commit or jobs[0].id):
                old = job.summary.baseline
                lints += [*job.summary.lints, *(old.lints if old else ())]
        # A steady build's row has all that a baseline needs, unless it is from an older release.
        entries = {
            build.name: BaselineBuild(name=build.name, verdict=build.verdict, inputs=build.inputs)
            for build in builds
            if build.verdict and build.verdict.is_clean and build.outputs
        }
        others = branches.reports_of(session, (b for b in builds if b.name not in entries))
        entries |= {report.name: entry_of(report) for report in others}
    return Baseline(source=clipped(earlier.source, 500), builds=[*entries.values()], lints=lints)


def _against_baseline(session: Session, job: JobRow) -> JobChanges:
    """Lists the judgements that were made as the job ran, so it agrees with the job's report."""
    baseline = job.summary.baseline
    assert baseline
    entries = select(BuildRow.baseline).filter_by(job_id=job.id)
    earlier = {e.name: BuildFacts(e.name, e.verdict) for e in session.scalars(entries) if e}
    earlier |= {name: BuildFacts(name, None) for name in baseline.absent}
    builds = branches.facts_of(session, job.id)
    standings = {build.name: build.standing for build in builds}
    # A baseline may join several jobs, so what this one lacks need not have been removed.
    groups = changes(builds, earlier, standings, is_removed=lambda _: False)
    for group in groups:
        if group.change is BuildChange.LEFT_OUT:
            group.count = baseline.absent_count  # It names only the first of them.
    return JobChanges(job=job.id, since=None, source=baseline.source, groups=groups)


def _unsettled(session: Session, job_id: str, jobs: Sequence[str]) -> set[str] | None:
    """Names the builds of a job, and of the latest commit among `jobs`, that need comparing.

    It leaves out those that plainly are unchanged: clean in both, with the same outputs. They are
    nearly all of a large job, and the database finds them without sending them.
    """
    if not jobs:
        return None
    revisions = _revisions(session, jobs)
    latest = [job for job in jobs if revisions[job] == revisions[jobs[0]]]
    is_clean = BuildRow.verdict.in_([verdict for verdict in Verdict if verdict.is_clean])
    outputs = case((is_clean, BuildRow.outputs))
    is_settled = and_(
        func.count(case((BuildRow.job_id.in_([job_id, jobs[0]]), 1))) == 2,
        func.count(outputs) == func.count(),
        func.min(outputs) == func.max(outputs),
    )
    names = select(BuildRow.name).where(BuildRow.job_id.in_([job_id, *latest]))
    return set(session.connection().scalars(names.group_by(BuildRow.name).having(~is_settled)))


def _revisions(session: Session, jobs: Sequence[str]) -> dict[str | None, object]:
    """Gives each job a value that the jobs of one commit on one branch share."""
    rows = select(JobRow.id, JobRow.branch, JobRow.commit).where(JobRow.id.in_(jobs))
    return {row.id: (row.branch, row.commit or row.id) for row in session.execute(rows)}


def _results(
    session: Session, jobs: Sequence[str], names: Iterable[str], among: Set[str] | None = None
) -> dict[str, BuildFacts]:
    """Gives the builds of the latest commit of these jobs, and looks further back for `names`.

    Of that commit it gives all, or only those `among` some names.
    """
    if not jobs:
        return {}
    revisions = _revisions(session, jobs)
    latest = revisions[jobs[0]]
    found: dict[str, BuildFacts] = {}
    wanted = set(names)
    for is_latest, run in groupby(jobs, key=lambda job: revisions[job] == latest):
        if is_latest:
            for build in chain.from_iterable(branches.facts_of(session, job, among) for job in run):
                found.setdefault(build.name, build)
        else:
            found |= branches.latest_results(session, list(run), wanted - found.keys())
    # A build that was deleted and has come back is a new one.
    if not session.get_one(JobRow, jobs[0]).options.partial:
        rosters = branches.Rosters(session)
        for name, build in list(found.items()):
            is_older = revisions[build.job_id] != latest
            if is_older and rosters.lacks(jobs[0], name, build.job_id or ""):
                del found[name]
    return found


def _with_outputs(session: Session, builds: Iterable[BuildFacts]) -> dict[str, BuildFacts]:
    """Reads from their reports the digests that older rows lack."""
    found = {build.name: build for build in builds}
    lacking = [b for b in found.values() if b.verdict and b.verdict.is_clean and not b.outputs]
    for report in branches.reports_of(session, lacking):
        outputs = BuildRow.columns_of(report)["outputs"]
        found[report.name] = found[report.name]._replace(outputs=outputs)
    return found


def _before(session: Session, job: JobRow) -> _Earlier:
    """Chooses the jobs to compare with: a rerun's original, or its branch and then the default."""
    if job.rerun_of:
        return _Earlier(f"job {job.rerun_of:.8}", [job.rerun_of])
    own = _branch(session, job.project_id, job.branch, job.summary.published, job)
    default = branches.default_branch(session, job.project_id)
    if default and default != job.branch:
        base = _branch(session, job.project_id, default, job.summary.published, job)
        if base.jobs:
            return _Earlier(own.source, own.jobs, base.jobs) if own.jobs else base
    return own if own.jobs else _Earlier("nothing, as no job came before it", [])


def _named(session: Session, job: JobRow, written: str) -> _Earlier:
    """Reads a job's id or address, a branch's name, or the start of a commit's id."""
    project = job.project_id
    if found := _JOB.fullmatch(written):
        with suppress(NotFoundError):
            other = get_job(session, project, found[1])
            return _Earlier(f"job {other.id:.8}", [other.id])
    before = job if written == job.branch else None
    if session.scalar(select(JobRow.id).where(*branches.on_branch(project, written)).limit(1)):
        return _branch(session, project, written, job.summary.published, before)
    is_long = len(written) >= _SHORTEST_COMMIT
    begins = JobRow.commit.startswith(written, autoescape=True)
    ours = (JobRow.project_id == project, JobRow.rerun_of.is_(None), JobRow.id != job.id)
    same = branches.finished_jobs(*ours, begins if is_long else JobRow.commit == written)
    jobs = session.execute(same.add_columns(JobRow.commit)).all()
    if len({each.commit for each in jobs}) != 1:
        raise NotFoundError("job or branch, and no one audited commit begins so")
    return _Earlier(f"the commit {jobs[0].commit:.12}", [each.id for each in jobs])


def _branch(
    session: Session,
    project_id: int,
    branch: str | None,
    published: bool,
    before: JobRow | None = None,
) -> _Earlier:
    """Lists a branch's finished jobs. Those that clients reported count only if `published`."""
    conditions = [*branches.on_branch(project_id, branch)]
    if before:
        conditions.append(JobRow.created_at < before.created_at)
        if before.commit and before.summary.left_out and branch == before.branch:
            # Other shards of the same commit are no earlier result to compare with.
            conditions.append(JobRow.commit.is_distinct_from(before.commit))
    if not published:
        conditions.append(JobRow.sources != "")  # Only a published job has no sources.
    jobs = session.execute(branches.finished_jobs(*conditions).add_columns(JobRow.commit)).all()
    name = f"the branch {branch}" if branch else "the jobs without a branch"
    if not jobs:
        return _Earlier(f"{name}, which has no finished job", [])
    where = f"at {jobs[0].commit:.12}" if jobs[0].commit else f"in job {jobs[0].id:.8}"
    return _Earlier(f"{name} {where}", [each.id for each in jobs])
