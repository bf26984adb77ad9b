"""What it means to watch a build, on any system.

A system that cannot watch processes can read its build tools' logs instead: it gives an
`Execution` for each command that they list, with an empty `lineage`.
"""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Protocol


class BuildProcess(NamedTuple):
    key: Hashable
    """Tells it from every other process of the build."""
    name: str
    """That of the program that it runs now."""


@dataclass(frozen=True, slots=True)
class Execution:
    """A program that the build is about to start."""

    program: str
    """Its absolute path, with links left as they are."""
    words: Sequence[str]
    directory: str
    environment: Callable[[], Mapping[str, str]]
    lineage: Callable[[], Sequence[BuildProcess]]
    """Its process, that one's parent, and so on up to the build itself."""


class Observer(Protocol):
    def started(self, execution: Execution) -> None:
        """Called while the program waits, so the files that it was given still exist.

        The functions of `execution` work only until this returns.
        """

    def missed(self, name: str) -> None:
        """Called when the process of this name started a program that could not be seen."""

    def read_logs(self, logs: Sequence[Path]) -> None:
        """Called if the build was not watched, with the logs that its commands then come from."""
