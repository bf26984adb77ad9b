"""The upload rule: which files of the source root a job's builds get to see."""

import os
import posixpath
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from rich.filesize import decimal

from app.inputs.tree import Tree
from app.spec.errors import SpecError
from bitcode.wording import counted
from workers.sources.archive import MAX_BYTES, MAX_FILES

MAX_WARNINGS = 10
LARGEST_SCANNED = 64 << 20

_SOURCE = re.compile(
    r"\.(hlsli?|fx[hc]?|us[fh]|cginc|compute|shader|glsl|slang|[vp]s|[vpcg]sh|c|cc|cpp|cxx|cl|clcpp"
    r"|cuh?|hip|mm?|h|hh|hpp|hxx|inc|inl|ipp|tcc|def|gen|modulemap)$",
    re.IGNORECASE,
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


@dataclass(frozen=True, slots=True)
class Selection:
    root: Path
    files: list[str]
    folders: list[str]
    """Those that must exist even if they are empty."""
    size: int
    warnings: list[str]

    def describe(self) -> str:
        return f"{counted(len(self.files), 'file')} ({decimal(self.size)}) from {self.root}"


def select(root: Path, needs: Needs, upload: Sequence[str], exclude: Sequence[str]) -> Selection:
    tree = Tree(root, exclude)
    source_folders = {posixpath.dirname(source) or "." for source in needs.sources}
    include_dirs = {found for folder in needs.include_dirs for found in tree.folders_at(folder)}
    picker = _Picker(tree, source_folders | include_dirs | needs.directories)
    picker.trusted.update(path for pattern in upload for path in _asked_for(tree, pattern))

    named = [path for source in sorted(needs.sources) for path in tree.files_at(source)]
    named += [path for word in sorted(needs.mentions) for path in picker.search(word)]
    picker.take(named, needed=True)
    for folder in sorted(source_folders | include_dirs):
        # A source at the top of a repository is no reason to send the whole repository.
        files = tree.walk(folder, deep=folder != "." or folder in include_dirs)
        picker.take(filter(_SOURCE.search, files), needed=False)
    picker.take(sorted(picker.trusted), needed=False)

    return Selection(
        root=root,
        files=sorted(picker.files),
        folders=sorted((include_dirs | needs.directories) - {"."}),
        size=picker.size,
        warnings=list(picker.warnings)[:MAX_WARNINGS],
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

    def __init__(self, tree: Tree, bases: set[str]) -> None:
        self.files: set[str] = set()
        self.size = 0
        self.trusted: set[str] = set()
        """Files that the user asked for, wherever their links lead."""
        self.warnings: dict[str, None] = {}
        self._tree = tree
        self._searched: set[str] = set()
        self._bases = sorted(bases)
        self._bases_holding: dict[str, list[str]] = {}
        for base in self._bases:
            for name in tree.names(base):
                self._bases_holding.setdefault(name, []).append(base)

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
            for name in _MENTION.findall(file.read_bytes() if size <= LARGEST_SCANNED else b""):
                waiting += self._included(path, name.decode(errors="replace"), needed)

    def search(self, written: str) -> list[str]:
        """The files that a name may mean, from any folder that some compiler looks in."""
        if written in self._searched:
            return []
        self._searched.add(written)
        name = posixpath.normpath(written.replace("\\", "/"))
        first = name.partition("/")[0].lower()
        bases = self._bases if first == ".." else self._bases_holding.get(first, [])
        paths = {posixpath.normpath(f"{base}/{name}") for base in bases}
        return [found for path in sorted(paths) for found in self._tree.files_at(path)]

    def _count(self, path: str, size: int) -> None:
        self.files.add(path)
        self.size += size
        if len(self.files) > MAX_FILES or self.size > MAX_BYTES:
            raise SpecError(
                f"with {path}, the sources pass the limit of {MAX_FILES:,} files or "
                f"{MAX_BYTES >> 30} GiB: leave some out with --exclude"
            )

    def _included(self, path: str, name: str, needed: bool) -> list[str]:
        folder = posixpath.dirname(path)
        beside = posixpath.normpath(posixpath.join(folder, name.replace("\\", "/")))
        if needed and beside.startswith("../") and os.access(self._tree.root / beside, os.R_OK):
            above = "/".join(part for part in beside.split("/") if part == "..")
            self.warnings[
                f"{path} includes {name}, which is outside the source root: "
                f'pass --root "{(self._tree.root / above).resolve()}"'
            ] = None
        return [*self._tree.files_at(beside), *self.search(name)]
