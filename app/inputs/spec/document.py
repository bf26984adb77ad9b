"""The keys of a job spec, and its error. `shaderaudit.toml` is the same document in TOML."""

from typing import Annotated, Self

from pydantic import BaseModel, ConfigDict, Field, StringConstraints, model_validator

from app.model.baseline import Baseline
from app.model.scope import MAX_SKIPPED, Scope
from app.policy import Policy, PolicySource
from workers.errors import TroubleError
from workers.model.request import MAX_RUNS, Against, AuditOptions, RecordedRun, RootPath


class SpecError(TroubleError):
    """Its message names the key, line or build at fault, and the likely fix."""


# PostgreSQL's text and a process's arguments cannot hold NUL.
Label = Annotated[str, StringConstraints(min_length=1, max_length=500, pattern=r"^[^\x00]*$")]
Command = list[str] | str

Variable = Annotated[str, StringConstraints(max_length=200, pattern=r"^[^=\x00]+$")]
Env = Annotated[
    dict[Variable, Annotated[str, StringConstraints(max_length=32_768, pattern=r"^[^\x00]*$")]],
    Field(max_length=256),
]

MAX_STEPS = 256
MAX_JOB_NOTES = 50


class BuildSpec(BaseModel):
    model_config = ConfigDict(extra="forbid")

    name: Label | None = None
    command: Command | None = None
    steps: list[Command] | None = Field(None, min_length=1, max_length=MAX_STEPS)
    directory: Label = "."
    env: Env = Field({}, description="Variables for the compiler, over those of the job.")
    against: Against | None = None
    literal: bool = Field(False, description="Braces are the compiler's, and multiply nothing.")
    recorded: RecordedRun | None = Field(
        None, description="What it read and wrote in a recorded build."
    )
    written_at: RootPath | None = Field(
        None, description="Where the source root is in its words, which then run as they are."
    )
    inherited: list[Variable] = Field(
        [], max_length=256, description="Client only: variables taken from its environment."
    )

    @model_validator(mode="after")
    def _has_one_recipe(self) -> Self:
        if (self.command is None) == (self.steps is None):
            raise ValueError("a build needs either `command` or `steps`")
        return self


class JobOptions(AuditOptions, Scope, BaseModel):
    """A spec without its builds."""

    model_config = ConfigDict(extra="forbid")

    policy: Policy = Policy()
    policy_source: PolicySource = Field(
        PolicySource.MANIFEST, description="Where the policy is written, for suggested waivers."
    )
    baseline: Baseline | None = Field(None, description="Only what it lacks fails the job.")
    reuse: bool = Field(False, description="Earlier jobs' runs of a build count toward `runs`.")
    suspect_runs: int = Field(
        8, ge=0, le=MAX_RUNS, description="Runs for builds of a toolchain that showed a problem."
    )
    extra_runs: int = Field(
        20_000, ge=0, le=1_000_000, description="The most runs that suspicion may add to a job."
    )
    diagnosis_seconds: int = Field(
        120, ge=0, le=3600, description="The job's time for finding causes; 0 turns that off."
    )
    partial: bool = Field(
        False, description="The project may have more builds: this is one command, or a recording."
    )
    notes: list[Label] = Field(
        [], max_length=MAX_JOB_NOTES, description="What else the client dropped or rewrote."
    )
    branch: Label | None = None
    commit: Label | None = None
    ci_url: Annotated[str, Field(max_length=2000, pattern=r"^https?://[^\s\x00]+$")] | None = None


class JobSpec(JobOptions):
    builds: list[BuildSpec] = Field(min_length=1, fail_fast=True)
    flags: list[str] = Field([], description="Added to the first step of every build.")
    env: Env = Field({}, description="Variables for the compilers of every build.")
    root: Label | None = Field(None, description="Client only: the source root.")
    recorded_root: Label | None = Field(
        None, description="Client only: where the root was when a build ran these commands."
    )
    upload: list[Label] = Field([], description="Client only: more files to put in the archive.")
    exclude: list[Label] = Field([], description="Client only: files to leave out of the archive.")

    def options(self) -> JobOptions:
        keys = {name: getattr(self, name) for name in JobOptions.model_fields}
        for name in ("skipped", "unrepeatable"):
            keys[f"{name}_count"] = max(keys[f"{name}_count"], len(keys[name]))
            keys[name] = keys[name][:MAX_SKIPPED]
        return JobOptions(**keys)
