"""Moves commands from the user's machine to the sandbox, and notes which files they name."""

import os
import posixpath
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from app.inputs.catalog import Catalog
from app.inputs.paths import ABSOLUTE, as_on_disk, below, exists, former_place, joined
from app.inputs.selection import Needs
from app.inputs.shell import Invocation
from app.inputs.spec.document import SpecError
from app.inputs.spec.expand import Words
from workers.commands.step import is_search_path
from workers.commands.words import expand_located, map_argument
from workers.compilers.arguments import Argument, CommandError, Use
from workers.compilers.family import Family
from workers.model.request import SOURCE_ROOT


class Move(NamedTuple):
    """A folder that was at `old` when the commands were written, and is at `new` here."""

    old: str
    new: Path


class Placer:
    """Rewrites the paths in commands for the sandbox, and gathers the files that they need."""

    def __init__(
        self,
        root: Path,
        start: Path,
        catalog: Catalog,
        move: Move | None = None,
        *,
        is_local: bool = False,
    ) -> None:
        """A relative directory is taken to be from `start`."""
        self._is_local = is_local
        self.root = root
        self.start = start
        self.catalog = catalog
        self.move = move and Move(joined(".", move.old), move.new)
        self.needs = Needs()
        self.machine_files: set[str] = set()
        """What variables name outside the root, such as a library for the compiler to load."""
        self.written_root: str | None = None
        """If set, paths below it keep their `.` and `..`, which compilers record as they are."""
        self._top = root.as_posix()
        self._outside: dict[str, None] = {}
        self._directories: dict[str, str] = {}
        self._outside_directories: dict[str, str] = {}
        self._placed: dict[tuple[Words, str, bool], Words] = {}

    def directory(self, written: str) -> str:
        """Gives a build's directory, from the root.

        One that lies outside gets a name that is no folder of the root, so that its build can be
        left out or refused, but never finds the root's files of the same names.
        """
        if written not in self._directories:
            if "\0" in written:
                raise SpecError(f"the directory {written!r} holds a NUL")
            path = joined(self.start.as_posix(), written)
            placed = self.from_root(path)
            if placed is None:
                placed = joined("(outside the root)", f"./{path}")
                self._outside_directories[placed] = path
                self._outside[path] = None
            elif written[1:2] == ":":
                placed = self._as_on_disk(placed)
            self._directories[written] = placed
            self.needs.directories.add(placed)
        return self._directories[written]

    def with_responses(self, words: Words, directory: str) -> Words:
        """Puts in the words of response files. If one cannot be read, its build alone fails."""
        if "\0@" in (line := "\0".join(words)) and line.count("\0") < len(words):
            with suppress(CommandError):
                locate, family = partial(self._locate, directory), self.catalog.family_of(words[0])
                return (words[0], *expand_located(words[1:], locate, family)[0])
        return words

    def arguments(self, words: Words, directory: str) -> tuple[Family, list[Argument]]:
        """Gives a command's family and its arguments, with those of its response files."""
        words = self.with_responses(words, directory)
        family = self.catalog.family(words)
        return family, family.read(words[1:])

    def place(self, words: Words, directory: str) -> Words:
        """Gives the words after the first, as the sandbox needs them."""
        # Windows would have found these files in any letter case.
        any_case = words[0].lower().endswith(".exe")
        family, arguments = self.arguments(words, directory)
        placed = self._place_all(arguments, family, directory, any_case)
        if any(word[:1] == "@" for word in words) and not self.catalog.family_of(words[0]):
            # Only the program knows what it makes of a response file, so it gets the file.
            return self._place_all(family.read(words[1:]), family, directory, any_case)
        return placed

    def _place_all(
        self, arguments: list[Argument], family: Family, directory: str, any_case: bool
    ) -> Words:
        placed: list[str] = []
        for argument in arguments:
            key = (argument.words, directory, any_case)
            if key not in self._placed:
                self._placed[key] = self._place(argument, directory, any_case)
                implied = (joined(directory, path) for path in family.implied_inputs(argument))
                self.needs.sources.update(filter(None, map(self.from_root, implied)))
            placed += self._placed[key]
        return tuple(placed)

    def place_env(self, env: Mapping[str, str], words: Words, directory: str) -> dict[str, str]:
        """Treats the paths in a command's variables as those in its arguments."""
        placed, family = dict(env), self.catalog.family(words)
        for name, value in env.items():
            if is_search_path(name, family):
                folders = (f and self._searched(f, directory) for f in _folders(value))
                placed[name] = ":".join(folders)
            elif ABSOLUTE.match(value) and self.from_root(value):
                placed[name] = self._path(value, directory, Use.READ)
            elif value.startswith("/") and family.reads_variable(name) and exists(value):
                self.machine_files.add(value)
        return placed

    def _searched(self, folder: str, directory: str) -> str:
        """A folder of this machine in a search path, such as an SDK's, is shown to a local job."""
        if self._is_local and folder.startswith("/") and self.from_root(folder) is None:
            self.machine_files.update(filter(exists, [folder]))
            return folder
        return self._path(folder, directory, Use.SEARCH)

    def start_again(self, directories: Iterable[str]) -> None:
        """Forgets what the commands so far need, so that some of them can be placed anew."""
        self.needs = Needs(directories=set(directories))
        self._placed.clear()
        kept = self._outside_directories.items()
        self._outside = {path: None for name, path in kept if name in self.needs.directories}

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

    def from_root(self, path: str) -> str | None:
        """Gives a path that is absolute or from the root as one from the root, if it is inside."""
        if not (ABSOLUTE.match(path) or path.startswith("..")):
            return path
        if self.move and (rest := below(self.move.old, joined(".", path))) is not None:
            path = f"{self.move.new.as_posix()}/{rest}"
        path = joined(self._top, path)
        if (rest := below(self._top, path)) is not None:
            return rest
        if "\0" in path or not Path(path).is_absolute():
            return self._already_placed(path)
        real = Path(os.path.realpath(path)).as_posix()
        return below(self._top, real) or self._already_placed(path)

    def _place(self, argument: Argument, directory: str, any_case: bool) -> Words:
        def convert(path: str) -> str:
            return self._path(path, directory, argument.use, any_case)

        if argument.use is Use.SETTING:
            # As in -fxray-attr-list=FILE or -DCONFIG="FILE".
            mention = argument.words[-1].rpartition("=")[2].strip('"<>')
            if "." in mention:
                self.needs.mentions.add(mention)
        return map_argument(argument, convert).words

    def _path(self, written: str, directory: str, use: Use, any_case: bool = False) -> str:
        absolute = ABSOLUTE.match(written)
        path = joined(directory, written)
        placed = self.from_root(path)
        if _is_system(path, use) and (placed is None or self._top == "/"):
            return written
        if placed is None:
            if use is Use.PREFIX:
                return SOURCE_ROOT if absolute and self.root.is_relative_to(path) else written
            if path != "/":
                self._outside[joined(self._top, path)] = None
            return written
        if any_case and (actual := self._as_on_disk(placed)) != placed:
            placed = actual
            if not absolute:
                path, written = actual, posixpath.relpath(f"/{actual}", f"/{directory}")
        if use is Use.SEARCH:
            self.needs.include_dirs.add(placed)
        elif use in (Use.SOURCE, Use.READ):
            self.needs.sources.add(placed)
            if use is Use.READ and not absolute:
                self.needs.mentions.add(written)  # -include searches the include paths.
        if placed == path and not absolute:
            return written
        if self.written_root and written.startswith(f"{self.written_root}/"):
            rest = written.removeprefix(self.written_root)
            passed = [
                posixpath.normpath(f".{rest[: up.start()]}/")
                for up in re.finditer(r"/\.\.(?=/|$)", rest)
            ]
            if "." not in passed and not written.endswith("\\"):
                self.needs.directories.update(f for f in passed if (self.root / f).is_dir())
                return SOURCE_ROOT + rest
        # The last slash of `-Fd pdb/` makes it a folder.
        return posixpath.normpath(f"{SOURCE_ROOT}/{placed}") + "/" * written.endswith(("/", "\\"))

    def _locate(self, directory: str, response: str) -> tuple[str, Path]:
        placed = self.from_root(joined(directory, response))
        if not (placed and Path(os.path.realpath(self.root / placed)).is_relative_to(self.root)):
            raise CommandError(f"{response} is outside the source root")
        return placed, self.root / placed

    def _as_on_disk(self, placed: str) -> str:
        return as_on_disk(self.root / placed).relative_to(self.root).as_posix()

    def _already_placed(self, path: str) -> str | None:
        """Takes `/src/...` for the root, since users paste commands back from reports."""
        rest = below(SOURCE_ROOT, path)
        return rest if rest and (exists(self.root / rest) or not exists(path)) else None

    def _remedy(self, paths: list[str]) -> str:
        for path in paths[:100]:
            if not exists(path) and (former := former_place(self.root, path)):
                return (
                    "if the commands were written on another machine, pass "
                    f'--recorded-root "{former}"'
                )
        with suppress(ValueError):
            above = Path(os.path.commonpath([self.root, *paths]))
            if above != above.parent:
                return f'pass --root "{above}", or set `root` in the manifest'
        return (
            "move it inside, pass a --root that holds it or, if the commands were written on "
            "another machine, say where the root was there with --recorded-root"
        )


