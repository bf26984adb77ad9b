"""What the planner may know about a job, and what it answers."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple, Protocol

from app.judging.baseline import BaselineBuild, Standing
from app.judging.report import BuildReport, Summary
from app.spec.document import JobOptions
from workers.model.request import Assignment, Build
from workers.model.results import Verdict, Witness


class Stage(StrEnum):
    """The stages of a job, in the order in which it passes them. The database stores the values."""

    AUDIT = "audit"
    CONFIRM = "confirm"
    FINISH = "finish"
    DIAGNOSE = "diagnose"
    ALERT = "alert"


class BuildState(NamedTuple):
    """The facts about a build that are cheap to list, even for the largest job."""

    number: int
    name: str
    toolchains: tuple[str, ...]
    verdict: Verdict | None = None
    run_count: int = 0
    standing: Standing | None = None
    baseline: BaselineBuild | None = None


class BuildTask(NamedTuple):
    """One build's share of a stage. `Assignment` explains the last two fields."""

    number: int
    toolchains: tuple[str, ...]
    up_to: int = 0
    witness: Witness | None = None

    def assignment(self, build: Build, earlier: BuildReport | None) -> Assignment:
        return Assignment(build=build, up_to=self.up_to, earlier=earlier, witness=self.witness)


@dataclass(frozen=True, slots=True)
class Plan:
    """Work to be done, and reports that take the place of those builds' earlier ones."""

    stage: Stage
    tasks: Sequence[BuildTask] = ()
    reports: Sequence[BuildReport] = ()


class JobView(Protocol):
    """A job as its driver shows it. The planner changes only `summary` and `stage`."""

    options: JobOptions
    summary: Summary
    stage: Stage | None
    """The last stage that was planned."""

    def builds(self) -> Iterable[BuildState]:
        """Lists every build, in the job's order."""

    def report(self, number: int) -> BuildReport | None:
        """Gives a build's report, if it has one yet."""

    def baseline(self, number: int) -> BaselineBuild | None:
        """Gives the baseline's build of the same name. `options.baseline` need not hold it."""

    def reports(self) -> Iterable[BuildReport]:
        """Streams the reports so far, in the job's order. This is slow for a large job."""

    def flaky_names(self) -> Collection[str]:
        """Names the builds that recent jobs found to be nondeterministic."""
