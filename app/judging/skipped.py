"""The commands of a job's input that were not audited."""

import shlex
from collections.abc import Sequence
from typing import Annotated, Self

from pydantic import BaseModel, ConfigDict, StringConstraints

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


def _fitted(text: str) -> str:
    """A long command loses its middle, since its source is mostly at its end."""
    text = text.replace("\0", "").encode(errors="replace").decode()
    half = MAX_CHARACTERS // 2 - 3
    return text if len(text) <= MAX_CHARACTERS else f"{text[:half]} ... {text[-half:]}"
