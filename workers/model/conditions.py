"""The circumstances of a run that can be varied, and on which an output may depend."""

from dataclasses import dataclass
from enum import StrEnum


class Variation(StrEnum):
    """What may be made to differ between the runs of a build, beyond the heap's layout."""

    PATH = "path"
    TIME = "time"
    LOCALE = "locale"
    ENVIRONMENT = "environment"
    USER = "user"
    CPUS = "cpus"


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
    Factor.PROCESS: "an earlier compile in the same process",
    Factor.ORDER: "the order in which a folder is listed",
    Factor.RANDOM: "random numbers, hash seeds or a race",
}


@dataclass(frozen=True, slots=True)
class Conditions:
    """How a run departs from a build's first."""

    other_allocator: bool = False
    seed: int | None = None
    """Turns ASLR off and draws the allocator's settings from it, so that the heap repeats."""
    pinned_clock: bool = False
    """Stops the clock, at another time than the variation `time` does."""
    variations: frozenset[Variation] = frozenset()
    same_process: bool = False
    """A library toolchain compiles twice in one process, and the second outputs count."""

    def describe(self) -> list[str]:
        departures = {
            "other allocator settings": self.other_allocator,
            f"heap seed {self.seed}": self.seed is not None,
            "pinned clock": self.pinned_clock,
            **{f"other {name}": name in self.variations for name in Variation},
            "second compile in one process": self.same_process,
        }
        return [text for text, holds in departures.items() if holds]
