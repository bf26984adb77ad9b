"""The rules by which jobs open and close the problems of a branch's builds.

History goes by build. Each problem of each build has a life of its own, and only results for that
build move it, whichever job or shard gave them.
"""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta

from app.model.baseline import KnownDifference
from app.model.problems import Cause
from app.policy import Policy
from bitcode.comparison import Impact, worst
from workers.audit.problem import impact_of

CLEAN_JOBS_TO_CLEAR = 5
"""A flaky fault hides in some jobs, so one clean result does not clear it."""
MISSES_TO_REMOVE = 5
"""How many incremental builds in a row must lack a build before it counts as removed."""
FORGET_AFTER = timedelta(days=30)
"""How long a build's problem is kept while the branch's jobs give no result for that build."""


@dataclass(frozen=True, slots=True)
class BuildProblem:
    """One problem of one build on a branch, from the job that first showed it until it clears."""

    build: str
    difference: KnownDifference
    """The worst that it has been."""
    first_job_id: str
    first_at: datetime
    last_job_id: str
    """The latest job that showed it. The build has `number` there."""
    last_at: datetime
    number: int
    published: bool
    """That job was reported by its client."""
    rebuilt: bool
    """That job ran the whole build."""
    audited_job_id: str
    """The latest job that had the build."""
    audited_at: datetime
    confirmed: bool
    """False while only cancelled jobs have shown it."""
    waived: bool = False
    inherited: bool = False
    """The default branch has it too, or took it over in a merge."""
    clean_jobs: int = 0
    misses: int = 0

    @property
    def problem(self) -> str:
        return self.difference.problem

    @property
    def key(self) -> tuple[str, str]:
        return self.build, self.problem

    @property
    def impact(self) -> Impact:
        return impact_of(self.problem)

    @property
    def is_present(self) -> bool:
        """Whether the branch still has the build, and the build the problem."""
        return self.confirmed and self.misses < MISSES_TO_REMOVE

    @property
    def was_announced(self) -> bool:
        """Whether it is open, or would be if its build had not been removed."""
        return self.confirmed and not (self.waived or self.inherited)

    @property
    def is_open(self) -> bool:
        return self.is_present and self.was_announced


BranchState = dict[tuple[str, str], BuildProblem]
"""A branch's problems, by the build's name and the problem's id."""


@dataclass(frozen=True, slots=True)
class Sample:
    """What one job found of one build."""

    number: int
    compared: bool
    """False if it did not compile or was not run, which says nothing of its problems."""
    differences: Sequence[KnownDifference] = ()
    """The ways in which it differed from itself."""


@dataclass(frozen=True, slots=True)
class Roster:
    """The builds of a job, together with those of the other shards of its commit."""

    names: Collection[str]
    commit: str | None
    is_whole: bool
    """No build was left out, skipped or ruled out."""

    def succeeds(self, earlier: "Roster") -> bool:
        """Tells whether this is a later edition of that list, so that what it lacks is removed.

        A project may audit several lists, as one for each platform. Those share few builds.
        """
        if not self.is_whole or (self.commit and self.commit == earlier.commit):
            return False
        return 2 * sum(name in self.names for name in earlier.names) >= len(earlier.names)


@dataclass(frozen=True, slots=True)
class EndedJob:
    id: str
    submitted_at: datetime
    samples: Mapping[str, Sample]
    """By name. It needs only the builds that differed, and those that have a problem already."""
    lacks: Callable[[str, str], bool]
    """Given a build and the job that last had it, tells whether this job's roster dropped it."""
    policy: Policy = field(default_factory=Policy)
    published: bool = False
    rebuilt: bool = False
    cancelled: bool = False
    partial: bool = False
    """Its builds are only those that a build system happened to run."""

    def shown(self) -> set[tuple[str, str]]:
        return {(name, d.problem) for name, each in self.samples.items() for d in each.differences}

    def waives(self, build: str, problem: str) -> bool:
        return self.policy.waiver_for(build, problem, self.submitted_at.date()) is not None


