"""What an audit is asked to do."""

from pydantic import BaseModel, ConfigDict, Field

from workers.model.conditions import Variation
from workers.model.results import BuildResult, Witness

MAX_RUNS = 64


class Against(BaseModel):
    """Side B of a comparison of configurations."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    toolchain: str | None = Field(None, description="Takes the place of the first step's.")
    flags: tuple[str, ...] = Field((), description="Added to the first step.")


class Build(BaseModel):
    """One build, fully expanded. The first word of each step is a toolchain's name."""

    model_config = ConfigDict(frozen=True)

    name: str
    steps: tuple[tuple[str, ...], ...]
    directory: str = "."
    against: Against | None = None

    @property
    def toolchains(self) -> tuple[str, ...]:
        names = {step[0] for step in self.steps}
        if self.against and self.against.toolchain:
            names.add(self.against.toolchain)
        return tuple(sorted(names))


class AuditOptions(BaseModel):
    """What holds for every build of a job."""

    runs: int = Field(2, ge=2, le=MAX_RUNS, description="How often each build is compiled.")
    vary: tuple[Variation, ...] = Field((), description="What differs between the runs.")
    same_process: bool = Field(
        False, description="Also repeat within one process (libraries only)."
    )
    lint: bool = Field(False, description="Lint the job's modules together.")
    timeout: int = Field(300, ge=1, le=3600, description="Seconds that one step may take.")


class Assignment(BaseModel):
    """A build, and how hard to look at it."""

    build: Build
    up_to: int = 0
    """Go on past `AuditOptions.runs` to this many runs in all, stopping at the first difference."""
    earlier: BuildResult | None = None
    """This job's result so far, whose runs count if its `inputs` are ours."""
    witness: Witness | None = None
    """Another job that gave another digest, which counts if its `inputs` are ours."""
