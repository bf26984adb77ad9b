"""Compares a build with the same build of an earlier job, so that only what is new fails."""

from collections.abc import Collection, Iterable

from app.model.baseline import (
    MAX_ABSENT,
    RUNS_TO_BE_FIXED,
    Baseline,
    BaselineBuild,
    KnownDifference,
    Standing,
)
from app.model.report import BuildReport
from workers.model.results import BuildResult, Counterpart, Difference, RunStatus, Verdict


def entry_of(build: BuildReport) -> BaselineBuild:
    """Keeps what later jobs need to know about a build."""
    known = [KnownDifference.of(difference) for difference in build.differences]
    return BaselineBuild(
        name=build.name,
        verdict=build.verdict,
        inputs=build.inputs,
        problem=build.problem,
        other_problems=build.other_problems,
        impacts=known[0].impacts if known else {},
        other_impacts={each.problem: each.impacts for each in known[1:] if each.impacts},
        conditions=sorted(_conditions(build)) if build.problem else [],
        spares_what_ships=build.spares_what_ships,
    )


def narrowed(whole: Baseline, names: Iterable[str], not_chosen: Collection[str] = ()) -> Baseline:
    """Keeps the builds that a job has, and names those that it lacks without the user's say."""
    wanted = set(names)
    absent = [b.name for b in whole.builds if b.name not in wanted and b.name not in not_chosen]
    changes = {
        "builds": [build for build in whole.builds if build.name in wanted],
        "absent": [*whole.absent, *absent][:MAX_ABSENT],
        "absent_count": whole.absent_count + len(absent),
    }
    return whole.model_copy(update=changes)


def standing_of(build: BuildReport, before: BaselineBuild | None) -> Standing | None:
    """Says how a build compares with the baseline's. It is new if any of its differences is.

    It gives None if there is nothing to say, as for a changed build that is still reproducible.
    """
    if build.verdict is Verdict.ERROR:
        return None
    if build.verdict.is_clean:
        return _standing_of_clean(build, before) if before else None
    if not (differences := build.differences):
        failed_too = before is not None and before.verdict is build.verdict
        return Standing.ALREADY_THERE if failed_too else Standing.NEW
    found = {standing_of_difference(build, difference, before) for difference in differences}
    return next(s for s in (Standing.NEW, Standing.MISSED, Standing.ALREADY_THERE) if s in found)


def standing_of_difference(
    build: BuildReport, difference: Difference, before: BaselineBuild | None
) -> Standing:
    if before is None or (before.spares_what_ships and not build.spares_what_ships):
        return Standing.NEW
    if any(known.covers(KnownDifference.of(difference)) for known in before.differences):
        return Standing.ALREADY_THERE
    is_missed = _same_identity(build, before) and _may_hide_by_chance(build, difference)
    return Standing.MISSED if is_missed else Standing.NEW


def _may_hide_by_chance(build: BuildResult, difference: Difference) -> bool:
    """An identity covers neither the shipped files, nor what only the user's own build had."""
    repeats = {run.digest for run in build.runs if not run.recorded and run.digest}
    only_recording_differs = len(repeats) < 2 and any(run.recorded for run in build.runs)
    varies = difference.problem.startswith(Counterpart.ITSELF) and not only_recording_differs
    return varies and build.shipped is None


def _standing_of_clean(build: BuildResult, before: BaselineBuild) -> Standing | None:
    same_identity = _same_identity(build, before)
    if before.verdict is Verdict.NONDETERMINISTIC:
        runs = sum(run.status is RunStatus.OK and run.side == "a" for run in build.runs)
        tried = runs >= RUNS_TO_BE_FIXED and _conditions(build).issuperset(before.conditions)
        return Standing.FIXED if tried and not same_identity else Standing.NOT_SEEN
    if before.verdict is Verdict.DIFFERENT:
        return Standing.FIXED if build.verdict is Verdict.SAME else Standing.NOT_SEEN
    if before.verdict is Verdict.FAILED:
        return Standing.FIXED
    return Standing.UNCHANGED if same_identity and before.verdict is build.verdict else None


def _same_identity(build: BuildResult, before: BaselineBuild) -> bool:
    return build.inputs is not None and build.inputs == before.inputs


def _conditions(build: BuildResult) -> set[str]:
    return {words for run in build.runs for words in run.conditions}