def after_job(state: BranchState, job: EndedJob, later: Sequence[EndedJob] = ()) -> BranchState:
    """Gives the branch's problems once this job counts.

    Jobs count in the order of their submission. `later` are those that were submitted after this
    one and are in `state` already. They are counted again for the problems that this one shows.
    """
    if not later:
        return _counted(state, job)
    shown = job.shown()
    if job.cancelled:
        shown -= {key for key, each in state.items() if each.first_at <= job.submitted_at}
    older = {k: state[k] for k in shown & state.keys() if state[k].first_at <= job.submitted_at}
    again = _counted(older, job)
    for each in later:
        again = _counted(again, each)
    result = {}
    for key, problem in state.items():
        if key in shown:
            continue
        # The order of clean results does not matter, but a later showing has overtaken them.
        if problem.last_at > job.submitted_at:
            result[key] = problem
        elif kept := _not_shown(problem, job, later):
            result[key] = kept
    for key in shown & again.keys():
        result[key] = replace(again[key], inherited=key in state and state[key].inherited)
    return result


def _counted(state: BranchState, job: EndedJob) -> BranchState:
    result = {}
    for name, sample in job.samples.items():
        for difference in sample.differences:
            key = name, difference.problem
            result[key] = _shown(state.get(key), job, name, difference)
    for key, problem in state.items():
        if key not in result and (kept := _not_shown(problem, job)):
            result[key] = kept
    return result


def _shown(
    before: BuildProblem | None, job: EndedJob, build: str, difference: KnownDifference
) -> BuildProblem:
    if before and job.cancelled:
        return before
    if before and before.confirmed:
        difference = _worst_of(before.difference, difference)
    return BuildProblem(
        build=build,
        difference=difference,
        first_job_id=before.first_job_id if before else job.id,
        first_at=before.first_at if before else job.submitted_at,
        last_job_id=job.id,
        last_at=job.submitted_at,
        number=job.samples[build].number,
        published=job.published,
        rebuilt=job.rebuilt,
        audited_job_id=job.id,
        audited_at=job.submitted_at,
        confirmed=not job.cancelled,
        waived=job.waives(build, difference.problem),
        inherited=bool(before and before.inherited),
    )


def _worst_of(a: KnownDifference, b: KnownDifference) -> KnownDifference:
    if a.covers(b):
        return a
    worse = {name: worst([each, a.impacts.get(name, each)]) for name, each in b.impacts.items()}
    return KnownDifference(problem=a.problem, impacts=a.impacts | worse)


def _not_shown(
    problem: BuildProblem, job: EndedJob, later: Sequence[EndedJob] = ()
) -> BuildProblem | None:
    """Counts a job that did not show a problem. It gives None if that ends the problem."""
    if job.cancelled:
        return problem
    sample = job.samples.get(problem.build)
    # The service cannot vouch for a client's runs, so they do not overrule a worker's. Nor can a
    # command that is repeated alone show every fault that it has as part of the whole build.
    is_weaker = (job.published and not problem.published) or (problem.rebuilt and not job.rebuilt)
    if sample is None or is_weaker:
        if job.submitted_at - problem.audited_at > FORGET_AFTER:
            return None
        can_remove = not is_weaker and problem.is_present and problem.audited_at < job.submitted_at
        if can_remove and job.lacks(problem.build, problem.audited_job_id):
            return replace(problem, misses=problem.misses + 1 if job.partial else MISSES_TO_REMOVE)
        return problem
    if problem.audited_at <= job.submitted_at:
        problem = replace(problem, audited_job_id=job.id, audited_at=job.submitted_at)
    clean_jobs = problem.clean_jobs + sample.compared
    if clean_jobs >= CLEAN_JOBS_TO_CLEAR:
        return None
    is_still_missing = problem.misses and any(j.lacks(problem.build, job.id) for j in later)
    return replace(
        problem,
        clean_jobs=clean_jobs,
        misses=problem.misses if is_still_missing else 0,
        waived=problem.waived or job.waives(problem.build, problem.problem),
    )


