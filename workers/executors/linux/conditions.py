"""Turns a run's conditions into what it sees on Linux: variables, root, user and clock.

`rebuild` has a sandbox of its own, and takes its variables from here too.
"""

import random
import secrets
import sysconfig
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from workers.executors.executor import NEXT_DAY, PINNED_TIMES, SECONDS_AHEAD
from workers.model.conditions import Conditions, Variation
from workers.model.request import SOURCE_ROOT

_OTHER_ALLOCATOR = {"perturb": 165, "tcache_count": 0, "mxfast": 0}
_OTHER_ROOT = "/another/checkout"
_JOINED = ("LD_PRELOAD", "GLIBC_TUNABLES")
FAKETIME = "/opt/shaderaudit/libfaketime.so.1"
OTHER_USER, OTHER_HOST = "someone", "another-host"

_VARIABLES = {
    # File names must still be read as UTF-8, and no other locale's data is in the sandbox.
    Variation.LOCALE: {"TZ": "NPT-5:45", "LANG": "C.utf8", "LANGUAGE": "tr_TR:tr"},
    Variation.ENVIRONMENT: {"SHADERAUDIT_VARIED": "1"},
    Variation.USER: {"USER": OTHER_USER, "LOGNAME": OTHER_USER},
}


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
    other_inodes: bool = False
    other_pid: bool = False
    reverse_listings: bool = False

    def with_variables(self, own: Mapping[str, str]) -> dict[str, str]:
        """Lays a build's own variables over ours, but keeps the lists that vary its conditions."""
        return {**self.environment, **own, **joined_lists(own, self.environment)}


def joined_lists(own: Mapping[str, str], ours: Mapping[str, str]) -> dict[str, str]:
    """Joins the lists of preloaded libraries and of malloc's settings, where both give one."""
    return {name: f"{own[name]}:{ours[name]}" for name in _JOINED if name in own and name in ours}


def _vary_path(surroundings: Surroundings) -> None:
    surroundings.root = _OTHER_ROOT + "/2" * (surroundings.root == _OTHER_ROOT)


def _vary_environment(surroundings: Surroundings) -> None:
    surroundings.environment.update(PATH="/usr/bin:/bin:/nonexistent", SHELL="/bin/false")


def _vary_user(surroundings: Surroundings) -> None:
    surroundings.user, surroundings.hostname = 65533, OTHER_HOST
    surroundings.environment["HOME"] = f"/nonexistent/{OTHER_USER}"


def _vary_cpus(surroundings: Surroundings) -> None:
    surroundings.one_cpu = True


def _vary_order(surroundings: Surroundings) -> None:
    surroundings.reverse_listings = True


def _vary_inode(surroundings: Surroundings) -> None:
    surroundings.other_inodes = True


def _vary_pid(surroundings: Surroundings) -> None:
    surroundings.other_pid = True


_VARIATIONS: dict[Variation, Callable[[Surroundings], None]] = {
    Variation.PATH: _vary_path,
    Variation.ENVIRONMENT: _vary_environment,
    Variation.USER: _vary_user,
    Variation.CPUS: _vary_cpus,
    Variation.ORDER: _vary_order,
    Variation.INODE: _vary_inode,
    Variation.PID: _vary_pid,
}
"""What each changes beyond `varied_variables`. The workspace applies `file-dates`."""


def surroundings_for(conditions: Conditions, root: str, faketime: str | None) -> Surroundings:
    """`faketime` is where the run finds libfaketime, if it can use that."""
    surroundings = Surroundings(root=root)
    for variation, apply in _VARIATIONS.items():
        if variation in conditions.variations:
            apply(surroundings)
    surroundings.environment |= varied_variables(conditions, faketime)
    return surroundings


def varied_variables(
    conditions: Conditions, faketime: str | None, seconds_ahead: int = SECONDS_AHEAD
) -> dict[str, str]:
    """Gives the variables that set a run's locale, user name, clock and allocator."""
    found: dict[str, str] = {}
    for variation, variables in _VARIABLES.items():
        if variation in conditions.variations:
            found |= variables
    is_later = Variation.TIME in conditions.variations
    if faketime and (is_later or conditions.pinned_clock):
        found.update(
            LD_PRELOAD=faketime,
            FAKETIME=PINNED_TIMES[is_later] if conditions.pinned_clock else f"+{seconds_ahead}",
            # It would fake the dates of files for some programs only, so they get real ones.
            NO_FAKE_STAT="1",
            # A wait for a timeout must still end.
            DONT_FAKE_MONOTONIC="1",
        )
    elif is_later:
        found["TZ"] = "NPT-24:45" if Variation.LOCALE in conditions.variations else NEXT_DAY
    if conditions.seed is not None or conditions.other_allocator:
        allocator = _OTHER_ALLOCATOR if conditions.seed is None else _seeded(conditions.seed)
        found["GLIBC_TUNABLES"] = _tunables(allocator)
    return found


def heap_shift() -> str:
    """Draws settings that move a heap's contents by less than a page, which ASLR never does.

    Without them, a hash table of pointers can keep to a few of its orders, and two runs would
    agree more often than on two machines. They decide which large blocks lie outside the heap.
    """
    return _tunables(
        {
            "top_pad": secrets.randbelow(64 << 10),
            "mmap_threshold": (4 << 10) + secrets.randbelow(28 << 10),
            "trim_threshold": 32 << 20,  # The two above keep glibc from raising this by itself.
            "mmap_max": 4096,  # Far below the kernel's limit on the mappings of a process.
        }
    )


def with_heap_shift(
    environment: dict[str, str], conditions: Conditions, shift: str
) -> dict[str, str]:
    """Adds a shift to the other allocator's settings. A heap seed must repeat, so it gets none."""
    if not conditions.other_allocator or conditions.seed is not None:
        return environment
    return environment | {"GLIBC_TUNABLES": f"{environment['GLIBC_TUNABLES']}:{shift}"}


def _tunables(settings: Mapping[str, int]) -> str:
    return ":".join(f"glibc.malloc.{name}={value}" for name, value in settings.items())


def _seeded(seed: int) -> dict[str, int]:
    # Bundles hold seeds, and `random()` is the one method whose sequence Python keeps for ever.
    draw = random.Random(seed).random
    bounds = {"tcache_count": 16, "tcache_max": 1033, "mxfast": 161, "perturb": 256}
    return {name: int(draw() * bound) for name, bound in bounds.items()}


@cache
def libfaketime() -> Path | None:
    multiarch = sysconfig.get_config_var("MULTIARCH") or ""
    folders = (f"/usr/lib/{multiarch}", "/usr/lib64", "/usr/lib", "/usr/local/lib")
    found = (Path(folder, "faketime/libfaketime.so.1") for folder in folders)
    return next(filter(Path.is_file, found), None)
