"""The upload rule: which files of the source root a job's builds get to see."""

import os
import posixpath
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from rich.filesize import decimal

from app.inputs.paths import ABSOLUTE
from app.inputs.tree import SearchPath, Tree
from app.spec.errors import SpecError
from bitcode.wording import counted
from workers.compilers.families import FAMILIES
from workers.sources.archive import MAX_BYTES, MAX_FILES

MAX_SCANNED_BYTES = 64 << 20

# The files that go with a source, from its folder and the include paths. No output is among them.
_SUFFIXES = (
    *(
        s
        for family in FAMILIES.values()
        if not family.takes_modules
        for s in family.source_suffixes
    ),
    *(".fxc", ".cginc", ".glsl", ".slang", ".clcpp", ".cuh", ".h", ".hh", ".hpp", ".hxx", ".inc"),
    *(".inl", ".ipp", ".tcc", ".def", ".gen", ".modulemap"),
)

# `#include "x"`, and what may become one: `#define HEADER "x"`, `#embed`, `__has_include(<x>)`.
_MENTION = re.compile(
    rb"(?:#[ \t]*(?:include(?:_next)?|import|embed|define[ \t]+\w+[ \t])|__has_include[ \t]*\()"
    rb'[ \t]*["<]([^"<>\r\n\x00]{1,1024})[">]'
)


@dataclass(slots=True)
class Needs:
    """What the commands name, as normalised paths from the root."""

    sources: set[str] = field(default_factory=set)
    mentions: set[str] = field(default_factory=set)
    """Any other word that may be a file, as it was written."""
    include_dirs: set[str] = field(default_factory=set)
    directories: set[str] = field(default_factory=set)
    made: set[str] = field(default_factory=set)
    """Sources that every build which reads them makes anew."""


@dataclass(frozen=True, slots=True)
class Selection:
    root: Path
    files: list[str]
    folders: list[str]
    """Those that must exist even if they are empty."""
    size: int
    warnings: list[str]
    included_root: str | None = None
    """Where the root must be, if a source includes a file of it by an absolute path."""

    def describe(self) -> str:
        return f"{counted(len(self.files), 'file')} ({decimal(self.size)}) from {self.root}"


def select(
    root: Path,
    needs: Needs,
    upload: Sequence[str],
    exclude: Sequence[str],
    from_root: Callable[[str], str | None],
) -> Selection:
    """Chooses the files that builds get to see: what they name, include or have beside them.

    The function `from_root` finds an absolute path in the root.
    """
    tree = Tree(root, exclude)
    sources = needs.sources - needs.made
    source_folders = {posixpath.dirname(source) or "." for source in sources}
    include_dirs = {found for folder in needs.include_dirs for found in tree.folders_at(folder)}
    picker = _Picker(tree, source_folders | include_dirs | needs.directories, from_root)
    picker.trusted.update(path for pattern in upload for path in _asked_for(tree, pattern))

    named = [path for source in sorted(sources) for path in tree.files_at(source)]
    named += [path for word in sorted(needs.mentions) for path in picker.search(word)]
    picker.take((path for path in named if path not in needs.made), needed=True)
    for folder in sorted(source_folders | include_dirs):
        # A source at the top of a repository is no reason to send the whole repository.
        files = tree.walk(folder, deep=folder != "." or folder in include_dirs)
        picker.take((path for path in files if path.lower().endswith(_SUFFIXES)), needed=False)
    picker.take(sorted(picker.trusted), needed=False)

    return Selection(
        root=root,
        files=sorted(picker.files),
        folders=sorted((include_dirs | needs.directories) - {"."}),
        size=picker.size,
        warnings=list(picker.warnings),
        included_root=picker.included_root,
    )


