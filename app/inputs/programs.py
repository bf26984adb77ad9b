"""Says which toolchain the first word of a command means."""

import os
import re
from functools import cached_property
from pathlib import Path

from app.inputs.catalog import Catalog
from app.inputs.paths import exists, joined
from app.inputs.placement import Placer
from app.inputs.spec.document import SpecError
from app.inputs.spec.expand import Words
from app.inputs.spec.names import mark
from workers.compilers.families import CACHES, family_of, toolchain_name
from workers.compilers.family import Family


class Programs:
    """Gives each command's first word a toolchain's name, and remembers those that were paths.

    Only in a job that `is_local` is a path the compiler itself. Otherwise its last part is a name.
    """

    def __init__(self, placer: Placer, *, is_local: bool, recorded: bool) -> None:
        """Commands that were `recorded` may name a compiler that only another machine has."""
        self.notes: dict[str, None] = {}
        self._recorded = recorded
        self._placer = placer
        self._is_local = is_local
        self._meanings: dict[tuple[str, str], tuple[str, Path | None]] = {}

    def name(self, word: str, directory: str) -> str:
        if (word, directory) not in self._meanings:
            self._meanings[word, directory] = self._meaning(word, directory)
        return self._meanings[word, directory][0]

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

    def _meaning(self, word: str, directory: str) -> tuple[str, Path | None]:
        root, catalog = self._placer.root, self._placer.catalog
        word = word.replace(os.sep, "/")
        is_foreign = word.lower().endswith(".exe") and os.name != "nt"
        if not self._is_local or "/" not in word or is_foreign:
            return toolchain_name(catalog.name(word) if self._recorded else word), None
        name, path = toolchain_name(word), joined(joined(root.as_posix(), directory), word)
        if self._recorded:
            # A compiler that is kept with the sources has moved with them.
            if self._placer.move and (inside := self._placer.from_root(path)):
                path = joined(root.as_posix(), inside)
            if (registered := catalog.name(path)) != path:
                return registered, None
            if not (exists(path) or (os.name == "nt" and exists(f"{path}.exe"))):
                self.notes[f"There is no {word} here, so the toolchain {name} stands in."] = None
                return name, None
        # A cache would answer the second run with the first run's output.
        return name, None if toolchain_name(os.path.realpath(path)) in CACHES else Path(path)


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
        if old and (old is not self._family if self._family else old.takes_modules):
            return words[0]
        # What is left is of its family, or is of a family that cannot be told.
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
