"""The report of a job: a summary of bounded size, its builds, and what it did not audit."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import date, datetime
from enum import StrEnum
from pathlib import Path

from pydantic import BaseModel, Field, computed_field

from app.model.baseline import Standing
from app.model.problems import Cause, Example, Problem, by_cause
from app.model.scope import Scope
from app.policy import Policy, PolicySource, Waiver
from bitcode.inspection import Lint
from workers.model.conditions import Variation
from workers.model.diagnosis import Diagnosis, DiagnosisState
from workers.model.notes import Note, NoteKind
from workers.model.reads import Reads
from workers.model.results import BuildResult, Counterpart, ToolchainId, Verdict
from workers.model.shipped import ShippedMatch

SCHEMA_VERSION = 1
_SCRIPTS = (".py", ".sh", ".pl", ".js", ".rb", ".lua", ".cmake")


class JobState(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    DONE = "done"
    CANCELLED = "cancelled"


class Ruling(BaseModel):
    """What the policy and the baseline made of one of a build's differences."""

    problem: str
    passed: bool
    waiver: Waiver | None = None
    standing: Standing | None = None


class BuildReport(BuildResult):
    """A result, with what the policy and the diagnosis made of it."""

    number: int = Field(description="Its place in the job, from 1.")
    passed: bool
    waiver: Waiver | None = None
    reused: bool = Field(False, description="Some of its runs were made by earlier jobs.")
    new: bool | None = Field(None, description="Whether the baseline lacks its problem, if any.")
    standing: Standing | None = Field(None, description="How it compares with the baseline.")
    rulings: list[Ruling] = Field([], description="One for each difference, if it has several.")
    spares_what_ships: bool = Field(
        False, description="It varies, but no file that --ships names does, so it passes."
    )
    reads: Reads | None = Field(None, exclude=True)
    diagnosis: Diagnosis | None = None

    def by_difference(self) -> list["BuildReport"]:
        """Gives the build once for each of its differences, as if that were its only one."""
        if len(self.rulings) < 2:
            return [self]
        diagnosed = next(
            (r for r in self.rulings if r.problem.startswith(Counterpart.ITSELF)), None
        )
        views = []
        for difference, ruling in zip(self.differences, self.rulings, strict=False):
            view = self.model_copy()
            view.set_differences([difference])
            view.rulings, view.passed, view.waiver = [ruling], ruling.passed, ruling.waiver
            view.standing = ruling.standing
            view.new = None if self.new is None else ruling.standing is Standing.NEW
            view.diagnosis = self.diagnosis if ruling is diagnosed else None
            views.append(view)
        return views


def first_words(build: BuildResult) -> list[str]:
    """Gives a build's first command. Of make's `/bin/sh -c LINE`, it roughly splits the line."""
    words = build.commands[0] if build.commands else []
    return "".join(words[2:3]).split() if words[:2] == ["/bin/sh", "-c"] else words


def script_of(build: BuildResult) -> str:
    """Gives the script that a build runs, as its command names it, or nothing."""
    return next((word for word in first_words(build)[:4] if word.endswith(_SCRIPTS)), "")


def judged(result: BuildResult, number: int, policy: Policy, today: date) -> BuildReport:
    judgement = policy.judge(result, today)
    fields = {name: getattr(result, name) for name in BuildResult.model_fields}
    build = BuildReport(**fields, number=number, passed=judgement.passed, waiver=judgement.waiver)
    build.reused = any(run.job for run in build.runs)
    if result.other_problems:
        pairs = zip(result.differences, policy.judge_differences(result, today), strict=True)
        build.rulings = [
            Ruling(problem=d.problem, passed=j.passed, waiver=j.waiver) for d, j in pairs
        ]
    if any(view.verdict is Verdict.NONDETERMINISTIC for view in build.by_difference()):
        build.diagnosis = Diagnosis(state=DiagnosisState.SKIPPED)  # Until it is chosen for one.
    return build


class BaselineSummary(BaseModel):
    """How the job's builds compare with those of its baseline."""

    source: str
    counts: dict[Standing, int] = {}
    examples: dict[Standing, list[Example]] = Field({}, description="A few builds of each.")
    lints: list[Lint] = Field([], description="The job's lints that the baseline has too.")
    absent: list[str] = Field([], description="Its builds that this job lacks; the first 1,000.")
    absent_count: int = 0


