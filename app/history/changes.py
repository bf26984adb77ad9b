"""Compares any two jobs build by build, by the rules that hold for a baseline."""

from enum import StrEnum

from pydantic import BaseModel, Field

from app.model.baseline import BaselineBuild, Standing, standing_of
from app.model.report import BuildReport, Report
from workers.model.results import Verdict

MAX_LISTED = 200


class BuildChange(StrEnum):
    """What became of a build, in the order in which it is told."""

    NEW = "new"
    FIXED = "fixed"
    NOT_SEEN = "not_seen"
    OUTPUTS = "outputs"
    ALREADY_THERE = "already_there"
    NOT_COMPARED = "not_compared"
    ADDED = "added"
    REMOVED = "removed"
    UNCHANGED = "unchanged"


_BY_STANDING: dict[Standing | None, BuildChange] = {
    Standing.NEW: BuildChange.NEW,
    Standing.MISSED: BuildChange.NEW,
    Standing.FIXED: BuildChange.FIXED,
    Standing.NOT_SEEN: BuildChange.NOT_SEEN,
    Standing.ALREADY_THERE: BuildChange.ALREADY_THERE,
}


class ChangedBuild(BaseModel):
    name: str
    number: int | None = Field(description="Its place in the job, if it has a result there.")
    number_before: int | None = Field(description="The same for the other job.")


class ChangeGroup(BaseModel):
    change: BuildChange
    count: int = 0
    builds: list[ChangedBuild] = Field([], description="The first 200; none for `unchanged`.")


class JobChanges(BaseModel):
    job: str | None
    since: str | None = Field(description="The other job; null if there is no earlier one.")
    groups: list[ChangeGroup] = Field(description="Only those that have builds.")


def changes(report: Report, since: Report | None) -> JobChanges:
    """Matches builds by name. Of the other job, it holds only a few facts about each."""
    earlier = {
        build.name: (build.number, BaselineBuild.of(build), _outputs(build))
        for build in (since.builds() if since else ())
    }
    groups = {change: ChangeGroup(change=change) for change in BuildChange}

    def add(change: BuildChange, name: str, number: int | None, before: int | None) -> None:
        group = groups[change]
        group.count += 1
        if group.count <= MAX_LISTED and change is not BuildChange.UNCHANGED:
            group.builds.append(ChangedBuild(name=name, number=number, number_before=before))

    for build in report.builds():
        number, before, outputs = earlier.pop(build.name, (None, None, None))
        add(_change(build, before, outputs), build.name, build.number, number)
    for name, (number, _, _) in earlier.items():
        add(BuildChange.REMOVED, name, None, number)
    found = [group for group in groups.values() if group.count]
    return JobChanges(job=report.summary.id, since=since and since.summary.id, groups=found)


def _change(build: BuildReport, before: BaselineBuild | None, outputs: str | None) -> BuildChange:
    if change := _BY_STANDING.get(standing_of(build, before)):
        return change
    if build.verdict is Verdict.ERROR or (before and before.verdict is Verdict.ERROR):
        return BuildChange.NOT_COMPARED
    if before is None:
        return BuildChange.ADDED
    return BuildChange.UNCHANGED if _outputs(build) == outputs else BuildChange.OUTPUTS


def _outputs(build: BuildReport) -> str | None:
    return next((run.digest for run in build.runs if run.digest), None)