def kinship(causes: Iterable[Cause]) -> dict[str, set[str]]:
    """Gives, for each problem, the problems that surely have its cause and are no milder."""
    kin: dict[str, set[str]] = {}
    for cause in causes:
        sure = [each for each in cause.problems if each.id not in cause.tentative]
        for one in sure:
            worse = (each.id for each in sure if each.impact.rank >= one.impact.rank)
            kin.setdefault(one.id, set()).update(worse)
    return kin


Unchanged = Callable[[Collection[str]], Collection[str]]
"""Picks the builds whose identity is that of their previous result."""


def already_there(
    problems: Iterable[BuildProblem],
    earlier: Iterable[BuildProblem],
    kin: Mapping[str, set[str]],
    unchanged: Unchanged,
) -> set[tuple[str, str]]:
    """Picks the problems that are no news beside the `earlier` ones, by the rules of a baseline.

    Either the same build had the same difference, or the build has not changed and a known flaky
    fault has merely come round to it.
    """
    known = {each.key: each for each in earlier}
    ids = {each.problem for each in known.values() if each.is_present and not each.waived}
    old, maybe = set(), set()
    for each in problems:
        key = each.key
        if key in known and known[key].difference.covers(each.difference):
            old.add(key)
        elif each.problem in ids or ids & kin.get(each.problem, set()):
            maybe.add(key)
    same = unchanged({build for build, _ in maybe}) if maybe else ()
    return old | {key for key in maybe if key[0] in same}


def beside_default(
    shown: Sequence[BuildProblem],
    job_id: str,
    default: BranchState,
    kin: Mapping[str, set[str]],
    unchanged: Unchanged,
) -> BranchState:
    """Decides which of the problems that a job of another branch showed are that branch's own."""
    present = [each for each in default.values() if each.is_present]
    removed = {each.build for each in default.values() if each.misses >= MISSES_TO_REMOVE}
    old = already_there((p for p in shown if p.build not in removed), present, kin, unchanged)
    return {
        each.key: replace(each, inherited=each.key in old)
        for each in shown
        # A job that ends late does not take back what a merge has since taken over.
        if each.key in old or each.last_job_id == job_id
    }


@dataclass(frozen=True, slots=True)
class Opening:
    """A build's problem that is news."""

    problem: BuildProblem
    impact_before: Impact | None = None
    """Set if it is worse: the impact that the build had already."""


def openings(
    before: BranchState,
    after: BranchState,
    default: BranchState,
    kin: Mapping[str, set[str]],
    unchanged: Unchanged,
) -> list[Opening]:
    """Lists what a job has opened or made worse, in the order of its builds."""
    announced = [each for each in before.values() if each.was_announced]
    opened = [each for each in after.values() if each.is_open]
    old = already_there(opened, announced, kin, unchanged)
    # It is news that a waiver has ended, or that the default branch no longer has a problem.
    old -= {key for key, each in before.items() if each.confirmed and not each.was_announced}
    had: dict[str, list[Impact]] = {}
    for each in (*default.values(), *before.values()):
        if each.is_present:
            had.setdefault(each.build, []).append(each.impact)
    found = []
    for each in sorted(opened, key=lambda each: each.number):
        if (key := each.key) in old:
            continue
        so_far = worst(had.get(each.build, [each.impact]))
        has_spread = any(
            key in state and not state[key].difference.covers(each.difference)
            for state in (before, default)
        )
        is_worse = has_spread or so_far.rank < each.impact.rank
        found.append(Opening(each, so_far if is_worse else None))
    return found


def clearings(before: BranchState, after: BranchState, job: EndedJob) -> list[list[BuildProblem]]:
    """Lists the problems whose last open builds this job has cleared, each as those builds.

    A build that now differs as badly in another way has not got better, so it is left out.
    """
    still_open = {each.problem for each in after.values() if each.is_open}
    cleared: dict[str, list[BuildProblem]] = {}
    for key, each in before.items():
        sample = job.samples.get(each.build)
        if key in after or not each.is_open or each.problem in still_open or sample is None:
            continue
        is_better = all(impact_of(d.problem).rank < each.impact.rank for d in sample.differences)
        if is_better and each.clean_jobs + 1 >= CLEAN_JOBS_TO_CLEAR:
            cleared.setdefault(each.problem, []).append(each)
    return list(cleared.values())