class Summary(Scope, BaseModel):
    schema_version: int = SCHEMA_VERSION
    id: str | None = Field(None, description="Null from `check`, as are `project` and `url`.")
    project: str | None = None
    url: str | None = Field(None, description="The job's page on the dashboard.")
    branch: str | None = None
    commit: str | None = None
    ci_url: str | None = None
    published: bool = Field(False, description="Its client ran it, and no worker of the service.")
    rerun_of: str | None = Field(None, description="The job that it runs again.")
    created_at: datetime
    finished_at: datetime | None = None
    state: JobState = JobState.QUEUED
    passed: bool | None = Field(None, description="Null until the job is done.")
    baseline: BaselineSummary | None = None
    waiting_for: str | None = Field(None, description="Why no worker can take the job now.")
    total: int
    counts: dict[Verdict, int] = Field({}, description="The builds finished so far, by verdict.")
    failing: int = Field(0, description="Builds that fail the policy, or did not compile.")
    run_count: int = Field(0, description="The runs that this job made.")
    reused: int = Field(0, description="Builds that count runs of earlier jobs.")
    reused_runs: int = Field(0, description="How many such runs they count.")
    recorded: int = Field(0, description="Builds whose first run is the user's own, as recorded.")
    with_debug_info: int = Field(0, description="Builds whose outputs held debug info.")
    confirming: int = Field(0, description="Builds that are getting more runs.")
    diagnosing: bool = False
    sources_digest: str | None = Field(None, description="Covers every file that builds could see.")
    shipped: dict[ShippedMatch, int] | None = Field(
        None, description="The builds by how what ships compares; null without `against_shipped`."
    )
    toolchains: list[ToolchainId] = []
    platforms: list[str] = []
    sandboxes: list[str] = []
    conditions: list[str] = Field([], description="How some runs were made to differ from others.")
    suspects: list[str] = Field([], description="Toolchains that showed an unwaived problem.")
    problems: list[Problem] = Field([], description="Worst first.")
    lints: list[Lint] = []
    policy_source: PolicySource = PolicySource.MANIFEST
    unused_waivers: list[Waiver] = Field([], description="Expired ones are among them.")
    notes: list[str] = []
    note_facts: list[Note] = Field([], description="The builds' notes among those, as data.")
    has_more_notes: bool = Field(False, description="The builds have notes beyond those.")
    unlisted_lints: int = Field(0, description="How many lints there are beyond those listed.")
    vary: list[Variation] = Field([], description="The variations that the user named.")
    not_applied: list[Note] = Field([], description="The variations that could not be applied.")
    diagnosis_seconds: int | None = Field(None, description="The job's time for finding causes.")
    saved_in: Path | None = Field(None, exclude=True, description="The folder of --save, if any.")

    @computed_field(description="The problems again, by cause, where one was found.")  # type: ignore[prop-decorator]
    @property
    def causes(self) -> list[Cause]:
        return [cause for cause in by_cause(self.problems) if cause.fault or cause.factors]

    @property
    def finished(self) -> int:
        return sum(self.counts.values())

    @property
    def in_trouble(self) -> bool:
        """Whether the exit status is 2 rather than 0 or 1."""
        troubled = self.counts.get(Verdict.FAILED) or self.counts.get(Verdict.ERROR)
        return bool(troubled) or self.falls_short or self.state is JobState.CANCELLED

    @property
    def unmet(self) -> list[Note]:
        """Gives the variations that the user asked for, and that could not be applied."""
        return [
            note
            for note in self.not_applied
            if note.subject in self.vary or note.kind is NoteKind.SAME_PROCESS_NOT_APPLIED
        ]

    @property
    def falls_short(self) -> bool:
        """Whether something that was asked for was not done."""
        return self.skipped_too_much or bool(self.unmet)


class ReportDocument(Summary):
    """A report as JSON has it."""

    builds: list[BuildReport]


@dataclass(frozen=True, slots=True)
class Report:
    """What every report form renders. A job can be large, so its builds are streamed."""

    summary: Summary
    builds: Callable[[], Iterator[BuildReport]]
    """Each call starts again, and gives the finished builds in order."""
    not_run: Sequence[str] = ()
    """The names of the first builds that have no result."""
