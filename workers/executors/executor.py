"""The interface through which every run is made.

An executor is given commands, their files and their conditions, and returns what they wrote, what
they read and how they ended. To add one, subclass `Executor`, or `LinuxExecutor` for another kind
of Linux sandbox, in a module beside this one, and list it in `choose.py`.
"""

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Literal, NamedTuple, Protocol

from pydantic import BaseModel, Field

from workers.errors import TroubleError
from workers.executors.spool import FileSpool, SpooledFile
from workers.executors.workspace import FileDates
from workers.model.conditions import Conditions, Variation
from workers.model.request import SOURCE_ROOT
from workers.sources.archive import FILE_TIME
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
    """More files and folders of this machine, to be shown read-only at the same paths."""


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
    """Asks for `Ending.reads` and `Ending.absent`."""
    uses: Sequence[str] | None = None
    """The sources that it is known to use, or None if it may use any.

    Only these get other dates and inode numbers, since each takes a copy.
    """


class Ending(BaseModel):
    """How the last step that ran, numbered from 0, ended."""

    step: int = Field(0, ge=0)
    code: int = 0
    """The exit status, or minus the signal that ended it."""
    limit: Literal["time", "memory", "processes", "output", "killed", "deadlock"] | None = None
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
    """Why there are no `reads`, as a clause such as `it mounts folders`."""
    absent: list[str] = []
    """The paths that a watched run looked up in vain, in the root or anywhere on the machine.

    They have the form of reads, and are given even if the run failed or has no `reads`.
    """
    not_varied: dict[Variation, Annotated[str, Field(max_length=1000)]] = {}
    """The variations among its conditions that could not be applied, each with the reason."""


SECONDS_AHEAD = ((400 * 24 + 7) * 60 + 11) * 60 + 13
"""How much later the second run is. Each field of a date and a time is then another."""
PINNED_TIMES = {False: "2020-01-01 00:00:00", True: "2033-08-19 17:43:29"}
"""Where a pinned clock stands, without and with the variation `time`. Bundles rely on both."""
NEXT_DAY = "UTC-24"
"""A time zone that moves the local date on by a day, where the clock itself cannot be moved."""
_OTHER_PINNED_DATE = 2_008_086_209
_CLOCK_MARGIN = 0.02
"""The clock that `time()` reads lags by up to this."""


def next_tick(seconds: int) -> float:
    """Gives the time from which a clock that counts in such steps shows another than now."""
    return (math.floor(time.time() / seconds) + 1) * seconds + _CLOCK_MARGIN


def wait_until(tick: float) -> None:
    time.sleep(min(max(tick - time.time(), 0), 2 + _CLOCK_MARGIN))


def file_dates(conditions: Conditions, task: Task) -> FileDates:
    """Says which dates a run's files get."""
    variations, written = conditions.variations, None
    if conditions.pinned_files:
        written = _OTHER_PINNED_DATE if Variation.TIME in variations else FILE_TIME
    if Variation.FILE_DATES in variations:
        ahead = _OTHER_PINNED_DATE - FILE_TIME if conditions.pinned_clock else SECONDS_AHEAD
        return FileDates(task.uses, ahead, written)
    needs_copies = conditions.pinned_files or Variation.INODE in variations
    return FileDates(task.uses if needs_copies else (), 0, written)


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

    def obstacles(self, variations: Iterable[Variation]) -> dict[Variation, str]:
        return {v: reason for v in sorted(variations) if (reason := self.obstacle(v))}

    @abstractmethod
    def seeds_repeat(self) -> bool:
        """Says whether a heap seed gives the same heap each time."""

    @abstractmethod
    def surroundings(self) -> object:
        """Gives, as JSON data, all that the two runs of a build see of the executor."""

    @abstractmethod
    def heap_context(self, toolchains: Iterable[Toolchain]) -> str:
        """Gives a digest of what, beside a build's inputs, decides the output of a heap seed."""
