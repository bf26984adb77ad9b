"""A baseline, which is what an earlier job found, and the ways in which a build can stand to it."""

from enum import StrEnum
from typing import Annotated, Self

from pydantic import BaseModel, ConfigDict, Field

from bitcode.comparison import Impact, Kind, worst
from bitcode.inspection import Lint
from workers.model.results import Difference, Verdict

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
