"""The circumstances of a run: the same for all by default, and the ways of varying them."""

import random
import sysconfig
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from workers.commands.step import SOURCE_ROOT
from workers.executors.linux.layout import Executor, Mount
from workers.executors.linux.session import abilities
from workers.model.request import Variation

_OTHER_ALLOCATOR = {"perturb": 165, "tcache_count": 0, "mxfast": 0}
_PINNED_CLOCK = "2020-01-01 00:00:00"
_FAKETIME = "/opt/shaderaudit/libfaketime.so.1"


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
            **{f"other {name}": name in self.variations for name in VARIATIONS},
            "second compile in one process": self.same_process,
        }
        return [text for text, holds in departures.items() if holds]


def _environment() -> dict[str, str]:
    return {
        "PATH": "/usr/bin:/bin",
        "HOME": "/nonexistent",
        "USER": "builder",
        "LOGNAME": "builder",
        "LANG": "C.UTF-8",
        "TZ": "UTC0",
    }


@dataclass(slots=True)
class Surroundings:
    """What a run sees."""

    environment: dict[str, str] = field(default_factory=_environment)
    root: str = SOURCE_ROOT
    user: int = 65534
    hostname: str = "sandbox"
    one_cpu: bool = False
    clock: str | None = None
    mounts: tuple[Mount, ...] = ()


def _vary_path(surroundings: Surroundings) -> None:
    surroundings.root = "/another/checkout"


def _vary_time(surroundings: Surroundings) -> None:
    surroundings.clock = "2033-08-19 17:43:29"


def _vary_locale(surroundings: Surroundings) -> None:
    # File names must still be read as UTF-8, and no other locale's data is in the sandbox.
    surroundings.environment.update(TZ="NPT-5:45", LANG="C.utf8", LANGUAGE="tr_TR:tr")


def _vary_environment(surroundings: Surroundings) -> None:
    surroundings.environment.update(
        PATH="/usr/bin:/bin:/nonexistent", SHELL="/bin/false", SHADERAUDIT_VARIED="1"
    )


def _vary_user(surroundings: Surroundings) -> None:
    surroundings.user, surroundings.hostname = 65533, "another-host"
    surroundings.environment.update(USER="someone", LOGNAME="someone", HOME="/nonexistent/someone")


def _vary_cpus(surroundings: Surroundings) -> None:
    surroundings.one_cpu = True


VARIATIONS: dict[Variation, Callable[[Surroundings], None]] = {
    Variation.PATH: _vary_path,
    Variation.TIME: _vary_time,
    Variation.LOCALE: _vary_locale,
    Variation.ENVIRONMENT: _vary_environment,
    Variation.USER: _vary_user,
    Variation.CPUS: _vary_cpus,
}


def obstacle(variation: Variation, sandbox: Executor) -> str | None:
    """Why it cannot be applied here. What stops `time` also stops a pinned clock."""
    if variation is Variation.TIME and _libfaketime() is None:
        return "libfaketime is not installed"
    if variation is Variation.USER and not sandbox.isolated:
        return "it needs a sandbox"
    if variation is Variation.CPUS and abilities(sandbox).cpus < 2:
        return "there is only one CPU"
    return None


def can_fix_layout(sandbox: Executor) -> bool:
    """Whether a seed turns ASLR off. The default seccomp filter of containers forbids it."""
    return abilities(sandbox).fixed_layout


def surroundings_for(conditions: Conditions, sandbox: Executor) -> Surroundings:
    """Leaves out whatever has an `obstacle`."""
    surroundings = Surroundings(clock=_PINNED_CLOCK if conditions.pinned_clock else None)
    for variation, apply in VARIATIONS.items():
        if variation in conditions.variations and not obstacle(variation, sandbox):
            apply(surroundings)
    if surroundings.clock and (library := _libfaketime()):
        surroundings.mounts = (Mount(library, _FAKETIME),)
        surroundings.environment.update(
            LD_PRELOAD=_FAKETIME if sandbox.isolated else str(library),
            FAKETIME=surroundings.clock,
            # Files keep their times, and a wait for a timeout still ends.
            NO_FAKE_STAT="1",
            DONT_FAKE_MONOTONIC="1",
        )
    if conditions.seed is not None or conditions.other_allocator:
        allocator = _OTHER_ALLOCATOR if conditions.seed is None else _seeded(conditions.seed)
        surroundings.environment["GLIBC_TUNABLES"] = ":".join(
            f"glibc.malloc.{name}={value}" for name, value in allocator.items()
        )
    return surroundings


def _seeded(seed: int) -> dict[str, int]:
    # Bundles hold seeds, and `random()` is the one method whose sequence Python keeps for ever.
    draw = random.Random(seed).random
    bounds = {"tcache_count": 16, "tcache_max": 1033, "mxfast": 161, "perturb": 256}
    return {name: int(draw() * bound) for name, bound in bounds.items()}


@cache
def _libfaketime() -> Path | None:
    multiarch = sysconfig.get_config_var("MULTIARCH") or ""
    folders = (f"/usr/lib/{multiarch}", "/usr/lib64", "/usr/lib", "/usr/local/lib")
    found = (Path(folder, "faketime/libfaketime.so.1") for folder in folders)
    return next(filter(Path.is_file, found), None)
