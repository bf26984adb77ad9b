"""What a build read, which is the heart of its identity.

A read is a kind, a colon and a path, such as `open:include/light.h`. The path is from the source
root, or else absolute and then of the machine. A lookup that failed is a read like any other.
"""

import re
from collections.abc import Iterable, Iterator
from enum import StrEnum
from functools import lru_cache
from itertools import filterfalse
from pathlib import Path

from pydantic import BaseModel, Field


class ReadKind(StrEnum):
    OPEN = "open"
    """What is at the path matters, and a file's contents."""
    STAT = "stat"
    """What is at a path of the machine matters, and a file's size and execute bits."""
    LIST = "list"
    """The names in the folder matter."""
    LIKE = "like"
    """A temporary file had a name of this first letter and length, so all such names matter."""
    TREE = "tree"
    """The whole source tree matters, since the reads could not be watched."""


WHOLE_TREE = f"{ReadKind.TREE}:."


@lru_cache(maxsize=1 << 16)  # Each compile makes the same few hundred lookups.
def is_of_the_machine(read: str) -> bool:
    return read.partition(":")[2].startswith("/")


def of_the_sources(reads: Iterable[str]) -> Iterator[str]:
    return filterfalse(is_of_the_machine, reads)


def source_paths(reads: Iterable[str]) -> list[str]:
    """Gives the paths in the source root that were read or looked up."""
    parts = (read.partition(":") for read in of_the_sources(reads))
    return [path for kind, _, path in parts if kind != ReadKind.LIKE]


_SYSTEM = re.compile(r"/(usr|etc|s?bin|lib(32|64|x32)?)(/|$)")
_SET_BY_SANDBOX = re.compile(
    r"/(proc|sys|dev|run|var/(run|cache|lib)|nonexistent)(/|$)|/tmp(/[^/]*)?$"
    r"|/usr/(lib|share)/(.*/)?(locale|locale-langpack|zoneinfo|gconv|terminfo)(/|$)"
    r"|/etc/(passwd|group|shadow|host|localtime|timezone|locale|machine-id|faketime|nsswitch|resolv|ld\.so\.[cp])"
)


def is_in_system(path: str) -> bool:
    """Tells whether a path is in the folders where the system installs programs and settings."""
    return bool(_SYSTEM.match(path))


def is_installed(path: str, installations: Iterable[Path]) -> bool:
    """Tells whether a path is among those of the system, or in one of these tools' folders."""
    if not path.startswith("/"):
        return False
    return is_in_system(path) or any(map(Path(path).is_relative_to, (Path("/opt"), *installations)))


def is_set_by_sandbox(path: str) -> bool:
    """Tells whether a path belongs to what a sandbox decides: the user, the clock, the locale."""
    return bool(_SET_BY_SANDBOX.match(path))


class Reads(BaseModel):
    """The reads of a build's watched runs, sorted."""

    sources: list[str]
    found: str = Field(description="A digest of what `sources` found in the job's tree.")
    answers: str = Field("", description="A short digest of what each found, to say which changed.")
    system: list[str] = Field([], description="Those that its toolchains' digests do not cover.")
    complete: bool = Field(True, description="False if its reads could not all be watched.")

    @property
    def paths(self) -> list[str]:
        return source_paths(self.sources)
