"""Says which toolchain the first word of a command means."""

import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from app.inputs.catalog import Catalog
from app.inputs.paths import below, exists, joined
from app.inputs.placement import Placer
from app.inputs.spec.document import SpecError
from app.inputs.spec.expand import Words
from app.inputs.spec.names import STARTER, mark
from workers.compilers.families import CACHES, family_of, toolchain_name
from workers.compilers.family import Family, LauncherChoice
from workers.errors import UnknownToolchainError
from workers.toolchains import registry

if TYPE_CHECKING:
    from workers.toolchains.toolchain import Toolchain


class Programs:
    """Gives each command's first word a toolchain's name, and remembers those that were paths.

    Only in a job that `is_local` is a path the program itself, and is any program of this machine
    a toolchain. Otherwise the last part of a path is a name that a worker must have.
    """

    def __init__(self, placer: Placer, *, is_local: bool, recorded: bool) -> None:
        """Commands that were `recorded` may name a compiler that only another machine has."""
        self.notes: dict[str, None] = {}
        self.is_local = is_local
        self._recorded = recorded
        self._placer = placer
        self._meanings: dict[object, tuple[str, Path | None]] = {}
        self._found: dict[str, bool] = {}

    def command(self, words: Words, directory: str, env: Mapping[str, str]) -> Words:
        """Gives the command with a toolchain's name for its first word."""
        word = words[0]
        family = self._placer.catalog.family_of(word)
        if not family and self.is_of_the_project(word, directory):
            return (STARTER, *words)
        choice = family and family.launcher_choice(words[1:], self._placer.root / directory, env)
        if not (family and choice):
            return (self.name(word, directory), *words[1:])
        if (word, choice) not in self._meanings:
            self._meanings[word, choice] = self._chosen(word, directory, family, choice)
        return (self._meanings[word, choice][0], *words[1 + choice.word_count :])

    def name(self, word: str, directory: str) -> str:
        key = word, "" if word.startswith("/") else directory
        if key not in self._meanings:
            self._meanings[key] = self._meaning(word, directory)
        return self._meanings[key][0]

    def can_run(self, word: str, directory: str) -> bool:
        """Tells whether the program is registered or, for a local job, is on this machine."""
        path = self._path(word, directory) if "/" in word else word
        if path not in self._found:
            catalog, name = self._placer.catalog, toolchain_name(word)
            if self.is_local:
                is_here = os.access(path, os.X_OK) if "/" in word else False
                is_here = is_here or bool(registry.on_path(name))
                self._found[path] = bool(is_here or catalog.registered(word))
            else:
                # Workers may yet join a service that has none.
                is_awaited = not catalog.entries and family_of(word)
                self._found[path] = bool(catalog.registered(word) or is_awaited)
        return self._found[path]

    def is_of_the_project(self, word: str, directory: str) -> bool:
        """Tells whether a local job names a program of its sources that is not registered."""
        if not self.is_local or "/" not in word or os.name == "nt" or word.endswith(".exe"):
            return False
        path = self._path(word, directory)
        if below(self._placer.root.as_posix(), path) is None:
            return False
        # A Python environment is a tool of this machine, unless a recording says what was read.
        is_installed = not self._recorded and exists(Path(path).parent.parent / "pyvenv.cfg")
        return not is_installed and self._placer.catalog.name(path) == path

    def paths(self) -> dict[str, Path]:
        return {name: path for name, path in self._meanings.values() if path}

    def tell_apart(self) -> bool:
        """Renames each path whose name also means another compiler. True if there was one."""
        meanings = set(self._meanings.values())
        names = [name for name, _ in meanings]
        for key, (name, path) in self._meanings.items():
            if path and names.count(name) > 1:
                self._meanings[key] = f"{name}@{mark(str(path))}", path
        return len(names) > len(set(names))

    def _path(self, word: str, directory: str) -> str:
        placer = self._placer
        path = joined(joined(placer.root.as_posix(), directory), word)
        # A program that is kept with the sources has moved with them.
        if placer.move and (rest := below(placer.move.old, path)):
            return joined(placer.move.new.as_posix(), rest)
        return path

    def _meaning(self, word: str, directory: str) -> tuple[str, Path | None]:
        catalog = self._placer.catalog
        word = word.replace(os.sep, "/")
        is_foreign = word.lower().endswith(".exe") and os.name != "nt"
        if not self.is_local or "/" not in word or is_foreign:
            return toolchain_name(catalog.name(word) if self._recorded else word), None
        name, path = toolchain_name(word), self._path(word, directory)
        if self._recorded:
            if (registered := catalog.name(path)) != path:
                return registered, None
            if not (exists(path) or (os.name == "nt" and exists(f"{path}.exe"))):
                self.notes[f"There is no {word} here, so the toolchain {name} stands in."] = None
                return name, None
        # A cache would answer the second run with the first run's output.
        return name, None if toolchain_name(os.path.realpath(path)) in CACHES else Path(path)

    def _chosen(
        self, word: str, directory: str, family: Family, choice: LauncherChoice
    ) -> tuple[str, Path | None]:
        """Finds the compiler that a launcher such as rustup would start for a command."""
        name, path = self._meaning(word, directory)
        catalog = self._placer.catalog
        entry = catalog.registered(name)
        if not self.is_local:
            if not (re.fullmatch(r"\d+\.[\d.]+(-.*)?", choice.release) and catalog.entries):
                return name, None
            release = re.compile(rf" {re.escape(choice.release.partition('-')[0])}\b")
            fitting = (e for e in (entry, *catalog.entries) if e and e.family is family)
            if found := next((e for e in fitting if release.search(e.version)), None):
                return found.name, None
            raise SpecError(
                f"{choice.directory} asks for {name} {choice.release}, which no worker has: "
                "add it there with `shaderaudit toolchain add`"
            )
        if not (launcher := path or registry.on_path(name)):
            return name, None
        # A compiler that was registered under this name, and is not the launcher's, comes first.
        registered = entry.path if entry and not path else None
        if registered and registered.resolve() != family.executable(launcher).resolve():
            return name, None
        chosen = family.executable(launcher, choice)
        return name, None if entry and entry.path == chosen else chosen


