"""Chooses some of a big job's builds, the same ones on every machine and in any input order."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from hashlib import sha256

from app.inputs.spec.document import SpecError
from app.inputs.spec.names import main_source
from bitcode.wording import counted
from workers.model.request import Build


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


def _matching(builds: list[Build], patterns: Sequence[str]) -> list[Build]:
    sources = [main_source(build) for build in builds]
    found: set[int] = set()
    for written in patterns:
        # Names made from commands hold brackets, which must match as they stand.
        pattern = written.replace("[", "[[]")
        path = pattern.replace("\\", "/").removeprefix("./").rstrip("/")
        places = (path, f"{path}/*", f"*/{path}")
        files = {s for s in set(sources) if any(fnmatchcase(s, place) for place in places)}
        matches = {
            at
            for at, build in enumerate(builds)
            if sources[at] in files or fnmatchcase(build.name, pattern)
        }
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
