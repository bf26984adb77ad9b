"""What a diagnosis found out about a build that differs."""

from enum import StrEnum

from pydantic import BaseModel, Field


class DiagnosisState(StrEnum):
    PENDING = "pending"
    DONE = "done"
    SKIPPED = "skipped"


class Factor(StrEnum):
    HEAP = "heap"
    PATH = "path"
    TIME = "time"
    LOCALE = "locale"
    ENVIRONMENT = "environment"
    USER = "user"
    CPUS = "cpus"

    @property
    def label(self) -> str:
        return _LABELS[self]


_LABELS = {
    Factor.HEAP: "heap layout",
    Factor.PATH: "the build path",
    Factor.TIME: "the clock",
    Factor.LOCALE: "time zone and locale",
    Factor.ENVIRONMENT: "environment variables",
    Factor.USER: "user and host name",
    Factor.CPUS: "the number of CPUs",
}


class Diagnosis(BaseModel):
    state: DiagnosisState
    factors: list[Factor] = []
    first_pass: str | None = Field(None, description="The first pass after which two runs differ.")
    excerpt: list[str] = Field([], description="Lines of a unified diff of that pass's dumps.")
    remedies: list[str] = []
    seeds: list[int] = Field([], description="Two heap seeds that each repeat another output.")
    bundle: str | None = Field(None, description="The digest of a bundle for `shaderaudit replay`.")
    notes: list[str] = Field([], description="What else was found, or could not be tried.")
