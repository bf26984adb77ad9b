"""What a reduction found."""

from pydantic import BaseModel, Field

from bitcode.wording import counted
from workers.model.faults import KnownFault

REDUCTION_SECONDS = 600
MAX_SHOWN = 64 << 10


class ReducedSource(BaseModel):
    path: str
    text: str = Field(description="Its first 64 KiB.")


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
    run_count: int = Field(0, description="The fresh runs in which the result was measured.")
    output_count: int = Field(0, description="How many different outputs they gave.")
    rate: float = Field(0, description="The share of their pairs that differ; 0 if it was lost.")
    first_pass: str | None = None
    pass_command: list[str] = Field([], description="It shows the fault with that pass alone.")
    known: list[KnownFault] = []
    seconds: float = 0
    notes: list[str] = []

    def rate_phrase(self) -> str:
        outputs = f"{counted(self.output_count, 'output')} in {self.run_count} fresh runs"
        return f"{outputs}: two runs differ {self.rate:.0%} of the time" if self.rate else outputs


class ReductionOutcome(BaseModel):
    """What the service keeps of a reduction: the result and its folder, or why there is none."""

    reduction: Reduction | None = None
    archive: str | None = Field(None, description="The digest of the folder, as a zip.")
    error: str = ""
