"""What an audit is asked to do."""

import posixpath
from typing import Annotated

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, StringConstraints

from workers.model.conditions import Variation

MAX_RUNS = 64
SOURCE_ROOT = "/src"
"""Stands for the source root in commands, and is where builds see it unless told otherwise."""
MAX_VARIABLES = 256

Variables = Annotated[
    dict[
        Annotated[str, StringConstraints(pattern=r"^[^=\x00]{1,255}$")],
        Annotated[str, StringConstraints(pattern=r"^[^\x00]*$", max_length=32_768)],
    ],
    Field(max_length=MAX_VARIABLES),
]


def _absolute_folder(path: str) -> str:
    normal = "/" + posixpath.normpath(path).lstrip("/")
    if not path.startswith("/") or normal == "/" or not path.isprintable():
        raise ValueError("give the absolute path of a folder, such as /builds/game")
    return normal


RootPath = Annotated[str, Field(max_length=1024), AfterValidator(_absolute_folder)]


class Against(BaseModel):
    """Side B of a comparison of configurations."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    toolchain: str | None = Field(None, description="Takes the place of the first step's.")
    flags: tuple[str, ...] = Field((), description="Added to the first step.")


Sha256 = Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{64}$")]
_FileName = Annotated[str, StringConstraints(pattern=r"^[^\x00]+$", max_length=4096)]


class RecordedRun(BaseModel):
    """What a command did in the user's own build. Paths are from the source root, or absolute."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    reads: dict[_FileName, Sha256] = Field({}, description="The SHA-256 of each file that it read.")
    writes: dict[_FileName, Sha256] = Field({}, description="The same of each file that it left.")
    final: tuple[_FileName, ...] = Field((), description="Those of `writes` that are final files.")
    toolchain: Sha256 | None = Field(None, description="The digest of its toolchain, if known.")
    host: Annotated[str, StringConstraints(pattern=r"^[^\x00]*$", max_length=255)] = ""


class Build(BaseModel):
    """One build, fully expanded. The first word of each step is a toolchain's name."""

    model_config = ConfigDict(frozen=True)

    name: str
    steps: tuple[tuple[str, ...], ...]
    directory: str = "."
    against: Against | None = None
    env: Variables = Field({}, description="Variables that every step is given.")
    recorded: RecordedRun | None = Field(None, description="It counts as the first run.")
    written_at: RootPath | None = Field(
        None, description="Where the source root is in its words, which then run as they are."
    )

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
    root_at: RootPath = Field(SOURCE_ROOT, description="Where builds see the source root.")
    ignore_outputs: tuple[Annotated[str, Field(max_length=1024)], ...] = Field(
        (), max_length=256, description="Patterns for written files that are not to be compared."
    )
    against_shipped: bool = Field(
        False, description="Compare each output with the file that the user's own build left."
    )
    keep_outputs: bool = Field(False, description="Store the outputs of builds that pass, too.")
