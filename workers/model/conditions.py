"""The conditions of a run that can be varied, and on which an output may depend."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum


class Factor(StrEnum):
    """What a diagnosis can blame for a difference."""

    HEAP = "heap"
    PATH = "path"
    TIME = "time"
    LOCALE = "locale"
    ENVIRONMENT = "environment"
    USER = "user"
    CPUS = "cpus"
    PROCESS = "process"
    ORDER = "order"
    RANDOM = "random"
    INODE = "inode"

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
    Factor.PROCESS: "the process id, or an earlier compile in the same process",
    Factor.ORDER: "the order in which a folder is listed",
    Factor.RANDOM: "random numbers, hash seeds or a race",
    Factor.INODE: "the device and inode numbers of files",
}


class Variation(StrEnum):
    """What may be made to differ between the runs of a build, beyond the heap's layout."""

    PATH = "path"
    TIME = "time"
    LOCALE = "locale"
    ENVIRONMENT = "environment"
    USER = "user"
    CPUS = "cpus"
    FILE_DATES = "file-dates"
    ORDER = "order"
    INODE = "inode"
    PID = "pid"

    @property
    def factor(self) -> Factor:
        """Gives what is blamed if an output depends on this."""
        shared = {Variation.FILE_DATES: Factor.TIME, Variation.PID: Factor.PROCESS}
        return shared.get(self) or Factor(self.value)


_NOUNS = {
    Variation.FILE_DATES: "file dates",
    Variation.ORDER: "listing order",
    Variation.INODE: "inode numbers",
    Variation.PID: "process id",
}

DEFAULT_VARIATIONS = frozenset(Variation) - {
    Variation.PATH,
    Variation.LOCALE,
    Variation.ENVIRONMENT,
    Variation.CPUS,
}
"""What differs on another machine, tomorrow, that has the same tools and the same checkout path."""


@dataclass(frozen=True, slots=True)
class Conditions:
    """How a run departs from a build's first."""

    other_allocator: bool = False
    seed: int | None = None
    """Turns ASLR off and draws the allocator's settings from it, so that the heap repeats."""
    pinned_clock: bool = False
    """Stops the clock. The variation `time` then stops it at another time."""
    variations: frozenset[Variation] = frozenset()
    same_process: bool = False
    """A library toolchain compiles twice in one process, and the second outputs count."""
    pinned_files: bool = False
    """Gives the sources fixed inode numbers, and each step's outputs a fixed date."""
    pinned_random: bool = False
    """Has the kernel's `getrandom` give the same numbers in every run."""

    def describe(self) -> list[str]:
        departures = {
            "other allocator settings": self.other_allocator,
            f"heap seed {self.seed}": self.seed is not None,
            "pinned clock": self.pinned_clock,
            "pinned random numbers": self.pinned_random,
            **{f"other {_NOUNS.get(v, v)}": v in self.variations for v in Variation},
            "second compile in one process": self.same_process,
        }
        return [text for text, holds in departures.items() if holds]


def second_run(vary: Iterable[Variation] = (), *, same_process: bool = False) -> Conditions:
    """Gives the conditions of every second run of a job that names these variations."""
    variations = DEFAULT_VARIATIONS.union(vary)
    return Conditions(other_allocator=True, variations=variations, same_process=same_process)
