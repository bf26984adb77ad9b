"""The interface through which every run is made.

An executor is given commands, their files and their conditions, and returns what they wrote, what
they read and how they ended. To add one, subclass `Executor`, or `LinuxExecutor` for another kind
of Linux sandbox, in a module beside this one, and list it in `choose.py`.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple, Protocol

from pydantic import BaseModel, Field

from workers.errors import TroubleError
from workers.executors.spool import FileSpool, SpooledFile
from workers.model.conditions import Conditions, Variation
from workers.model.request import SOURCE_ROOT
from workers.stop import StopSignal
from workers.toolchains.toolchain import Toolchain


class SandboxError(TroubleError):
    """A sandbox could not be had, or broke."""


@dataclass(frozen=True, slots=True)
class Limits:
    memory: int = 4 << 30
    """Resident bytes of all of a step's processes."""
    processes: int = 256
    """Threads count too."""
    output: int = 1 << 30
    """Bytes in all the outputs of a run. Twice as much may be written to each writable folder."""
    log: int = 16 << 10


@dataclass(frozen=True, slots=True)
class SandboxSpec:
    """What all the runs in one sandbox have in common."""

    sources: Path
    toolchains: tuple[Toolchain, ...]
    conditions: Conditions
    limits: Limits = field(default_factory=Limits)
    root: str = SOURCE_ROOT
    """Where the job asks for the sources to be seen."""
    system_paths: tuple[Path, ...] = ()
    """Files and folders of this machine that commands name, to be shown at the same paths."""


@dataclass(frozen=True, slots=True)
class Command:
    """One step of a run. The paths in `outputs` and `inputs` are from the source root."""

    toolchain: Toolchain
    args: list[str]
    outputs: list[str]
    """Their folders are made, and older files hidden. One that ends in `/` is a folder of PDBs."""
    inputs: list[str]
    stream: bool = False
    """Whether its stderr goes to the caller instead of the log."""
    optional: Sequence[int] = ()
    """The places of the `outputs` that it need not write."""


@dataclass(frozen=True, slots=True)
class Task:
    """One run of a build, which starts from pristine sources."""

    commands: list[Command]
    seconds: float
    """For each command."""
    directory: str
    key: str
    """Names the build, as for `Executor.root`."""
    env: Mapping[str, str] = field(default_factory=dict)
    """The build's own variables, which only its commands get."""
    files: Mapping[str, bytes] = field(default_factory=dict)
    """Files that this run finds beside the sources, which hold none of these names.

    They are named from the source root, and a name that ends in `/` is a folder.
    """
    watch: bool = False
    """Asks for `Ending.reads`."""


class Ending(BaseModel):
    """How the last step that ran, numbered from 0, ended."""

    step: int = Field(0, ge=0)
    code: int = 0
    """The exit status, or minus the signal that ended it."""
    limit: Literal["time", "memory", "processes", "output", "killed"] | None = None
    missing: int | None = Field(None, ge=0)
    """Which of its outputs it did not write."""
    trouble: str | None = None
    """Why it could not be run."""
    left_behind: list[str] = Field([], max_length=20)
    """Some of what it left in the folder for temporary files, which is not compared."""
    log: str = ""
    seconds: float = Field(0, ge=0, allow_inf_nan=False)
    reads: list[str] | None = None
    """All that a watched run read of the sources, and of the machine beyond its toolchains.

    `workers.model.reads` gives the form. An executor that may have missed one must give None.
    """
    unwatched: str = Field("", max_length=1000)
    """Why there are no `reads`, as a clause such as `it makes a symbolic link`."""


class WrittenFile(NamedTuple):
    step: int
    output: int | None
    """Its place among that step's `outputs`, or None for any other file that the step wrote."""
    path: str
    content: SpooledFile


class Sandbox(Protocol):
    """A place in which tasks run one after another, none of which sees what another did."""

    def run(
        self, task: Task, spool: FileSpool, on_stderr: Callable[[bytes], None] | None
    ) -> tuple[Ending, list[WrittenFile]]:
        """Raises SandboxError if the sandbox breaks, after which it is of no use."""


class Executor(ABC):
    name: str
    warning: str | None = None
    isolated: bool = True
    """Whether it is a security boundary, and hides this machine from builds."""
    pins_heap: bool = True
    """Whether a seed that repeats leaves nothing else to move the heap."""
    runs_images: bool = False
    """Whether it can run a toolchain that lives in a container image."""

    @abstractmethod
    def check(self) -> None:
        """Raises SandboxError if it does not work on this machine."""

    @abstractmethod
    def open(self, spec: SandboxSpec, stop: StopSignal) -> AbstractContextManager[Sandbox]:
        """Starts a sandbox for the calling thread. Once `stop` is set, runs raise StoppedError."""

    @abstractmethod
    def root(self, conditions: Conditions, key: str, asked: str) -> str:
        """Gives the path at which the build with this key sees the source root."""

    @abstractmethod
    def check_root(self, asked: str, toolchains: Iterable[Toolchain]) -> None:
        """Raises SandboxError, with the reason, if the sources cannot be shown at this path."""

    @abstractmethod
    def obstacle(self, variation: Variation) -> str | None:
        """Says why a variation cannot be applied. What stops `time` also stops a pinned clock."""

    @abstractmethod
    def seeds_repeat(self) -> bool:
        """Says whether a heap seed gives the same heap each time."""

    @abstractmethod
    def surroundings(self) -> object:
        """Gives, as JSON data, all that a plain run sees of the executor and that may matter."""

    @abstractmethod
    def heap_context(self, toolchains: Iterable[Toolchain]) -> str:
        """Gives a digest of what, beside a build's inputs, decides the output of a heap seed."""
