"""Sorts a job's builds by what became of them since an earlier result, such as its baseline's."""

from collections.abc import Callable, Iterable, Mapping
from enum import StrEnum
from typing import NamedTuple

from pydantic import BaseModel, Field

from app.model.baseline import Standing
from workers.model.results import Verdict

MAX_LISTED = 200


class BuildChange(StrEnum):
    """What became of a build, in the order in which it is told."""

    NEW = "new"
    FIXED = "fixed"
    NOT_SEEN = "not_seen"
    OUTPUTS = "outputs"
    ALREADY_THERE = "already_there"
    MISSED = "missed"
    NOT_COMPARED = "not_compared"
    ADDED = "added"
    REMOVED = "removed"
    LEFT_OUT = "left_out"
    STEADY = "steady"
    UNCHANGED = "unchanged"


class ChangedBuild(BaseModel):
    name: str
    number: int | None = Field(description="Its place in the job, if it is there.")
    number_before: int | None = Field(description="Its place in `job_before`.")
    job_before: str | None = Field(None, description="The job that gave its earlier result.")
    waived: bool = Field(False, description="A waiver covers it in the job.")


class ChangeGroup(BaseModel):
    change: BuildChange
    count: int = 0
    builds: list[ChangedBuild] = Field([], description="The first 200; none for `unchanged`.")


class JobChanges(BaseModel):
    job: str | None
    since: str | None = Field(
        description="The latest of the other jobs; null for a baseline, or if there is none."
    )
    source: str = Field("", description="What the job is compared with, in words.")
    groups: list[ChangeGroup] = Field(description="Only those that have builds.")


class BuildFacts(NamedTuple):
    """As much of a build's result as it takes to match it with another."""

    name: str
    verdict: Verdict | None
    """None if it has not run."""
    job_id: str | None = None
    number: int | None = None
    inputs: str | None = None
    outputs: str | None = None
    """The digest of what it wrote. A baseline does not keep that."""
    waived: bool | None = None
    standing: Standing | None = None
    """How it compares with its own job's baseline."""


def needs_standing(build: BuildFacts, before: BuildFacts | None) -> bool:
    """Tells whether a pair has a problem or a failure, which only whole reports can judge."""
    verdicts = [build.verdict, *([before.verdict] if before else [])]
    return None not in verdicts and not all(each and each.is_clean for each in verdicts)


def changes(
    builds: Iterable[BuildFacts],
    earlier: Mapping[str, BuildFacts],
    standings: Mapping[str, Standing | None],
    is_removed: Callable[[BuildFacts], bool],
) -> list[ChangeGroup]:
    """`standings` are the baseline's judgements, by name, of the pairs that need one."""
    groups = {change: ChangeGroup(change=change) for change in BuildChange}
    counts = dict.fromkeys(BuildChange, 0)

    def add(change: BuildChange, build: BuildFacts, before: BuildFacts | None) -> None:
        counts[change] += 1
        if counts[change] <= MAX_LISTED and change is not BuildChange.UNCHANGED:
            listed = ChangedBuild(
                name=build.name,
                number=build.number,
                number_before=before.number if before else None,
                job_before=before.job_id if before else None,
                waived=bool(build.waived),
            )
            groups[change].builds.append(listed)

    absent = dict(earlier)
    for build in builds:
        before = absent.pop(build.name, None)
        add(_change(build, before, standings.get(build.name)), build, before)
    for name, before in absent.items():
        change = BuildChange.REMOVED if is_removed(before) else BuildChange.LEFT_OUT
        add(change, BuildFacts(name, None), before)
    for change, group in groups.items():
        group.count = counts[change]
    return [group for group in groups.values() if group.count]


def _change(build: BuildFacts, before: BuildFacts | None, standing: Standing | None) -> BuildChange:
    if standing and standing is not Standing.UNCHANGED:
        return BuildChange(standing.value)
    if any(each and each.verdict in (None, Verdict.ERROR) for each in (build, before)):
        return BuildChange.NOT_COMPARED
    if before is None:
        return BuildChange.ADDED
    if before.outputs:
        return BuildChange.UNCHANGED if build.outputs == before.outputs else BuildChange.OUTPUTS
    return BuildChange.UNCHANGED if standing else BuildChange.STEADY