def local_toolchain_set(
    names: Iterable[str], paths: Mapping[str, Path], shown: Mapping[str, Iterable[Path]]
) -> dict[str, "Toolchain"]:
    """Gives the registered toolchains, and one for each other name: by its path, or from PATH."""
    known = dict(registry.load_toolchains())
    for name in sorted(names):
        path = paths.get(name) or (None if name in known else registry.on_path(name))
        if path:
            found = registry.from_path(name, path)
            known[name] = replace(found, is_registered=not found.family.opaque)
        elif name not in known:
            raise UnknownToolchainError(name, known)
        if name in shown:
            known[name] = replace(known[name], shown=tuple(sorted(shown[name])))
    return known


class StandIn:
    """Puts the toolchain of `--toolchain` in the place of the compilers of its own family."""

    def __init__(self, toolchain: str | None, catalog: Catalog) -> None:
        self._toolchain = toolchain
        self._catalog = catalog
        self._replaced: set[Family | None] = set()

    @cached_property
    def _family(self) -> Family | None:
        """Where its registration cannot be seen, a name such as `clang-ci` still tells."""
        name = self._toolchain or ""
        parts = re.split(r"[-_.]", toolchain_name(name))
        return self._catalog.family_of(name) or next(filter(None, map(family_of, parts)), None)

    def program(self, words: Words) -> str:
        if not self._toolchain:
            return words[0]
        old = self._catalog.family_of(words[0])
        # A tool such as `opt` is replaced only by a toolchain that is known to be of its family.
        if old and (old is not self._family if self._family else old.takes_modules):
            return words[0]
        # A registered program of no known family is not one of the new toolchain's kind.
        if not old and self._family and self._catalog.registered(words[0]):
            return words[0]
        self._replaced.add(old)
        return self._toolchain

    def notes(self) -> list[str]:
        """Call this after every command. It raises if it replaced compilers of two families."""
        families = sorted(family.name for family in self._replaced if family)
        if len(families) > 1:
            raise SpecError(
                f"the commands run {' and '.join(families)}, and it is not known which of them "
                f"--toolchain {self._toolchain} is for: register it with its --family"
            )
        if self._toolchain and not self._replaced:
            return [f"No command runs a compiler of the family of --toolchain {self._toolchain}."]
        return []
