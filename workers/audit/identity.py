"""Gives a build its identity: a digest of its commands, its conditions and all that it read.

A compile that is given the same command, and finds the same at each path that it asks about, has
no way to tell two trees apart. So the reads of earlier runs are enough to say whether those runs
are evidence about this tree, and nothing needs to be compiled to find that out.
"""

import os
import platform
import stat
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache, lru_cache
from pathlib import Path
from typing import NamedTuple

from workers.audit.context import PLATFORM, JobContext
from workers.audit.lookups import absent_outside, written_by
from workers.audit.runner import Attempt
from workers.audit.series import Series
from workers.digests import digest_of, file_digest
from workers.executors.executor import Recipe, RunRequest
from workers.model.conditions import Conditions
from workers.model.reads import WHOLE_TREE, ReadKind, Reads, is_of_the_machine, of_the_sources
from workers.model.results import BuildResult, RunStatus
from workers.sources.index import stamp_of
from workers.toolchains.toolchain import Toolchain

_CPU_FACTS = (
    "vendor_id",
    "cpu family",
    "model",
    "stepping",
    "flags",
    "Features",
    "CPU ",
    "cache size",
)


class Identity(NamedTuple):
    """The first three fields are as `BuildResult` has them."""

    inputs: str | None
    setup: str | None
    reads: Reads | None
    unwatched: str = ""
    """Why its reads are not all known, if they are not."""


class SystemReads:
    """Looks at each path once, so it is for one batch of builds that have these toolchains."""

    def __init__(self, toolchains: Sequence[Toolchain]) -> None:
        headers = {folder for toolchain in toolchains for folder in toolchain.headers()}
        self._headers = tuple(f"{os.path.realpath(folder)}/" for folder in headers)
        self._files = {os.path.realpath(file) for each in toolchains for file in each.files()}
        self._answers: dict[str, object] = {}
        # Most builds of a batch read the very same files of the machine.
        self._uncovered = lru_cache(maxsize=64)(self._find_uncovered)
        self._found_by = lru_cache(maxsize=64)(self._digest_answers)

    def uncovered(self, reads: Iterable[str]) -> list[str]:
        """Leaves out the reads of headers, whose names and contents are in a toolchain's digest."""
        return [*self._uncovered(frozenset(reads))]

    def found_by(self, reads: Iterable[str]) -> str:
        return self._found_by(tuple(reads))

    def _find_uncovered(self, reads: frozenset[str]) -> list[str]:
        return sorted(read for read in reads if self._answer(read) is not None)

    def _digest_answers(self, reads: tuple[str, ...]) -> str:
        return digest_of([(read, self._answer(read)) for read in reads])

    def _answer(self, read: str) -> object:
        if read not in self._answers:
            kind, _, path = read.partition(":")
            real = os.path.realpath(path)
            covered = all(f"{p}/".startswith(self._headers) for p in (real, os.path.normpath(path)))
            self._answers[read] = None if covered else (real, self._look(kind, Path(real)))
        return self._answers[read]

    def _look(self, kind: str, path: Path) -> object:
        try:
            found = path.stat()
            if kind == ReadKind.LIST:
                return sorted(entry.name for entry in path.iterdir())
            if not stat.S_ISREG(found.st_mode):
                return stat.S_IFMT(found.st_mode)
            if str(path) in self._files:
                return found.st_mode & 0o111, found.st_size
            if kind == ReadKind.STAT:  # Python trusts a .pyc file by the date of its source.
                return found.st_mode & 0o111, found.st_size, int(found.st_mtime)
            return _digest(path, stamp_of(found))
        except OSError as error:
            return str(error.errno)


@lru_cache(maxsize=1 << 16)
def _digest(path: Path, stamp: tuple[int, ...]) -> str:
    """Digests a file. The stamp is what tells the cache that it has changed."""
    return file_digest(path)


def machine_digest(path: str) -> str | None:
    """Gives the SHA-256 of a regular file of this machine, or None if there is none to read."""
    with suppress(OSError):
        if stat.S_ISREG((found := Path(path).stat()).st_mode):
            return _digest(Path(path), stamp_of(found))
    return None


@cache
def processor() -> list[str]:
    """Describes this machine's CPU, as far as `-march=native` can tell it from another."""
    with suppress(OSError):
        first = Path("/proc/cpuinfo").read_text().partition("\n\n")[0]
        return [line for line in first.splitlines() if line.startswith(_CPU_FACTS)]
    return [platform.processor()]


