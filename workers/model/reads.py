"""What a build read, which is the heart of its identity.

A read is a kind, a colon and a path, such as `open:include/light.h`. The path is from the source
root, or else absolute and then of the machine. A lookup that failed is a read like any other.
"""

from enum import StrEnum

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


def is_of_the_machine(read: str) -> bool:
    return read.partition(":")[2].startswith("/")


class Reads(BaseModel):
    """The reads of a build's watched runs, sorted."""

    sources: list[str]
    found: str = Field(description="A digest of what `sources` found in the job's tree.")
    system: list[str] = Field([], description="Those that its toolchains' digests do not cover.")
    complete: bool = Field(True, description="False if it may have read anything of the machine.")
    former_inputs: str | None = Field(None, description="Its identity in the first release.")
