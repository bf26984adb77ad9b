"""A recording, and the manifest in JSON as which it is saved."""

import json
import os
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from app.inputs.catalog import Catalog
from app.inputs.compiles import CommandFiles
from app.inputs.placement import root_holding
from app.inputs.shell import Invocation
from app.model.scope import SkippedCommand
from app.recording.variables import HOLDS_A_SECRET, VariableRule
from workers.commands.words import expand_located
from workers.compilers.arguments import CommandError
from workers.compilers.families import installed_family, toolchain_name


@dataclass(slots=True)
class Recording:
    status: int
    """The build's exit status."""
    is_cut_short: bool = False
    root: Path = field(default_factory=Path.cwd)
    builds: list[dict[str, Any]] = field(default_factory=list)
    """The entries of the manifest."""
    machine_reads: list[Mapping[str, str]] = field(default_factory=list)
    """Sets of files outside the root, with their digests. Many actions read the same set."""
    skipped: list[SkippedCommand] = field(default_factory=list)
    unrepeatable: list[SkippedCommand] = field(default_factory=list)
    variables: VariableRule = field(default_factory=lambda: VariableRule(os.environ))
    logs: Sequence[Path] | None = None
    """Where the commands came from, if the build could not be watched."""

    def skip(self, words: Sequence[str], reason: str) -> None:
        """Notes a command that should be audited and cannot be, which is trouble for `check`."""
        self.skipped.append(SkippedCommand.of(self.variables.masked(words), reason))

    def leave(self, words: Sequence[str], reason: str) -> None:
        """Notes an action that is left to `rebuild`."""
        self.unrepeatable.append(SkippedCommand.of(self.variables.masked(words), reason))

    def add_plain(self, compiles: Iterable[Invocation], catalog: Catalog) -> None:
        """Adds compiles whose own run was not watched, each once, after those that feed it."""
        unique = {repr(each): each for each in compiles}
        files = {key: files_of(each, catalog) for key, each in unique.items()}
        depths: dict[str, int] = {}
        made: dict[str, int] = {}
        for key, named in files.items():
            depths[key] = max((made.get(p, -1) for p in (*named.sources, *named.reads)), default=-1)
            made |= dict.fromkeys(named.outputs, depths[key] + 1)
        for _, key in sorted((depth, key) for key, depth in depths.items()):
            if self.variables.secret_in((compile := unique[key]).words):
                self.skip(compile.words, HOLDS_A_SECRET)
                continue
            entry = {"command": compile.words, "directory": compile.directory, "literal": True}
            own = {n: v for n, v in compile.env.items() if self.variables.is_the_builds_own(n, v)}
            names = sorted(compile.env.keys() - own.keys())
            self.builds.append(entry | without_empty(env=own, inherited=names))

    def widen_root(self, compiles: Iterable[Invocation], catalog: Catalog) -> None:
        """Moves the root up to hold what the compiles name, but not as far as home or /tmp."""
        too_wide = {Path.home(), *Path.home().parents, Path(tempfile.gettempdir()).resolve()}
        for compile in compiles:
            if (wider := root_holding(self.root, [compile], catalog)) not in too_wide:
                self.root = wider

    def save(self, file: Path) -> None:
        """Writes JSON with one command on each line. The file is replaced whole, or not at all."""
        folder = file.absolute().parent.resolve()
        same_drive = folder.drive.lower() == self.root.drive.lower()
        root = Path(os.path.relpath(self.root, folder)) if same_drive else self.root
        lists: dict[str, Iterable[object]] = {
            "builds": self.builds,
            "machine_reads": self.machine_reads,
            "skipped": _listed(self.skipped),
            "unrepeatable": _listed(self.unrepeatable),
        }
        with tempfile.TemporaryDirectory(prefix=".", dir=folder) as scratch:
            with (draft := Path(scratch, "draft")).open("w", encoding="utf-8") as out:
                out.write(f'{{\n  "root": {json.dumps(root.as_posix())},\n')
                out.write(f'  "recorded_root": {json.dumps(self.root.as_posix())}')
                for key, rows in lists.items():
                    out.write(f',\n  "{key}": [')
                    out.writelines(
                        f"{',' * bool(n)}\n    {json.dumps(r)}" for n, r in enumerate(rows)
                    )
                    out.write("\n  ]" if rows else "]")
                out.write("\n}\n")
            draft.replace(file)


def _listed(commands: list[SkippedCommand]) -> list[dict[str, str]]:
    return [each.model_dump() for each in sorted(set(commands), key=lambda each: each.command)]


def without_empty(**fields: object) -> dict[str, object]:
    return {name: value for name, value in fields.items() if value}


def plain_compile(
    words: Sequence[str], directory: str, env: Mapping[str, str], catalog: Catalog
) -> Invocation | None:
    """Gives a command with the variables that its compiler reads, if it is a compile."""
    family = catalog.family(words)
    is_compiler = catalog.family_of(words[0]) or catalog.registered(words[0])
    if not (is_compiler and catalog.compiles(words, family.read(words[1:]))):
        return None
    variables = {n: value for n, value in {**os.environ, **env}.items() if family.reads_variable(n)}
    return Invocation([catalog.name(words[0]), *words[1:]], directory, variables)


def files_of(compile: Invocation, catalog: Catalog) -> CommandFiles:
    family = catalog.family(compile.words)
    return CommandFiles.of(family, family.read(compile.words[1:]), compile.directory)


def with_responses(words: Sequence[str], directory: str, found: set[str]) -> list[str]:
    """Puts in the words of response files, which builds delete. Their paths join `found`."""

    def locate(name: str) -> tuple[str, Path]:
        path = Path(directory, name)
        # Reading a pipe would take its words from the compiler.
        if not path.is_file() or path.is_relative_to("/dev") or path.is_relative_to("/proc"):
            raise CommandError(f"{name} is not a file")
        found.add(os.path.realpath(path))
        return name, path

    with suppress(CommandError):
        family = installed_family(toolchain_name(words[0]))
        return [words[0], *expand_located(words[1:], locate, family)[0]]
    return list(words)
