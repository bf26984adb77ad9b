"""What the user has that a job's tree lacks, so that a run which looks for it is noticed.

A job gets only the files that its builds seem to need. That is a guess, and a compiler that finds
no `config.h` may quietly compile another program.
"""

import hashlib
import os
import posixpath
from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum
from typing import Protocol, Self

from workers.model.reads import ReadKind

MAX_MARKS = 30_000
"""About as many as a client sends. The service takes twice as many."""
MARK_PATTERN = r"^[0-9a-f]{12}$"


class Withheld(Protocol):
    @property
    def is_of_this_machine(self) -> bool:
        """Tells whether the user's machine is the one on which the builds run."""

    def covers(self, read: str) -> bool:
        """Tells whether the user's own build may find more by this read than the tree gives."""


class Mark(StrEnum):
    """What a client says about one path."""

    LEFT_OUT = "left out"
    """There is something at the path, which the tree lacks or holds as an empty file."""
    HOLDS_MORE = "holds more"
    """The folder holds more names than it does in the tree."""
    UNEXPLORED = "unexplored"
    """The client did not look into this folder, so anything may be beneath it."""
    ABSENT = "absent"
    """There is nothing at the path, though it is beneath such a folder."""

    def of(self, path: str) -> str:
        return hashlib.sha256(os.fsencode(f"{self}\0{path}")).hexdigest()[:12]


@dataclass(frozen=True)
class WithheldNames:
    """What a client tells the service. It sends digests, and so discloses no name."""

    marks: frozenset[str] = frozenset()
    is_of_this_machine = False

    @classmethod
    def of(cls, marks: Iterable[tuple[Mark, str]]) -> Self:
        return cls(frozenset(mark.of(path) for mark, path in marks))

    def covers(self, read: str) -> bool:
        kind, _, path = read.partition(":")
        if not self.marks or Mark.ABSENT.of(path) in self.marks:
            return False
        if Mark.LEFT_OUT.of(path) in self.marks:
            return True
        if kind == ReadKind.LIST and Mark.HOLDS_MORE.of(path) in self.marks:
            return True
        while path not in ("", ".", "/"):
            if Mark.UNEXPLORED.of(path := posixpath.dirname(path) or ".") in self.marks:
                return True
        return False
