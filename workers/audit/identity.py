"""Gives a build its identity: a digest of its commands, its conditions and all that it read.

A compile that is given the same command, and finds the same at each path that it asks about, has
no way to tell two trees apart. So the reads of earlier runs are enough to say whether those runs
are evidence about this tree, and nothing needs to be compiled to find that out.
"""

import os
import stat
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from workers.audit.recipe import PLATFORM, JobContext, Recipe, digest_of
from workers.audit.runner import Attempt, RunRequest
from workers.audit.series import Series
from workers.commands.words import under_root
from workers.digests import file_digest
from workers.model.conditions import Conditions, Variation
from workers.model.reads import WHOLE_TREE, ReadKind, Reads, is_of_the_machine
from workers.model.request import SOURCE_ROOT
from workers.model.results import BuildResult, RunStatus
from workers.model.roles import Role
from workers.sources.index import SourceIndex
from workers.toolchains.toolchain import Toolchain


class SystemReads:
    """Looks at each path once, so it is for one batch of builds that have these toolchains."""

    def __init__(self, toolchains: Sequence[Toolchain]) -> None:
        headers = {folder for toolchain in toolchains for folder in toolchain.headers()}
        self._headers = tuple(f"{os.path.realpath(folder)}/" for folder in headers)
        self._files = {os.path.realpath(file) for each in toolchains for file in each.files()}
        self._answers: dict[str, object] = {}

    def uncovered(self, reads: Iterable[str]) -> list[str]:
        """Leaves out the reads of headers, whose names and contents are in a toolchain's digest."""
        return sorted(read for read in reads if self._answer(read) is not None)

    def found_by(self, reads: Iterable[str]) -> str:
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
            if kind == ReadKind.STAT or str(path) in self._files:
                return found.st_mode & 0o111, found.st_size
            return _digest(path, (found.st_ino, found.st_size, found.st_ctime_ns))
        except OSError as error:
            return str(error.errno)


@lru_cache(maxsize=4096)
def _digest(path: Path, stamp: tuple[int, ...]) -> str:
    """Digests a file. The stamp is what tells the cache that it has changed."""
    return file_digest(path)


_UNWATCHED = (
    "What a build read could not be watched, since {}. Its identity takes the whole tree{}."
)
_NEVER_REUSED = ", and as it may read any program of the machine, it is never reused"
_NOT_THE_MACHINE = ", but no file outside the source root other than its toolchain's"


