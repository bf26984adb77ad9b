"""What a worker and the API say to each other."""

from typing import Annotated, Literal

from pydantic import BaseModel, Field

from bitcode.comparison import Comparison
from workers.model.diagnosis import Diagnosis, ReductionOutcome
from workers.model.evidence import Assignment
from workers.model.request import AuditOptions, Build
from workers.model.results import BuildResult, ToolchainId

LEASE_HEADER = "Shaderaudit-Lease"

_Name = Annotated[str, Field(max_length=255, pattern=r"^[^\x00]*$")]


class WorkerToolchain(ToolchainId, frozen=True):
    """A toolchain that a worker offers. Its family tells clients how to read its commands."""

    family: str = ""


class Heartbeat(BaseModel):
    host: _Name
    sandbox: _Name
    slots: int = Field(ge=0, le=4096)
    toolchains: list[WorkerToolchain] = Field(max_length=1000)
    batches: list[Annotated[int, Field(ge=0, lt=2**31)]] = Field(max_length=8192)
    trouble: _Name | None = Field(None, description="Why it offers no slots for now.")


class HeartbeatReply(BaseModel):
    lease_seconds: float
    lost: list[int] = Field(description="Batches that were cancelled or given to another worker.")


class AuditWork(BaseModel):
    kind: Literal["audit"] = "audit"
    job: str
    sources: str
    listed: bool = Field(False, description="`sources` is a listing, not an archive.")
    options: AuditOptions
    assignments: list[Assignment]
    shipped: str | None = None


class DiagnosisWork(BaseModel):
    kind: Literal["diagnosis"] = "diagnosis"
    job: str
    sources: str
    listed: bool = Field(False, description="`sources` is a listing, not an archive.")
    options: AuditOptions
    build: Build
    result: BuildResult
    seconds: float


class ReductionWork(BaseModel):
    kind: Literal["reduction"] = "reduction"
    job: str
    sources: str
    listed: bool = Field(description="`sources` is a listing, not an archive.")
    options: AuditOptions
    build: Build
    result: BuildResult
    seconds: float
    obfuscate: bool


class ComparisonWork(BaseModel):
    kind: Literal["comparison"] = "comparison"
    a: str
    b: str


Work = Annotated[
    AuditWork | DiagnosisWork | ReductionWork | ComparisonWork, Field(discriminator="kind")
]


class Outcome(BaseModel):
    """The one field that fits the kind of work."""

    results: list[BuildResult] | None = None
    diagnosis: Diagnosis | None = None
    reduction: ReductionOutcome | None = None
    comparison: Comparison | None = None


class Handback(BaseModel):
    error: str | None = Field(None, description="Null if the batch is not to blame.")
