"""Moves commands from the user's machine to the sandbox, and notes which files they name."""

import os
import posixpath
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from app.inputs.selection import Needs
from app.inputs.shell import ABSOLUTE, joined
from app.spec.errors import SpecError
from app.spec.expand import Words
from workers.commands.paths import SOURCE_ROOT, map_argument
from workers.commands.responses import expand_responses
from workers.compilers.arguments import Argument, Use
from workers.compilers.errors import CommandError
from workers.compilers.families import guess_family


class Placer:
    def __init__(self, root: Path, start: Path, recorded_root: str | None = None) -> None:
        """Relative directories are from `start`. `recorded_root` is where `root` once stood."""
        self.root = root
        self.needs = Needs()
        self.start = start
        self._prefixes = [joined(".", p) for p in (recorded_root, root.as_posix()) if p]
        self._outside: dict[str, None] = {}
        self._directories: dict[str, str] = {}
        self._placed: dict[tuple[Words, str], Words] = {}

    def directory(self, written: str) -> str:
        """A build's directory, from the root."""
        if written not in self._directories:
            if "\0" in written:
                raise SpecError(f"the directory {written!r} holds a NUL")
            path = joined(self.start.as_posix(), written)
            placed = self._from_root(path)
            if placed is None:
                self._outside[path] = None
            self._directories[written] = placed or "."
            self.needs.directories.add(placed or ".")
        return self._directories[written]

    def arguments(self, words: Words, directory: str) -> list[Argument]:
        """A command's arguments, with those of its response files."""
        args = list(words[1:])
        if any(word.startswith("@") for word in args):
            placed = [f"@{self._path(w[1:], directory)}" if w[:1] == "@" else w for w in args]
            # If one cannot be read, its build alone fails, and says why.
            with suppress(CommandError):
                args = expand_responses(placed, self.root, directory)[0]
        return guess_family([words[0], *args]).read(args)

    def place(self, words: Words, directory: str) -> Words:
        """The words after the first, as the sandbox needs them."""
        placed: list[str] = []
        for argument in self.arguments(words, directory):
            key = (argument.words, directory)
            if key not in self._placed:
                self._placed[key] = self._place(argument, directory)
            placed += self._placed[key]
        return tuple(placed)

    def refuse_outsiders(self) -> None:
        """Raises if any path so far lay outside the root, with one remedy for all of them."""
        if not self._outside:
            return
        paths = list(self._outside)
        more = f" (and {len(paths) - 1:,} more)" if len(paths) > 1 else ""
        raise SpecError(
            f"{paths[0]}{more} is outside the source root, {self.root}, and builds see nothing "
            f"else: {self._remedy(paths)}"
        )

    def _place(self, argument: Argument, directory: str) -> Words:
        def convert(path: str) -> str:
            return self._path(path, directory, argument.use)

        if argument.use is Use.SETTING:
            # As in -fxray-attr-list=FILE or -DCONFIG="FILE".
            mention = argument.words[-1].rpartition("=")[2].strip('"<>')
            if "." in mention:
                self.needs.mentions.add(mention)
        return map_argument(argument, convert).words

    def _path(self, written: str, directory: str, use: Use = Use.SETTING) -> str:
        absolute = ABSOLUTE.match(written)
        path = joined(directory, written)
        placed = self._from_root(path) if absolute or path.partition("/")[0] == ".." else path
        if placed is None:
            if use is Use.PREFIX:
                return SOURCE_ROOT if absolute and self.root.is_relative_to(path) else written
            # The sandbox has the toolchain's own headers where they are on this machine.
            if not (path.startswith("/usr/") and use in (Use.SEARCH, Use.READ)) and path != "/":
                self._outside[joined(self.root.as_posix(), path)] = None
            return written
        if use is Use.SEARCH:
            self.needs.include_dirs.add(placed)
        elif use in (Use.SOURCE, Use.READ):
            self.needs.sources.add(placed)
            if use is Use.READ and not absolute:
                self.needs.mentions.add(written)  # -include searches the include paths.
        if placed == path and not absolute:
            return written
        # The last slash of `-Fd pdb/` makes it a folder.
        return posixpath.normpath(f"{SOURCE_ROOT}/{placed}") + "/" * written.endswith(("/", "\\"))

    def _from_root(self, path: str) -> str | None:
        path = joined(self.root.as_posix(), path)
        for prefix in self._prefixes:
            if (rest := _below(prefix, path)) is not None:
                return rest
        if "\0" in path or not Path(path).is_absolute():
            return self._already_placed(path)
        real = Path(os.path.realpath(path)).as_posix()
        return _below(self.root.as_posix(), real) or self._already_placed(path)

    def _already_placed(self, path: str) -> str | None:
        """Reports show commands as they ran, and users paste them back."""
        rest = _below(SOURCE_ROOT, path)
        return rest if rest and (_exists(self.root / rest) or not _exists(path)) else None

    def _remedy(self, paths: list[str]) -> str:
        for path in paths[:100]:
            parts = path.split("/")
            for at in range(1, 0 if _exists(path) else len(parts)):
                if any(parts[:at]) and _exists(self.root.joinpath(*parts[at:])):
                    return (
                        "if the commands were written on another machine, pass "
                        f'--recorded-root "{"/".join(parts[:at])}"'
                    )
        with suppress(ValueError):
            above = Path(os.path.commonpath([self.root, *paths]))
            if above != above.parent:
                return f'pass --root "{above}", or set `root` in the manifest'
        return (
            "move it inside, pass a --root that holds it or, if the commands were written on "
            "another machine, say where the root was there with --recorded-root"
        )


_exists: Callable[[str | Path], bool] = os.path.exists
"""Unlike Path.exists, it never raises for a name that is too long or unreadable."""


def _below(folder: str, path: str) -> str | None:
    head, size = f"{folder.rstrip('/')}/", len(folder.rstrip("/")) + 1
    start = f"{path}/"[:size]
    windows = folder[1:2] == ":" or folder.startswith("//")
    return (
        (path[size:] or ".")
        if start == head or (windows and start.lower() == head.lower())
        else None
    )
