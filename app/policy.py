"""Which differences fail a job, and which are waived."""

import re
from dataclasses import dataclass
from datetime import date
from enum import StrEnum
from fnmatch import fnmatchcase
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

from bitcode.comparison import Comparison, Impact
from workers.audit.problem import impact_of
from workers.model.results import BuildResult, RunStatus
from workers.model.roles import Role

# The details in a name that was cut short. Which of them are shown depends on the job's other
# builds, so a waiver matches any there: the hash after `...` is what identifies the build.
_CUT = re.compile(r" \(.{100,}(?=\.\.\. [0-9a-f]{8}\))")

MAX_NAMES = 100
"""Each waived build's report repeats its waiver, so a longer list must be a pattern."""


class FailOn(StrEnum):
    """The mildest impact that fails."""

    ANY = "any"
    DEBUG = "debug"
    CODE = "code"
    NEVER = "never"

    def reached_by(self, impact: Impact) -> bool:
        if self is FailOn.NEVER:
            return False
        return self is FailOn.ANY or impact.rank >= Impact(self.value).rank


class PolicySource(StrEnum):
    """Where a job's policy is written, which decides the form of the waivers that we suggest."""

    MANIFEST = "manifest"
    FILE = "file"
    NONE = "none"


class Waiver(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    builds: str = Field(
        "*", max_length=500, description="A build's name, or a pattern with * and ?"
    )
    names: Annotated[tuple[str, ...], Field(min_length=1, max_length=MAX_NAMES)] | None = Field(
        None, description="Only the builds that have exactly these names."
    )
    problem: str | None = Field(None, max_length=100, description="A problem's id, from a report.")
    impact: Impact | None = Field(
        None, description="The worst impact covered: by default the problem's own, or else debug."
    )
    reason: str = Field(min_length=1, max_length=2000)
    link: str = Field(max_length=2000, pattern=r"^https?://\S+$")
    expires: date | None = Field(None, description="The last day (UTC) on which it holds.")

    def expired(self, today: date) -> bool:
        return self.expires is not None and today > self.expires

    def covers(self, result: BuildResult, impact: Impact) -> bool:
        # A problem's id includes its impact, so naming one never covers a worse difference.
        ceiling = self.impact or (Impact.UNKNOWN if self.problem else Impact.DEBUG)
        if self.problem in result.former_problems:
            # It covers what it did in the release that gave the id, whatever the impact is now.
            impact = impact_of(self.problem)
        return (
            self.problem in (None, result.problem, *result.former_problems)
            and impact.rank <= ceiling.rank
            and (self.names is None or result.name in self.names)
            # Names made from commands hold brackets, which must match as they stand.
            and fnmatchcase(result.name, _CUT.sub(" (*", self.builds).replace("[", "[[]"))
        )


@dataclass(frozen=True, slots=True)
class Judgement:
    passed: bool
    waiver: Waiver | None = None


class Policy(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    fail_on: FailOn = FailOn.ANY
    outputs: dict[Role, FailOn] = Field({}, description="`fail_on` for one kind of output.")
    waivers: list[Waiver] = Field([], max_length=1000)
    skip: list[Annotated[str, Field(min_length=1, max_length=500)]] = Field(
        [], max_length=1000, description="Commands not to audit, by their name or their program."
    )

    def judge(self, result: BuildResult, today: date) -> Judgement:
        """Decides whether a build passes, and by which waiver if it needs one."""
        if result.verdict.is_clean:
            return Judgement(passed=True)
        if result.verdict.is_trouble or result.comparison is None:
            return Judgement(passed=False)
        if result.shipped and result.shipped.lacks_a_file:
            return Judgement(passed=False)
        if not all(self._accepts(result, other, today) for other in result.other_problems):
            return Judgement(passed=False)
        if waiver := self._waiver(result, result.comparison.impact, today):
            return Judgement(passed=True, waiver=waiver)
        # `fail_on` is about differences. A run that did not compile is no mere difference.
        always_compiles = all(run.status is not RunStatus.FAILED for run in result.runs)
        return Judgement(passed=always_compiles and not self._fails(result, result.comparison))

    def _waiver(self, result: BuildResult, impact: Impact, today: date) -> Waiver | None:
        current = (waiver for waiver in self.waivers if not waiver.expired(today))
        return next((waiver for waiver in current if waiver.covers(result, impact)), None)

    def _accepts(self, result: BuildResult, problem: str, today: date) -> bool:
        """Tells whether a further problem of a build is waived too, or fails in no output."""
        impact, levels = impact_of(problem), (self.fail_on, *self.outputs.values())
        alone = result.model_copy(update={"problem": problem, "former_problems": []})
        is_waived = self._waiver(alone, impact, today) is not None
        return is_waived or not any(level.reached_by(impact) for level in levels)

    def _fails(self, result: BuildResult, comparison: Comparison) -> bool:
        roles = {output.label: output.role for run in result.runs for output in run.outputs}
        seen = [(roles.get(finding.output), finding.impact) for finding in comparison.findings]
        if all(impact != comparison.impact for _, impact in seen):
            seen.append((None, comparison.impact))
        return any(
            (self.outputs.get(role, self.fail_on) if role else self.fail_on).reached_by(impact)
            for role, impact in seen
        )
