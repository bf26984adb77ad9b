"""Notices a run that looked for something which the user has and the sandbox lacked."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from bitcode.wording import listed
from workers.audit.runner import Attempt
from workers.errors import TroubleError
from workers.executors.executor import Recipe
from workers.model.reads import (
    ReadKind,
    is_installed,
    is_of_the_machine,
    is_set_by_sandbox,
    of_the_sources,
)
from workers.sources.index import SourceIndex

MAX_MISSING = 200
"""A result names this many. The next run finds the rest."""

_PROBED = ("/", "/opt", "/include", "/home", "/root", "/var", "/share")
"""Compilers ask for these wherever they run."""
_SOURCE_SUFFIXES = (".h", ".hpp", ".inc", ".cfg")


class MissingFilesError(TroubleError):
    """A run may have compiled another program than the user's, so it does not count."""

    def __init__(self, reads: Sequence[str]) -> None:
        self.reads = list(reads[:MAX_MISSING])
        paths = [read.partition(":")[2] for read in self.reads]
        if inside := [path for path in paths if not path.startswith("/")]:
            message = (
                f"It looks for {listed(inside)}, which the job was not given: pass "
                f'--upload "{inside[0]}", unless --exclude or --against-shipped hides it.'
            )
        else:
            message = (
                f"It looks for {listed(paths)} outside the source root, where builds see only "
                "their tools: move that inside, or pass a --root that holds it."
            )
        super().__init__(message)


def missing_reads(attempt: Attempt, recipe: Recipe, index: SourceIndex) -> list[str]:
    """Gives the reads of a watched run by which the user's own build may find more."""
    inside = of_the_sources(attempt.reads or ())
    written = written_by(attempt)
    reads = {
        *(read for read in inside if read.partition(":")[2] not in written),
        *of_the_sources(attempt.absent),
        *absent_outside(attempt, recipe),
    }
    if not index.withheld.is_of_this_machine:  # What is installed on a worker is not the user's.
        tools = _installations(recipe)
        reads = {read for read in reads if not is_installed(read.partition(":")[2], tools)}
    return sorted(r for r in reads if not recipe.provides(r) and index.withholds(r))


def is_stray_folder(read: str, recipe: Recipe) -> bool:
    """Tells whether a read seems to be of a folder that is neither in the root nor of a tool.

    A recorded command is shown every file that it read there, so such a folder held nothing that it
    used. Launchers such as pyenv's look into many.
    """
    kind, _, path = read.partition(":")
    tools = _installations(recipe)
    if not is_of_the_machine(read) or is_installed(path, tools):
        return False
    return kind == ReadKind.LIST or not Path(path).suffix


def _installations(recipe: Recipe) -> set[Path]:
    return {folder for toolchain in recipe.toolchains for folder in toolchain.installations}


def written_by(attempt: Attempt) -> set[str]:
    return {*attempt.left_out, *(output.path for output in attempt.run.outputs)}


def absent_outside(attempt: Attempt, recipe: Recipe) -> Iterator[str]:
    """Yields a run's failed lookups in those parts of the machine that its sandbox hides."""
    for read in filter(is_of_the_machine, set(attempt.absent).difference(attempt.reads or ())):
        path = read.partition(":")[2]
        if is_set_by_sandbox(path):
            continue
        if path in _PROBED and not any(f"..{path}" in w for s in recipe.steps for w in s.words):
            continue
        # A compiler reads the system's settings only to learn which system it is on.
        if not path.startswith("/etc/") or path.endswith(_SOURCE_SUFFIXES):
            yield read
