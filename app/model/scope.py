"""What a job covers and what it leaves out. A job's options state it, and its report repeats it."""

import shlex
from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import Annotated, Self

from pydantic import BaseModel, ConfigDict, Field, StringConstraints

from bitcode.wording import counted

MAX_SKIPPED = 1000
"""A job lists this many, and counts the rest."""
MAX_CHARACTERS = 500

_Text = Annotated[
    str, StringConstraints(min_length=1, max_length=MAX_CHARACTERS, pattern=r"^[^\x00]*$")
]


class SkippedCommand(BaseModel):
    """A command that was not audited, and why."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    command: _Text
    reason: _Text

    @classmethod
    def of(cls, words: Sequence[str], reason: str) -> Self:
        return cls(command=_fitted(shlex.join(words)), reason=_fitted(reason))


class Coverage(BaseModel):
    """What `rebuild` compared when it ran the whole build."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    runs: int = Field(ge=0, description="How often the whole build ran.")
    files: int = Field(ge=0, description="The files that it left and that were compared.")
    records: int = Field(0, ge=0, description="The logs and caches that were not compared.")
    ships: list[_Text] = Field([], max_length=256, description="The patterns of --ships.")

    def is_final(self, path: str) -> bool:
        """Tells whether a file counts. A pattern may match its path, its name or a folder of it."""
        return not self.ships or any(
            fnmatchcase(path, place) for pattern in self.ships for place in _places(pattern)
        )


class Scope(BaseModel):
    """The commands that are not among a job's builds, by the reason for that."""

    skipped: list[SkippedCommand] = Field(
        [],
        fail_fast=True,
        description="Commands that should have been audited and could not be; the first 1,000.",
    )
    skipped_count: int = Field(0, ge=0, description="How many there are in all.")
    strict: bool = Field(True, description="A skipped command is trouble.")
    unrepeatable: list[SkippedCommand] = Field(
        [],
        fail_fast=True,
        description="Commands that cannot be repeated alone, which is no trouble; the first 1,000.",
    )
    unrepeatable_count: int = Field(0, ge=0, description="How many there are in all.")
    ruled_out: int = Field(0, ge=0, description="Commands that --skip or a policy ruled out.")
    left_out: int = Field(
        0, ge=0, description="Builds that --only, --sample or --shard did not choose."
    )
    coverage: Coverage | None = Field(None, description="Null unless the job is a `rebuild`.")

    @property
    def skipped_too_much(self) -> bool:
        return self.strict and self.skipped_count > 0

    @property
    def unaudited(self) -> int:
        """How many commands have no result, for whichever reason."""
        return self.skipped_count + self.unrepeatable_count + self.ruled_out + self.left_out


def first_notes(notes: Sequence[str], most: int, noun: str = "note") -> list[str]:
    """Gives the first of these, fit for a spec, and then a count of the rest."""
    more = [f"And {counted(len(notes) - most, f'more {noun}')}."] if notes[most:] else []
    return [*map(_fitted, notes[:most]), *more]


def _fitted(text: str) -> str:
    """Makes text fit for a spec. It cuts the middle, since a command's source is at its end."""
    text = text.replace("\0", "").encode(errors="replace").decode()
    half = MAX_CHARACTERS // 2 - 3
    return text if len(text) <= MAX_CHARACTERS else f"{text[:half]} ... {text[-half:]}"


def _places(pattern: str) -> tuple[str, ...]:
    path = pattern.removeprefix("./").rstrip("/")
    return path, f"{path}/*", f"*/{path}"