class IdentityCalculator:
    """Identifies one thread's builds."""

    def __init__(
        self, context: JobContext, variations: Iterable[Variation], notes: Sequence[str]
    ) -> None:
        """`variations` are those that are applied, and `notes` tell of those that cannot be."""
        self._context = context
        self._index = context.index or SourceIndex.of_folder(context.sources)
        executor = context.executor
        self._seen = [executor.name, PLATFORM, executor.surroundings(), sorted(variations)]
        self._surroundings = digest_of([self._seen, sorted(context.ignore_outputs), notes])
        self._former_surroundings = digest_of([context.tree, *self._seen])
        self._machines: dict[tuple[str, ...], tuple[str, SystemReads]] = {}

    def holds(self, earlier: BuildResult, sides: Sequence[Series]) -> bool:
        """Tells whether an earlier result's runs are of this build, on this tree and machine."""
        if reads := earlier.reads:
            found = self._index.found_by(reads.sources)
            return earlier.inputs == self._digests(sides, found, reads.system)[0]
        # A report has shed its reads, but it is of this job, and so of this tree and command.
        return (earlier.setup or "").partition("-")[0] == self._machine(sides)[0]

    def identify(
        self, sides: Sequence[Series], result: BuildResult, earlier: BuildResult | None
    ) -> Generator[RunRequest, Attempt, None]:
        """Fills in the identity once the runs are made. `earlier` is a result that `holds`."""
        watched: list[Attempt] = []
        if not earlier or any(series.has_new_output for series in sides):
            for series in sides:
                watched += yield from series.watched_runs()
        unwatched = next((attempt for attempt in watched if attempt.reads is None), None)
        if earlier and (unwatched or not watched):
            result.inputs, result.setup, result.reads = earlier.inputs, earlier.setup, earlier.reads
            return
        reads = {read for series in sides for read in _named(series.recipe)}
        reads.update(read for attempt in watched for read in attempt.reads or ())
        if earlier and earlier.reads:
            reads.update(earlier.reads.sources, earlier.reads.system)
        is_blind = bool(unwatched) or not watched
        complete = not (is_blind and any(series.recipe.sees_system for series in sides))
        if unwatched and unwatched.run.status is not RunStatus.STOPPED:
            why = unwatched.unwatched or f"the sandbox `{unwatched.run.sandbox}` cannot do that"
            limit = "" if self._context.executor.isolated else _NOT_THE_MACHINE
            result.notes.append(_UNWATCHED.format(why, limit if complete else _NEVER_REUSED))
        sources = [WHOLE_TREE] if is_blind else sorted(r for r in reads if not is_of_the_machine(r))
        system = self._machine(sides)[1].uncovered(filter(is_of_the_machine, reads))
        found = self._index.found_by(sources)
        result.inputs, result.setup = self._digests(sides, found, system)
        former = self._former_inputs(sides)
        result.reads = Reads(
            sources=sources, found=found, system=system, complete=complete, former_inputs=former
        )

    def _digests(self, sides: Sequence[Series], found: str, system: list[str]) -> tuple[str, str]:
        """Gives the identity, and the part of it that depends on the machine."""
        context, recipe = self._context, sides[0].recipe
        machine, reads = self._machine(sides)
        on_machine = reads.found_by(system)
        root = context.executor.root(Conditions(), recipe.key, recipe.root)
        commands = [(side.recipe.identity_fields(), side.alternate.same_process) for side in sides]
        inputs = digest_of([self._surroundings, root, commands, found, on_machine])
        return inputs, f"{machine}-{on_machine[:24]}"

    def _machine(self, sides: Sequence[Series]) -> tuple[str, SystemReads]:
        """Digests all that this machine adds to a build's identity before the build has run."""
        recipes = [series.recipe for series in sides]
        toolchains = {each.name: each for recipe in recipes for each in recipe.toolchains}
        steps = (step for recipe in recipes for step in recipe.steps)
        # Such a path is shown only if it exists, so its name counts even where it does not.
        named = {p for s in steps for p in (*s.inputs, *s.include_dirs) if p.startswith("/usr/")}
        key = (*toolchains, *sorted(named))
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

    def _former_inputs(self, sides: Sequence[Series]) -> str | None:
        """Gives the identity under which the first release stored digests, if it ran just this."""
        context, recipes = self._context, [series.recipe for series in sides]
        outputs = (o for series in sides for each in series.attempts for o in each.run.outputs)
        if (
            not context.executor.isolated
            or context.root != SOURCE_ROOT
            or context.ignore_outputs
            or any(recipe.env or recipe.system_paths for recipe in recipes)
            or any(output.role is Role.OTHER for output in outputs)
        ):
            return None
        fields = [recipe.identity_fields()[:3] for recipe in recipes]
        same_process = [series.alternate.same_process for series in sides]
        return digest_of([self._former_surroundings, "", fields, same_process])


def _named(recipe: Recipe) -> Iterator[str]:
    """Gives the reads that we make for a build, to expand its command and lay out its folder."""
    yield f"{ReadKind.OPEN}:{recipe.directory}"
    for step in recipe.steps:
        named = (*step.inputs, *(output.path for output in step.outputs))
        paths = (*step.responses, *(under_root(path, recipe.directory) for path in named))
        yield from (f"{ReadKind.OPEN}:{path}" for path in paths if path)


def source_digests(recipe: Recipe, context: JobContext) -> dict[str, str]:
    """Gives the SHA-256 of each of the job's files that the commands name."""
    digests = {}
    named = (under_root(path, recipe.directory) for step in recipe.steps for path in step.inputs)
    for path in filter(None, named):
        # A step may read what an earlier one made, which is not among the sources.
        with suppress(OSError):
            digests[path] = file_digest(context.sources / path)
    return digests


def keep_outputs(series: Series, result: BuildResult, context: JobContext) -> None:
    """Leaves the outputs of a build that passed among the job's artifacts."""
    if not result.verdict.is_clean:
        return
    try:
        for attempt in series.with_files.values():
            for output in attempt.run.final_outputs():
                attempt.files[output.label].store(context.artifacts)
    except OSError as error:  # The verdict stands without its files.
        result.notes.append(f"Some outputs could not be kept: {error.strerror}.")
