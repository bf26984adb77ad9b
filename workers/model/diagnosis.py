"""What a diagnosis found out about a build that differs, and what a replay did."""

from enum import StrEnum

from pydantic import BaseModel, Field

from bitcode.comparison import Comparison
from workers.model.conditions import Factor
from workers.model.faults import KnownFault
from workers.model.results import Run, ToolchainId

REPLAY_RUNS = 64
TIME_RAN_OUT = ": time ran out. Raise `diagnosis_seconds`."
"""The end of the note about a stage that was cut short."""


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
    notes: list[str] = Field([], description="What else was found, or could not be tried.")


class Replay(BaseModel):
    name: str
    differs: bool
    exact: bool = Field(description="Whether the two runs gave the bundle's own two digests.")
    run_count: int
    toolchains: list[ToolchainId]
    runs: list[Run] = Field(description="Two that differ, or else the first two.")
    comparison: Comparison | None
    notes: list[str]
