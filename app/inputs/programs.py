"""Says which toolchain the first word of a command means."""

import os
from pathlib import Path

from app.inputs.shell import joined
from app.spec.names import mark
from workers.compilers.families import family_of, toolchain_name

_CACHES = frozenset(("ccache", "sccache", "distcc", "icecc"))


class Programs:
    """A word is a toolchain's name. Only where `take_paths` is a path the compiler itself."""

    def __init__(self, root: Path, *, take_paths: bool, recorded: bool) -> None:
        """Commands that were `recorded` may name a compiler that only another machine has."""
        self.notes: dict[str, None] = {}
        self._recorded = recorded
        self._root = root
        self._take_paths = take_paths
        self._meanings: dict[tuple[str, str], tuple[str, Path | None]] = {}

    def name(self, word: str, directory: str) -> str:
        if (word, directory) not in self._meanings:
            self._meanings[word, directory] = toolchain_name(word), self._path(word, directory)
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

    def _path(self, word: str, directory: str) -> Path | None:
        if not self._take_paths or "/" not in word or word.lower().endswith(".exe"):
            return None
        path = Path(joined(joined(self._root.as_posix(), directory), word))
        if self._recorded and not os.path.exists(path):  # noqa: PTH110
            name = toolchain_name(word)
            self.notes[f"There is no {word} here, so the toolchain {name} stands in."] = None
            return None
        # A cache would answer the second run with the first run's output.
        return None if os.path.basename(os.path.realpath(path)) in _CACHES else path  # noqa: PTH119


def stands_in_for(toolchain: str, word: str) -> bool:
    """Whether `--toolchain` replaces this first word: a dxc does not replace a clang."""
    new, old = family_of(toolchain), family_of(word)
    return old is None or old is new or (new is None and not old.takes_modules)