def _asked_for(tree: Tree, pattern: str) -> Iterator[str]:
    relative = posixpath.normpath(pattern.replace("\\", "/"))
    if re.match(r"/|[A-Za-z]:|\.\.(/|$)", relative):
        raise SpecError(f'upload "{pattern}": give a path inside the source root, from the root')
    try:
        plain = tree.root / relative
        matches = [plain] if plain.exists() else sorted(tree.root.glob(relative))
    except ValueError as error:
        raise SpecError(f'upload "{pattern}": {error}') from error
    if not matches:
        raise SpecError(f'upload "{pattern}" matches nothing in {tree.root}')
    for match in matches:
        path = match.relative_to(tree.root).as_posix()
        yield from tree.walk(path, anywhere=True) if match.is_dir() else tree.files_at(path)


class _Picker:
    """Takes files, and with each of them whatever it includes."""

    def __init__(self, tree: Tree, bases: set[str], from_root: Callable[[str], str | None]) -> None:
        self.files: set[str] = set()
        self.size = 0
        self.trusted: set[str] = set()
        """Files that the user asked for, wherever their links lead."""
        self.warnings: dict[str, None] = {}
        self.included_root: str | None = None
        self._tree = tree
        self._from_root = from_root
        self._searched: set[str] = set()
        self._search_path = SearchPath(tree, bases)

    def take(self, paths: Iterable[str], *, needed: bool) -> None:
        """Only a file that a build is known to need is worth a warning."""
        waiting = list(paths)
        while waiting:
            path = waiting.pop()
            if path in self.files:
                continue
            if path not in self.trusted and self._tree.leaves_root(path):
                if needed:
                    self.warnings[
                        f"{path} is left out, as a link leads it out of the source root: "
                        f'pass --upload "{path}" to follow the link'
                    ] = None
                continue
            file = self._tree.root / path
            size = file.stat().st_size
            self._count(path, size)
            data = file.read_bytes() if size <= MAX_SCANNED_BYTES else b""
            if data.startswith((b"\xff\xfe", b"\xfe\xff")):  # Compilers on Windows read UTF-16.
                data = data.decode("utf-16", "replace").encode()
            names = [name.decode(errors="replace") for name in _MENTION.findall(data)]
            names += (name for family in FAMILIES.values() for name in family.imports(path, data))
            for name in names:
                waiting += self._included(path, name, needed)

    def search(self, written: str) -> list[str]:
        """The files that a name may mean, from any folder that some compiler looks in."""
        if written in self._searched:
            return []
        self._searched.add(written)
        return self._search_path.files(posixpath.normpath(written.replace("\\", "/")))

    def _count(self, path: str, size: int) -> None:
        self.files.add(path)
        self.size += size
        if len(self.files) > MAX_FILES or self.size > MAX_BYTES:
            raise SpecError(
                f"with {path}, the sources pass the limit of {MAX_FILES:,} files or "
                f"{MAX_BYTES >> 30} GiB: leave some out with --exclude"
            )

    def _included(self, path: str, name: str, needed: bool) -> list[str]:
        if ABSOLUTE.match(name):
            return self._included_absolutely(posixpath.normpath(name.replace("\\", "/")), needed)
        folder = posixpath.dirname(path)
        beside = posixpath.normpath(posixpath.join(folder, name.replace("\\", "/")))
        if needed and beside.startswith("../") and os.access(self._tree.root / beside, os.R_OK):
            above = "/".join(part for part in beside.split("/") if part == "..")
            self.warnings[
                f"{path} includes {name}, which is outside the source root: "
                f'pass --root "{(self._tree.root / above).resolve()}"'
            ] = None
        return [*self._tree.files_at(beside), *self.search(name)]

    def _included_absolutely(self, name: str, needed: bool) -> list[str]:
        """CMake includes files so, in its precompiled headers and its unity builds."""
        inside = self._from_root(name)
        found = self._tree.files_at(inside) if inside else []
        if needed and inside and found and name.endswith(f"/{inside}"):
            top = name.removesuffix(f"/{inside}")
            if top.startswith("/"):
                self.included_root = top
            else:
                self.warnings[
                    f"A source includes {name}, and builds cannot see the root at {top or '/'}: "
                    "on Linux, keep the build's folder and the sources below one folder"
                ] = None
        return found
