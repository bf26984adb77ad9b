"""Chooses some of a big job's builds, the same ones on every machine and in any input order."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from hashlib import sha256

from app.inputs.catalog import is_source
from app.inputs.shell import programs_run
from app.inputs.spec.document import SpecError
from app.inputs.spec.names import main_source
from app.model.scope import SkippedCommand
from bitcode.wording import counted
from workers.compilers.families import toolchain_name
from workers.model.request import Build

_SHELL_WORD = re.compile(r"'([^']*)'|(\S+)")


@dataclass(frozen=True, slots=True)
class Subset:
    """Its parts apply in this order, so the shards of a sample make up that sample."""

    only: Sequence[str] = ()
    sample: int | None = None
    seed: int = 0
    shard: tuple[int, int] | None = None
    """Which shard, from 1, and of how many."""

    def choose(self, builds: list[Build]) -> list[Build]:
        chosen = _matching(builds, self.only) if self.only else builds
        if self.sample:
            chosen = _spread(chosen, self.seed)[: self.sample]
        if self.shard:
            index, count = self.shard
            if index > len(chosen):
                raise SpecError(
                    f"--shard {index}/{count} is empty, since there are only "
                    f"{counted(len(chosen), 'build')} to share: use fewer shards"
                )
            chosen = sorted(chosen, key=lambda build: build.name)[index - 1 :: count]
        names = {build.name for build in chosen}
        return [build for build in builds if build.name in names]


class SkipPatterns:
    """What the user has ruled out, by a build's name, its source or its program."""

    def __init__(self, patterns: Sequence[str]) -> None:
        self._patterns = patterns
        # A pattern with a folder is for sources: `vendor/clang` must not rule out every clang.
        self._programs = [toolchain_name(p) for p in patterns if not re.search(r"[/\\]", p)]

    def without(self, builds: list[Build]) -> list[Build]:
        if not self._patterns:
            return builds
        named = {at for found in _matches(builds, self._patterns) for at in found}
        return [
            build
            for at, build in enumerate(builds)
            if at not in named and not any(map(self._runs, _programs(build)))
        ]

    def covers(self, skipped: SkippedCommand) -> bool:
        """Such a command has no name, so a pattern may match its whole line or a file in it."""
        words = [quoted or plain for quoted, plain in _SHELL_WORD.findall(skipped.command)]
        files = [word for word in words if is_source(word) or len(words) == 1]
        return any(map(self._runs, words[:1])) or any(
            fnmatchcase(skipped.command, pattern.replace("[", "[[]"))
            or any(_is_at(word.replace("\\", "/"), pattern) for word in files)
            for pattern in self._patterns
        )

    def _runs(self, program: str) -> bool:
        # Two programs of one name are told apart as `clang@1f2e3d4c`.
        name = toolchain_name(program).partition("@")[0]
        return any(fnmatchcase(name, pattern) for pattern in self._programs)


def _programs(build: Build) -> Iterator[str]:
    return (name for step in build.steps for names in programs_run(step) for name in names)


def _is_at(source: str, pattern: str) -> bool:
    path = pattern.replace("[", "[[]").replace("\\", "/").removeprefix("./").rstrip("/")
    return any(fnmatchcase(source, place) for place in (path, f"{path}/*", f"*/{path}"))


def _matches(builds: list[Build], patterns: Sequence[str]) -> Iterator[set[int]]:
    """Yields for each pattern the places of the builds whose name or source it matches."""
    sources = [main_source(build) for build in builds]
    for pattern in patterns:
        files = {source for source in set(sources) if _is_at(source, pattern)}
        # Names made from commands hold brackets, which must match as they stand.
        name = pattern.replace("[", "[[]")
        yield {
            at for at, b in enumerate(builds) if sources[at] in files or fnmatchcase(b.name, name)
        }


def _matching(builds: list[Build], patterns: Sequence[str]) -> list[Build]:
    found: set[int] = set()
    for written, matches in zip(patterns, _matches(builds, patterns), strict=True):
        if not matches:
            raise SpecError(
                f'--only "{written}" matches no build\'s name or source. A name is like '
                f'"{builds[0].name}"; * and ? are wildcards, and --dry-run lists them all'
            )
        found |= matches
    return [builds[at] for at in sorted(found)]


def _spread(builds: list[Build], seed: int) -> list[Build]:
    """Shuffles the builds so that each source file has its turn before any has another."""

    def lot(text: str) -> bytes:
        return sha256(f"{seed}:{text}".encode()).digest()

    turns = Counter[str]()
    places = {}
    for build in sorted(builds, key=lambda build: lot(build.name)):
        source = main_source(build)
        turns[source] += 1
        places[build.name] = turns[source], lot(source)
    return sorted(builds, key=lambda build: places[build.name])
