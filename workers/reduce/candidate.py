"""A build with all the files that it reads, held in memory so that it can be edited."""

import hashlib
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from tempfile import mkdtemp
from typing import NamedTuple, Self

from workers.audit.context import JobContext
from workers.commands.words import under_root
from workers.compilers.arguments import Argument, Use, values
from workers.compilers.family import Family
from workers.diagnosis import bundle
from workers.diagnosis.repeats import Experiment
from workers.diagnosis.sources import SourcesRead, sources_read
from workers.errors import TroubleError
from workers.executors.workspace import is_program
from workers.model.request import Build
from workers.sources.archive import unpack

MAX_BYTES = 64 << 20
"""The limit on the files that a build to be reduced may read."""


class CandidateStep(NamedTuple):
    family: Family
    program: str
    arguments: tuple[Argument, ...]

    @property
    def words(self) -> tuple[str, ...]:
        return self.program, *(word for argument in self.arguments for word in argument.words)


@dataclass(frozen=True)
class CandidateBuild:
    files: Mapping[str, bytes]
    """From the source root. A name that ends in `/` is a folder."""
    steps: tuple[CandidateStep, ...]
    directory: str
    env: Mapping[str, str]
    root: str
    """Where it sees the sources."""

    @classmethod
    def of(cls, experiment: Experiment) -> Self:
        recipe, context = experiment.recipe, experiment.context
        read = sources_read(experiment)
        # A candidate holds no links, so each becomes a copy of what it leads to.
        paths = {name: context.sources / name for name in _through_links(read, context.sources)}
        if sum(path.stat().st_size for path in paths.values()) > MAX_BYTES:
            raise TroubleError(
                f"the build reads more than {MAX_BYTES >> 20} MiB, too much to reduce"
            )
        files = {name: b"" if path.is_dir() else path.read_bytes() for name, path in paths.items()}
        files |= dict.fromkeys(read.only_listed, b"")
        steps = tuple(
            CandidateStep(step.family, step.words[0], tuple(step.family.read(step.words[1:])))
            for step in recipe.steps
        )
        return cls(files, steps, recipe.directory, recipe.env, recipe.root)

    def build(self) -> Build:
        name = next(iter(self.sources), self.steps[0].program)
        steps = tuple(step.words for step in self.steps)
        return Build(name=name, steps=steps, directory=self.directory, env=dict(self.env))

    @cached_property
    def digest(self) -> str:
        files = [(name, hashlib.sha256(data).digest()) for name, data in self.files.items()]
        whole = files, [step.words for step in self.steps], self.directory, self.env, self.root
        return hashlib.sha256(ascii(whole).encode()).hexdigest()

    @cached_property
    def size(self) -> tuple[int, int]:
        """What the search lowers: tokens, of which a name counts as two, and then bytes."""
        words = " ".join([*self.files, *self.env, *(w for step in self.steps for w in step.words)])
        data = b" ".join([*self.files.values(), words.encode(errors="replace")])
        tokens, names = re.findall(rb"\w+|\S", data), re.findall(rb"\b[A-Za-z_]", data)
        return len(tokens) + len(names), len(data)

    @property
    def sources(self) -> list[str]:
        """The files that its steps compile, other than what an earlier step writes."""
        return list(self.named(Use.SOURCE))

    def named(self, use: Use) -> Iterator[str]:
        paths = (path for step in self.steps for path in values(step.arguments, use))
        names = dict.fromkeys(under_root(path, self.directory) or "" for path in paths)
        return filter(self.files.__contains__, names)

    @property
    def texts(self) -> list[str]:
        """The files that can be edited, sources first."""
        names = dict.fromkeys([*self.sources, *self.files])
        return [name for name in names if not name.endswith("/") and b"\0" not in self.files[name]]

    @property
    def line_count(self) -> int:
        return sum(len(self.files[name].splitlines()) for name in self.texts)

    def text(self, name: str) -> str:
        return decoded(self.files[name])

    def with_texts(self, texts: Mapping[str, str]) -> Self:
        files = {name: text.encode(errors="surrogateescape") for name, text in texts.items()}
        return replace(self, files={**self.files, **files})

    def with_arguments(self, change: Callable[[Argument], Argument | None]) -> Self:
        """Changes every argument of every step, and drops those for which it is given None."""
        steps = tuple(
            step._replace(arguments=tuple(filter(None, map(change, step.arguments))))
            for step in self.steps
        )
        return replace(self, steps=steps)


def _through_links(read: SourcesRead, root: Path) -> Iterator[str]:
    """Gives the names that were read, each also as it is spelt through a link."""
    links = {name: (root / name).resolve() for name in read.names if (root / name).is_symlink()}
    for name in (name for name in read.names if name not in links):
        yield name
        for link, target in links.items():
            if (real := (root / name).resolve()).is_relative_to(target):
                yield Path(link, real.relative_to(target)).as_posix() + "/" * name.endswith("/")


def decoded(data: bytes) -> str:
    return data.decode("utf-8-sig", errors="surrogateescape").replace("\r\n", "\n")


def as_sources(files: Mapping[str, bytes], context: JobContext, scratch: Path) -> JobContext:
    """Gives a context whose sources are just these files, with the times and modes of any job's."""
    folder = Path(mkdtemp(dir=scratch))
    members = {"": b"", **files}.items()
    bundle.write_zip(
        folder / "files.zip",
        (
            bundle.Member(f"{bundle.SOURCES}/{name}", [data] if data else [], is_program(data))
            for name, data in members
        ),
    )
    tree = unpack(folder / "files.zip", folder / "files")
    return replace(context, sources=folder / "files" / bundle.SOURCES, tree=tree, index=None)
