"""What the planner may know about a job, and what it answers."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple, Protocol

from app.history.evidence import Memory
from app.inputs.spec.document import JobOptions
from app.model.baseline import BaselineBuild, Standing
from app.model.report import BuildReport, Summary
from workers.model.evidence import Assignment, Evidence
from workers.model.request import Build
from workers.model.results import Verdict, Witness


class Stage(StrEnum):
    """The stages of a job, in the order in which it passes them. The database stores the values."""

    AUDIT = "audit"
    REUSE = "reuse"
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
    """One build's share of a stage. `Assignment` explains `up_to` and `witness`."""

    number: int
    toolchains: tuple[str, ...]
    up_to: int = 0
    witness: Witness | None = None
    evidence: tuple[str, ...] = ()
    """The ids of the records in the job's memory that hold for its sources."""

    def assignment(
        self, build: Build, earlier: BuildReport | None, records: Mapping[str, Evidence]
    ) -> Assignment:
        evidence = [records[name] for name in self.evidence if name in records and not earlier]
        return Assignment(
            build=build, up_to=self.up_to, earlier=earlier, witness=self.witness, evidence=evidence
        )


@dataclass(frozen=True, slots=True)
class Plan:
    """Work to be done, and reports that take the place of those builds' earlier ones."""

    stage: Stage
    tasks: Sequence[BuildTask] = ()
    reports: Iterable[BuildReport] = ()
    """A driver stores these first, and once: `tasks` may grow while they are read."""


class JobView(Protocol):
    """A job as its driver shows it. The planner changes only `summary` and `stage`."""

    options: JobOptions
    summary: Summary
    stage: Stage | None
    """The last stage that was planned."""

    @property
    def memory(self) -> Memory | None:
        """The evidence of earlier jobs. The planner reads it, and only a driver adds to it."""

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
