"""What a diagnosis, a replay, a bisection or a reduction found out about a build that differs."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Annotated, Self

from pydantic import BaseModel, Field

from bitcode.comparison import Comparison, Impact
from bitcode.wording import counted
from workers.model.conditions import Factor, Variation
from workers.model.faults import KnownFault
from workers.model.notes import Note, NoteKind
from workers.model.results import Run, ToolchainId, Verdict

REPLAY_RUNS = 64

Sentences = Annotated[list[str], Field(description="What else was found, or could not be tried.")]
"""Reports fill these in from the facts. What an earlier release stored has only the sentences."""
NoteFacts = Annotated[list[Note], Field(description="The same notes, as data.")]


class DiagnosisState(StrEnum):
    PENDING = "pending"
    DONE = "done"
    SKIPPED = "skipped"


class Diagnosis(BaseModel):
    state: DiagnosisState
    factors: list[Factor] = []
    first_pass: str | None = Field(None, description="The first pass after which two runs differ.")
    first_pass_title: str | None = Field(None, description="Its name in words, if it has one.")
    excerpt: list[str] = Field([], description="Lines of a unified diff of that pass's dumps.")
    known: list[KnownFault] | None = Field(
        None, description="The faults that fit its factors and pass too; null if it found neither."
    )
    remedies: list[str] = []
    seeds: list[int] = Field([], description="Two heap seeds that each repeat another output.")
    bundle: str | None = Field(None, description="The digest of a bundle for `shaderaudit replay`.")
    notes: Sentences = []
    note_facts: NoteFacts = []
    timed_out: bool = Field(False, description="Whether a stage was cut short for lack of time.")

    @classmethod
    def skipped(cls, kind: NoteKind, reason: str = "") -> Self:
        return cls(state=DiagnosisState.SKIPPED, note_facts=[Note(kind=kind, reason=reason)])


class Replay(BaseModel):
    name: str
    differs: bool
    exact: bool = Field(description="Whether the two runs gave the bundle's own two digests.")
    run_count: int
    toolchains: list[ToolchainId]
    runs: list[Run] = Field(description="Two that differ, or else the first two.")
    comparison: Comparison | None
    notes: Sentences = []
    note_facts: NoteFacts = []


class BisectedToolchain(BaseModel):
    name: str
    verdict: Verdict | None = Field(description="Null if the search had no need of it.")
    run_count: int
    version: str = ""
    output_count: int = 0
    problem: str | None = None
    impact: Impact | None = Field(None, description="How its output differs from the first's.")
    message: str = Field("", description="Why it was passed over.")


class Bisection(BaseModel):
    name: str
    toolchains: list[BisectedToolchain]
    boundary: tuple[str, str] | None = Field(description="The two between which it changes.")
    rate: float | None = Field(
        None, description="The lowest share of pairs of runs that differed with a faulty toolchain."
    )
    clean_runs: int | None = Field(
        None, description="The agreeing runs that make a miss less likely than 1 in 1,000."
    )
    comparison: Comparison | None = Field(None, description="The difference at the boundary.")
    notes: Sentences = []
    note_facts: NoteFacts = []


REDUCTION_SECONDS = 600
MAX_SHOWN = 64 << 10
IR_FILE = "before-pass.ll"


class ReducedSource(BaseModel):
    path: str
    text: str = Field(description="Its first 64 KiB.")


@dataclass(frozen=True)
class SinglePass:
    """What the pass that a diagnosis named does when it is run alone."""

    name: str
    ir: str
    """The module as it stands before the pass."""
    command: tuple[str, ...] = ()
    """Empty unless it gave different outputs. The `note` then says why."""
    rate: float = 0
    note: Note | None = None


class Reduction(BaseModel):
    problem: str = Field(description="The id of the problem that both inputs show.")
    finished: bool = Field(description="False if the search was stopped before its end.")
    obfuscated: bool
    kept: list[str] = Field(description="The names that obfuscation could not replace.")
    original_line_count: int
    line_count: int
    candidate_count: int
    compile_count: int = Field(description="The runs that the search made.")
    sources: list[ReducedSource] = []
    commands: list[list[str]] = []
    vary: list[Variation] = Field([], description="What `check` must vary, beyond its defaults.")
    same_process: bool = Field(False, description="Whether `check` needs `--same-process`.")
    run_count: int = Field(0, description="The fresh runs in which the result was measured.")
    output_count: int = Field(0, description="How many different outputs they gave.")
    rate: float = Field(0, description="The share of their pairs that differ; 0 if it was lost.")
    first_pass: str | None = None
    pass_command: list[str] = Field([], description="It shows the fault with that pass alone.")
    known: list[KnownFault] = []
    seconds: float = 0
    notes: Sentences = []
    note_facts: NoteFacts = []

    def check_options(self) -> list[str]:
        """Gives the options without which `check` would find the reduced build reproducible."""
        vary = ["--vary", ",".join(self.vary)] if self.vary else []
        return vary + ["--same-process"] * self.same_process

    def rate_phrase(self) -> str:
        outputs = f"{counted(self.output_count, 'output')} in {self.run_count} fresh runs"
        return f"{outputs}: two runs differ {self.rate:.0%} of the time" if self.rate else outputs


class ReductionOutcome(BaseModel):
    """What the service keeps of a reduction: the result and its folder, or why there is none."""

    reduction: Reduction | None = None
    archive: str | None = Field(None, description="The digest of the folder, as a zip.")
    error: str = ""
