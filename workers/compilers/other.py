"""A program of no known family. It gets its own words, and whatever it writes is compared."""

from collections.abc import Callable, Sequence

from workers.compilers.arguments import Argument
from workers.compilers.family import SYSTEM, DeclaredOutput, Family, Folders


class Other(Family):
    name = "other"
    opaque = True
    version_flags = ()
    writes_nothing = ()

    def missing_output(self, arguments: Sequence[Argument]) -> list[Argument]:
        return []

    def outputs(self, arguments: Sequence[Argument]) -> tuple[DeclaredOutput, ...]:
        """What follows `-o` is probably its output, but to `grep` or `ssh` it is not."""
        return tuple(output._replace(optional=True) for output in super().outputs(arguments))

    def folders(self, ask: Callable[[Sequence[str]], str]) -> Folders:
        return Folders(runtime=SYSTEM)
