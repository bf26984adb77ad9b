"""A baseline, which is what an earlier job found, and the ways in which a build can stand to it."""

from enum import StrEnum
from typing import Annotated, Self

from pydantic import BaseModel, ConfigDict, Field

from bitcode.comparison import Impact, Kind, worst
from bitcode.inspection import Lint
from workers.model.results import BuildResult, Difference, RunStatus, Verdict

RUNS_TO_BE_FIXED = 8
"""A fault that two runs show half of the time would hide in this many less than once in 100."""
MAX_ABSENT = 1000
"""A report names this many of the builds that a job lacks, and counts the rest."""

_Text = Annotated[str, Field(max_length=1000)]


class Standing(StrEnum):
    """How a build compares with the baseline, in the order in which reports tell of it."""

    NEW = "new"
    FIXED = "fixed"
    ALREADY_THERE = "already_there"
    MISSED = "missed"
    """It varies, but its identity is the baseline's, which therefore happened to miss the fault."""
    NOT_SEEN = "not_seen"
    """The baseline's problem did not show, but there is too little reason to call it fixed."""
    UNCHANGED = "unchanged"
    """It has the baseline's identity, and no problem in either job."""


OLD = (Standing.ALREADY_THERE, Standing.MISSED)
"""The differences that are not the fault of the change under test."""


class KnownDifference(BaseModel, frozen=True):
    """What is remembered of one difference, to tell whether a later one is of the same kind."""

    problem: _Text
    impacts: dict[_Text, Impact] = Field({}, description="The impact on each output that differs.")

    @classmethod
    def of(cls, difference: Difference) -> Self:
        impacts: dict[str, Impact] = {}
        for finding in difference.comparison.findings if difference.comparison else ():
            if finding.kind is not Kind.DERIVED:
                output = finding.output[-1000:]
                impacts[output] = worst([impacts.get(output, Impact.NONE), finding.impact])
        return cls(problem=difference.problem, impacts=impacts)

    def covers(self, later: "KnownDifference") -> bool:
        """A problem that has spread, as from a PDB to the shader that ships, is a new one."""
        return later.problem == self.problem and all(
            impact.rank <= self.impacts.get(output, Impact.NONE).rank
            for output, impact in later.impacts.items()
        )


class BaselineBuild(BaseModel):
    """What matters about one build of the baseline."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    name: _Text
    verdict: Verdict
    inputs: _Text | None = None
    problem: _Text | None = None
    other_problems: list[_Text] = Field([], fail_fast=True)
    impacts: dict[_Text, Impact] = Field({}, description="The impact on each output that differs.")
    other_impacts: dict[_Text, dict[_Text, Impact]] = Field(
        {}, description="The same for each of `other_problems`."
    )
    conditions: list[_Text] = Field([], fail_fast=True, description="What varied, if it differs.")
    spares_what_ships: bool = False

    @property
    def differences(self) -> list[KnownDifference]:
        problems = filter(None, [self.problem, *self.other_problems])
        return [
            KnownDifference(problem=each, impacts=self.other_impacts.get(each, self.impacts))
            for each in problems
        ]

    @classmethod
    def of(cls, result: BuildResult) -> Self:
        known = {each.problem: KnownDifference.of(each).impacts for each in result.differences}
        return cls(
            name=result.name,
            verdict=result.verdict,
            inputs=result.inputs,
            problem=result.problem,
            other_problems=result.other_problems,
            impacts=known.pop(result.problem or "", {}),
            other_impacts={problem: impacts for problem, impacts in known.items() if impacts},
            conditions=sorted(_conditions(result)) if result.problem else [],
        )


class Baseline(BaseModel):
    """An earlier job's findings, which do not fail this one."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    source: _Text = Field(description="Where it is from, in words for the report.")
    builds: list[BaselineBuild] = Field([], fail_fast=True)
    lints: list[Lint] = Field([], fail_fast=True)
    absent: list[_Text] = Field(
        [], max_length=MAX_ABSENT, description="Its builds that this job lacks; the first 1,000."
    )
    absent_count: int = Field(0, ge=0)


def standing_of(result: BuildResult, before: BaselineBuild | None) -> Standing | None:
    """Says how a build's result compares with that of the baseline's build of the same name.

    It gives None if there is nothing to say, as for a changed build that is still reproducible.
    """
    if result.verdict is Verdict.ERROR:
        return None
    if before is None:
        return None if result.verdict.is_clean else Standing.NEW
    same_identity = result.inputs is not None and result.inputs == before.inputs
    if result.verdict.is_clean:
        return _standing_of_clean(result, before, same_identity)
    if _was_there(result, before):
        return Standing.ALREADY_THERE
    # Only chance can hide a fault, and an identity does not cover the files that were shipped.
    varies = result.verdict is Verdict.NONDETERMINISTIC and result.shipped is None
    return Standing.MISSED if same_identity and varies else Standing.NEW


def _standing_of_clean(
    result: BuildResult, before: BaselineBuild, same_identity: bool
) -> Standing | None:
    if before.verdict is Verdict.NONDETERMINISTIC:
        runs = sum(run.status is RunStatus.OK and run.side == "a" for run in result.runs)
        tried = runs >= RUNS_TO_BE_FIXED and _conditions(result).issuperset(before.conditions)
        return Standing.FIXED if tried and not same_identity else Standing.NOT_SEEN
    if before.verdict is Verdict.DIFFERENT:
        return Standing.FIXED if result.verdict is Verdict.SAME else Standing.NOT_SEEN
    if before.verdict is Verdict.FAILED:
        return Standing.FIXED
    return Standing.UNCHANGED if same_identity and before.verdict is result.verdict else None


def _was_there(result: BuildResult, before: BaselineBuild) -> bool:
    """Tells whether the baseline's build had the same problem, and no less of it.

    A problem that has spread, as from a PDB to the shader that ships, is worse than it was.
    """
    ids, had = {result.problem}, {before.problem, *before.other_problems}
    if result.verdict is not before.verdict or not ids & had or {*result.other_problems} - had:
        return False
    return all(
        impact.rank <= before.impacts.get(output, Impact.NONE).rank
        for output, impact in _impacts(result).items()
    )


def _impacts(result: BuildResult) -> dict[str, Impact]:
    impacts: dict[str, Impact] = {}
    for finding in result.comparison.findings if result.comparison else ():
        if finding.kind is not Kind.DERIVED:
            so_far = impacts.get(finding.output, Impact.NONE)
            impacts[finding.output] = worst([so_far, finding.impact])
    return impacts


def _conditions(result: BuildResult) -> set[str]:
    return {words for run in result.runs for words in run.conditions}