class IdentityCalculator:
    """Identifies one thread's builds."""

    def __init__(self, context: JobContext) -> None:
        self._context, self._index = context, context.tree_index
        executor, named = context.executor, sorted({*context.options.vary})
        seen = [executor.name, PLATFORM, executor.surroundings(), named, executor.obstacles(named)]
        self._surroundings = digest_of([seen, sorted(context.ignore_outputs)])
        self._machines: dict[tuple[str, ...], tuple[str, SystemReads]] = {}

    def holds(self, earlier: BuildResult, sides: Sequence[Series]) -> bool:
        """Tells whether an earlier result's runs are of this build, on this tree and machine."""
        if reads := earlier.reads:
            found = self._index.found_by(reads.sources)
            return earlier.inputs == self._digests(sides, found, reads.system)[0]
        # A report keeps no reads. It is of this job, so only the machine can be another.
        return (earlier.setup or "").partition("-")[0] == self._machine(sides)[0]

    def identify(
        self, sides: Sequence[Series], earlier: BuildResult | None
    ) -> Generator[RunRequest, Attempt, Identity]:
        """Is called once the runs are made. `earlier` is a result that `holds`."""
        watched: list[Attempt] = []
        if not earlier or any(series.has_new_output for series in sides):
            for series in sides:
                watched += yield from series.watched_runs()
        unwatched = next((attempt for attempt in watched if attempt.reads is None), None)
        if earlier and (unwatched or not watched):
            return Identity(earlier.inputs, earlier.setup, earlier.reads)
        recipes = [series.recipe for series in sides]
        reads = {read for recipe in recipes for read in _named(recipe)}
        reads.update(*(attempt.reads or () for attempt in watched))
        sources = {read for read in of_the_sources(reads) if not recipes[0].provides(read)}
        # What an earlier build left beside the sources is no input, if the runs could not see it.
        written = {path for attempt in watched for path in written_by(attempt)}
        sources -= {f"{ReadKind.OPEN}:{path}" for path in written - self._index.files.keys()}
        # Whether such a lookup would find something is the user's to say, as for the sources.
        sources.update(r for a in watched for r in absent_outside(a, recipes[0]))
        if earlier and earlier.reads:
            sources.update(earlier.reads.sources)
            reads.update(earlier.reads.system)
        why = ""
        if unwatched and unwatched.run.status is not RunStatus.STOPPED:
            why = unwatched.unwatched or f"the sandbox `{unwatched.run.sandbox}` cannot do that"
        complete = bool(watched) and not unwatched
        listed = sorted(sources) if complete else [WHOLE_TREE]
        system = self._machine(sides)[1].uncovered(filter(is_of_the_machine, reads))
        found = self._index.found_by(listed)
        all_reads = Reads(
            sources=listed,
            found=found,
            answers=self._index.answers(listed),
            system=system,
            complete=complete,
        )
        return Identity(*self._digests(sides, found, system), all_reads, why)

    def _digests(self, sides: Sequence[Series], found: str, system: list[str]) -> tuple[str, str]:
        """Gives the identity, and the part of it that depends on the machine."""
        context, recipe = self._context, sides[0].recipe
        machine, reads = self._machine(sides)
        on_machine = reads.found_by(system)
        root = context.executor.root(Conditions(), recipe.key, recipe.root)
        commands = [(side.recipe.identity_fields(), side.alternate.same_process) for side in sides]
        cpu = _processor_of(sides)
        inputs = digest_of([self._surroundings, root, commands, found, on_machine, cpu])
        return inputs, f"{machine}-{on_machine[:24]}"

    def _machine(self, sides: Sequence[Series]) -> tuple[str, SystemReads]:
        """Digests all that this machine adds to a build's identity before the build has run."""
        recipes = [series.recipe for series in sides]
        toolchains = {each.name: each for recipe in recipes for each in recipe.toolchains}
        steps = (step for recipe in recipes for step in recipe.steps)
        # Such a path is shown only if it exists, so its name counts even where it does not.
        named = {p for s in steps for p in (*s.inputs, *s.include_dirs) if p.startswith("/usr/")}
        key = (*toolchains, *sorted(named), *_processor_of(sides))
        if key not in self._machines:
            root = self._context.executor.root(Conditions(), "", recipes[0].root)
            placed = [
                (each.family.name, each.digest_and_location()) for each in toolchains.values()
            ]
            shown = sorted(
                (str(p), digest) for r in recipes for p, digest in r.system_paths.items()
            )
            digest = digest_of([self._surroundings, root, key, placed, shown])
            self._machines[key] = digest[:24], SystemReads([*toolchains.values()])
        return self._machines[key]


def _processor_of(sides: Sequence[Series]) -> list[str]:
    return processor() if any(series.recipe.asks_the_cpu for series in sides) else []


def _named(recipe: Recipe) -> Iterator[str]:
    """Gives the reads that we make for a build, to expand its command and lay out its folder."""
    yield f"{ReadKind.OPEN}:{recipe.directory}"
    for step, files in zip(recipe.steps, recipe.step_files, strict=True):
        yield from (f"{ReadKind.OPEN}:{path}" for path in (*step.responses, *files.inputs) if path)


def source_digests(recipe: Recipe, context: JobContext) -> dict[str, str]:
    """Gives the SHA-256 of each of the job's files that the commands name."""
    digests = {}
    for path in (path for step in recipe.step_files for path in step.inputs):
        # A step may read what an earlier one made, which is not among the sources.
        if digest := context.tree_index.digest_at(path):
            digests[path] = digest
    return digests
