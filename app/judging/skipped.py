"""What a job's input held that was not audited: commands, and notes on anything else."""

import shlex
from collections.abc import Sequence
from typing import Annotated, Self

from pydantic import BaseModel, ConfigDict, StringConstraints

from bitcode.wording import counted

MAX_SKIPPED = 1000
"""A job lists this many, and counts the rest."""
MAX_CHARACTERS = 500

_Text = Annotated[
    str, StringConstraints(min_length=1, max_length=MAX_CHARACTERS, pattern=r"^[^\x00]*$")
]


class SkippedCommand(BaseModel):
    """A command that may be a compile, and why it could not be audited."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    command: _Text
    reason: _Text

    @classmethod
    def of(cls, words: Sequence[str], reason: str) -> Self:
        return cls(command=_fitted(shlex.join(words)), reason=_fitted(reason))


def first_notes(notes: Sequence[str], most: int, noun: str = "note") -> list[str]:
    """Gives the first of these, fit for a spec, and then a count of the rest."""
    more = [f"And {counted(len(notes) - most, f'more {noun}')}."] if notes[most:] else []
    return [*map(_fitted, notes[:most]), *more]


def _fitted(text: str) -> str:
    """Makes text fit for a spec. It cuts the middle, since a command's source is at its end."""
    text = text.replace("\0", "").encode(errors="replace").decode()
    half = MAX_CHARACTERS // 2 - 3
    return text if len(text) <= MAX_CHARACTERS else f"{text[:half]} ... {text[-half:]}"