def root_holding(base: Path, invocations: Iterable[Invocation], catalog: Catalog) -> Path:
    """Gives the deepest folder that holds `base` and all that these commands name here."""
    paths = set()
    for words, directory, env in ((i.words, i.directory, i.env) for i in invocations):
        family = catalog.family(words)
        named = [(a.value, a.use) for a in family.read(words[1:]) if a.use in _FILE_USES]
        searched = (value for name, value in env.items() if is_search_path(name, family))
        named += [(folder, Use.SEARCH) for value in searched for folder in _folders(value)]
        paths.add(directory)
        paths.update(joined(directory, path) for path, use in named if not _is_system(path, use))
    root = base
    for path in paths - {"/", "/dev/null", "/dev/stdout"}:
        if below(root.as_posix(), path) is None and Path(path).anchor == root.anchor:
            root = Path(os.path.commonpath([root, os.path.realpath(path)]))
    return root


_FILE_USES = (Use.SOURCE, Use.READ, Use.SEARCH, Use.OUTPUT, Use.SIDE_OUTPUT)


def _is_system(path: str, use: Use) -> bool:
    """The sandbox has the system's headers and libraries where they are on this machine."""
    return path.startswith("/usr/") and use in (Use.SEARCH, Use.READ, Use.SOURCE)


def _folders(search_path: str) -> list[str]:
    return search_path.split(";" if re.search(r";|^[A-Za-z]:\\", search_path) else ":")
