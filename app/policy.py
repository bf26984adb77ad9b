"""Which differences fail a job, and which are waived."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from enum import StrEnum
from fnmatch import fnmatchcase
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

from bitcode.comparison import Impact
from workers.model.results import BuildResult, Difference, RunStatus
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

    def accepts(self, name: str, problem: str, impact: Impact) -> bool:
        """Tells whether it covers one difference of the build that has this name."""
        # A problem's id includes its impact, so naming one never covers a worse difference.
        ceiling = self.impact or (Impact.UNKNOWN if self.problem else Impact.DEBUG)
        fits = self.problem in (None, problem) and impact.rank <= ceiling.rank
        return fits and self.names_build(name)

    def names_build(self, name: str) -> bool:
        # Names made from commands hold brackets, which must match as they stand.
        pattern = _CUT.sub(" (*", self.builds).replace("[", "[[]")
        return (self.names is None or name in self.names) and fnmatchcase(name, pattern)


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
        """Decides whether a build passes, which takes each of its differences to pass."""
        if result.verdict.is_clean:
            return Judgement(passed=True)
        each = self.judge_differences(result, today)
        if not (each and all(judgement.passed for judgement in each)):
            return Judgement(passed=False)
        return Judgement(passed=True, waiver=next((j.waiver for j in each if j.waiver), None))

    def judge_differences(self, result: BuildResult, today: date) -> list[Judgement]:
        """Gives a judgement for each of `result.differences`, in their order."""
        differences = result.differences
        if result.verdict.is_trouble or result.comparison is None or _lacks_a_file(result):
            return [Judgement(passed=False)] * len(differences)
        # `fail_on` is about differences. A run that did not compile is no mere difference.
        always_compiles = all(run.status is not RunStatus.FAILED for run in result.runs)
        waivers = self._waivers(result.name, differences, today)
        return [
            Judgement(bool(waiver) or (always_compiles and not self._fails(result, each)), waiver)
            for each, waiver in zip(differences, waivers, strict=True)
        ]

    def waiver_for(self, name: str, problem: str, today: date) -> Waiver | None:
        """Finds the waiver for a build that has this problem and no other."""
        return self._waivers(name, [Difference(problem=problem)], today)[0]

    def _waivers(
        self, name: str, differences: Sequence[Difference], today: date
    ) -> list[Waiver | None]:
        """One that names no problem covers a build's variation, or its stale file, but not both."""
        current = [waiver for waiver in self.waivers if not waiver.expired(today)]
        current.sort(key=lambda waiver: waiver.problem is None)
        spent_on: dict[Waiver, str] = {}
        found: list[Waiver | None] = []
        for difference in reversed(differences):
            counterpart = difference.problem[0]
            fitting = (w for w in current if w.accepts(name, difference.problem, difference.impact))
            free = (w for w in fitting if spent_on.setdefault(w, counterpart) == counterpart)
            found.append(next(free, None))
        return found[::-1]

    def _fails(self, result: BuildResult, difference: Difference) -> bool:
        if not (comparison := difference.comparison):
            levels = (self.fail_on, *self.outputs.values())
            return any(level.reached_by(difference.impact) for level in levels)
        roles = {output.label: output.role for run in result.runs for output in run.outputs}
        seen = [(roles.get(finding.output), finding.impact) for finding in comparison.findings]
        if all(impact != comparison.impact for _, impact in seen):
            seen.append((None, comparison.impact))
        return any(
            (self.outputs.get(role, self.fail_on) if role else self.fail_on).reached_by(impact)
            for role, impact in seen
        )


def _lacks_a_file(result: BuildResult) -> bool:
    return result.shipped is not None and result.shipped.lacks_a_file
