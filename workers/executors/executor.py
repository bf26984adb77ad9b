"""The interface through which every run is made.

An executor is given a `RunRequest`, which is a recipe and its conditions, and returns what the run
wrote, what it read and how it ended. To add one, subclass `Executor`, or `LinuxExecutor` for
another kind of Linux sandbox, in a module beside this one, and list it in `choose.py`.
"""

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Annotated, Literal, NamedTuple, Protocol

from pydantic import BaseModel, Field

from workers.commands.step import Step
from workers.commands.words import under_root
from workers.digests import digest_of
from workers.errors import TroubleError
from workers.executors.spool import FileSpool, SpooledFile
from workers.executors.workspace import FileDates, StepFiles
from workers.model.conditions import Conditions, Variation
from workers.model.reads import ReadKind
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


Side = Literal["a", "b"]


@dataclass(frozen=True)
class Recipe:
    """One side of an action, as this machine will run it."""

    steps: tuple[Step, ...]
    toolchains: tuple[Toolchain, ...]
    """One for each step."""
    directory: str
    side: Side
    key: str
    """The same for both sides, and with any flags: they must all run at one path."""
    env: Mapping[str, str]
    system_paths: Mapping[Path, str]
    """What the commands name outside the source root and the toolchains, with its digests."""
    root: str = SOURCE_ROOT
    """Where its runs see the sources."""
    root_obstacle: str = ""
    """Why that is not where the job asked for."""

    @property
    def commands(self) -> list[list[str]]:
        return [list(step.words) for step in self.steps]

    @cached_property
    def toolchain_digest(self) -> str:
        return toolchains_digest(self.toolchains)

    @property
    def asks_the_cpu(self) -> bool:
        """Tells whether it compiles for whichever processor it runs on, as with -march=native."""
        words = (*self.env.values(), *(word for step in self.steps for word in step.words))
        return any("=native" in word for word in words)

    def provides(self, read: str) -> bool:
        """Tells whether a read finds the same in any tree, since we lay that path out ourselves.

        A run finds the folders of its outputs made, and older outputs hidden.
        """
        kind, _, path = read.partition(":")
        return kind != ReadKind.LIST and path in self._laid_out

    @cached_property
    def _laid_out(self) -> set[str]:
        inputs, outputs = set[str](), set[str]()
        for step in self.step_files:
            inputs.update(step.inputs)
            outputs.update({path.removesuffix("/") for path in step.outputs} - inputs)
        return outputs | {str(folder) for path in outputs for folder in PurePosixPath(path).parents}

    @cached_property
    def step_files(self) -> list[StepFiles]:
        """Gives the files that each step names, from the source root."""
        here = self.directory
        return [
            StepFiles(
                [*filter(None, (under_root(path, here) for path in step.inputs))],
                [f"{under_root(o.path, here)}{'/' * o.is_folder}" for o in step.outputs],
                [at for at, output in enumerate(step.outputs) if output.optional],
            )
            for step in self.steps
        ]

    def variables_at(self, root: str) -> dict[str, str]:
        """Gives the build's own variables for a run that sees the source root at this path."""
        return self.steps[0].variables_at(self.env, root)

    def identity_fields(self) -> tuple[object, ...]:
        """What of it may decide the outputs. A toolchain's name does not."""
        steps = [
            (toolchain.digest_and_location(), step.at(SOURCE_ROOT)[1:])
            for toolchain, step in zip(self.toolchains, self.steps, strict=True)
        ]
        env = sorted(self.variables_at(SOURCE_ROOT).items())
        system = sorted((str(path), digest) for path, digest in self.system_paths.items())
        return self.directory, self.toolchain_digest, steps, env, system


def toolchains_digest(toolchains: Iterable[Toolchain]) -> str:
    digests = list(dict.fromkeys(toolchain.identity().digest for toolchain in toolchains))
    return digests[0] if len(digests) == 1 else digest_of(digests)


class RunRequest(NamedTuple):
    """A run to be made. It starts from pristine sources."""

    recipe: Recipe
    conditions: Conditions
    streamed_step: int = 0
    """The number, from 1, of the step whose stderr goes to `on_stderr` instead of the log."""
    on_stderr: Callable[[bytes], None] | None = None
    not_before: float = 0
    """The time, by `time.time`, before which it must not start."""
    watch: bool = False
    """Asks for what it reads, and for what it looks up in vain."""
    files: Mapping[str, bytes] = {}
    """Files that this run alone finds beside the sources, which hold none of these names.

    They are named from the source root, and a name that ends in `/` is a folder.
    """
    uses: Sequence[str] | None = None
    """The sources that it is known to use, or None if it may use any.

    Only these get other dates and inode numbers, since each takes a copy.
    """
    asked_at: float = 0
    """When it was asked for. If its clock cannot be moved, it starts in a later second than that.

    With 0, the time at which its sandbox was opened is taken.
    """

    @property
    def sandbox_key(self) -> Hashable:
        """Requests with the same key can take turns in one sandbox."""
        recipe = self.recipe
        toolchains = frozenset((each.name, each.shown) for each in recipe.toolchains)
        return toolchains, self.conditions, recipe.root, *recipe.system_paths

    def streams(self, step: int) -> bool:
        """Tells whether the stderr of this step, numbered from 0, goes to `on_stderr`."""
        return self.on_stderr is not None and step + 1 == self.streamed_step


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


def next_tick(seconds: int, after: float = 0) -> float:
    """Gives the next time after this one, or after now, at which a clock with such steps moves."""
    return (math.floor((after or time.time()) / seconds) + 1) * seconds + _CLOCK_MARGIN


def wait_until(tick: float) -> None:
    time.sleep(min(max(tick - time.time(), 0), 2 + _CLOCK_MARGIN))


def file_dates(request: RunRequest) -> FileDates:
    """Says which dates a run's files get."""
    conditions = request.conditions
    variations, written = conditions.variations, None
    if conditions.pinned_files:
        written = _OTHER_PINNED_DATE if Variation.TIME in variations else FILE_TIME
    if Variation.FILE_DATES in variations:
        ahead = _OTHER_PINNED_DATE - FILE_TIME if conditions.pinned_clock else SECONDS_AHEAD
        return FileDates(request.uses, ahead, written)
    needs_copies = conditions.pinned_files or Variation.INODE in variations
    return FileDates(request.uses if needs_copies else (), 0, written)


class WrittenFile(NamedTuple):
    step: int
    output: int | None
    """Its place among that step's `outputs`, or None for any other file that the step wrote."""
    path: str
    content: SpooledFile


class Sandbox(Protocol):
    """A place in which runs follow one another, none of which sees what another did."""

    def run(
        self, request: RunRequest, seconds: float, spool: FileSpool
    ) -> tuple[Ending, list[WrittenFile]]:
        """Allows each step these seconds. After a SandboxError, the sandbox is of no use."""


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
    def open(
        self, first: RunRequest, sources: Path, limits: Limits, stop: StopSignal
    ) -> AbstractContextManager[Sandbox]:
        """Starts a sandbox in the calling thread, for requests with the `sandbox_key` of the first.

        Once `stop` is set, its runs raise StoppedError.
        """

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
