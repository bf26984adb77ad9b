"""Chooses the files of the source root that a job's builds get to see.

The first choice is a guess, from what commands name and sources include. It only saves work: where
a run looks for a file that the guess missed, the selection is widened and the build runs again.
"""

import io
import os
import posixpath
import re
import stat
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from rich.filesize import decimal

from app.inputs.paths import ABSOLUTE, PathPatterns, exists
from app.inputs.spec.document import SpecError
from bitcode.wording import counted
from workers.compilers.families import FAMILIES
from workers.model.reads import ReadKind
from workers.sources.archive import MAX_BYTES, MAX_FILES, TreeEntry, file_entries


class Tree:
    """Paths are relative to the root, with forward slashes. Each folder is listed once."""

    def __init__(self, root: Path, exclude: Sequence[str] = ()) -> None:
        self.root = root
        self._exclude = PathPatterns(exclude)
        self._outside: dict[str, bool] = {}
        self._spellings = {".": "."}
        self._listings: dict[str, dict[str, list[os.DirEntry[str]]]] = {}

    def files_at(self, path: str) -> list[str]:
        """The files at `path` in any letter case, so that a wrong case can be explained."""
        return [found for found, entry in self._entries_at(path) if entry.is_file()]

    def folders_at(self, path: str) -> list[str]:
        found = [found for found, entry in self._entries_at(path) if entry.is_dir()]
        return [path] if path == "." or path in found else found

    def entries(self, folder: str) -> Iterator[tuple[str, os.DirEntry[str]]]:
        """What a folder holds, each with its path."""
        return (named for name in self._listing(folder) for named in self._named(folder, name))

    def walk(self, top: str, *, deep: bool = True, anywhere: bool = False) -> Iterator[str]:
        """The files below a folder, but for hidden ones.

        A link to a folder is followed once, and out of the root only if `anywhere`.
        """
        followed: set[Path] = set()
        folders = [top]
        while folders:
            folder = folders.pop()
            for name in sorted(self._listing(folder)):
                for path, entry in () if name.startswith(".") else self._named(folder, name):
                    if entry.is_file():
                        yield path
                    elif deep and entry.is_dir() and self._enters(path, followed, anywhere):
                        folders.append(path)

    def is_excluded(self, path: str) -> bool:
        return self._exclude.match(path)

    def leaves_root(self, path: str) -> bool:
        """Resolves only the last link on the way, since Wine cannot resolve a long path."""
        found = (self.root / path).lstat()
        # A junction is a link too, which only its tag shows.
        tag: int = getattr(found, "st_reparse_tag", 0)
        if tag or stat.S_ISLNK(found.st_mode):
            return not (self.root / path).resolve().is_relative_to(self.root)
        if (folder := posixpath.dirname(path)) not in self._outside:
            self._outside[folder] = bool(folder) and self.leaves_root(folder)
        return self._outside[folder]

    def _entries_at(self, path: str) -> list[tuple[str, os.DirEntry[str]]]:
        folders, entries = ["."], []
        for part in path.lower().split("/"):
            entries = [named for folder in folders for named in self._named(folder, part)]
            folders = [found for found, _ in entries]
        return entries

    def _enters(self, path: str, followed: set[Path], anywhere: bool) -> bool:
        link = self.root / path
        if not link.is_symlink():
            return True
        target = link.resolve()
        if target in followed or link.parent.resolve().is_relative_to(target):
            return False
        followed.add(target)
        return anywhere or target.is_relative_to(self.root)

    def _named(self, folder: str, name: str) -> Iterator[tuple[str, os.DirEntry[str]]]:
        folder = self._as_on_disk(folder) if os.name == "nt" else folder
        for entry in self._listing(folder).get(name, ()):
            path = posixpath.normpath(posixpath.join(folder, entry.name))
            if not self._exclude.match(path):
                yield path, entry

    def _as_on_disk(self, folder: str) -> str:
        """Windows lists a folder under any letter case, which must not give a file two paths."""
        if folder not in self._spellings:
            self._spellings[folder] = next((path for path, _ in self._entries_at(folder)), folder)
        return self._spellings[folder]

    def _listing(self, folder: str) -> dict[str, list[os.DirEntry[str]]]:
        if folder not in self._listings:
            listing = self._listings[folder] = {}
            try:
                with os.scandir(self.root / folder) as entries:
                    for entry in entries:
                        # A link that loops would raise when asked what it is.
                        if not entry.is_symlink() or os.path.exists(entry):  # noqa: PTH110
                            listing.setdefault(entry.name.lower(), []).append(entry)
            except (FileNotFoundError, NotADirectoryError, PermissionError):
                pass
        return self._listings[folder]


class SearchPath:
    """Finds a name from any of many folders, without trying each of them for each name."""

    def __init__(self, tree: Tree, folders: Iterable[str]) -> None:
        self._tree = tree
        self._folders = sorted(set(folders))
        self._entries: dict[str, list[tuple[str, os.DirEntry[str]]]] | None = None
        self._next: dict[str, SearchPath] = {}

    def files(self, name: str) -> list[str]:
        """The files that a normalised, relative name leads to, in any letter case."""
        *folders, last = name.lower().split("/")
        level = self
        for folder in folders:
            level = level._after(folder)
        return [path for path, entry in level._named(last) if entry.is_file()]

    def _after(self, name: str) -> "SearchPath":
        if name not in self._next:
            if name == "..":
                folders = [posixpath.dirname(f) or "." for f in self._folders if f != "."]
            else:
                folders = [path for path, entry in self._named(name) if entry.is_dir()]
            self._next[name] = SearchPath(self._tree, folders)
        return self._next[name]

    def _named(self, name: str) -> list[tuple[str, os.DirEntry[str]]]:
        if self._entries is None:
            self._entries = {}
            for folder in self._folders:
                for path, entry in self._tree.entries(folder):
                    self._entries.setdefault(entry.name.lower(), []).append((path, entry))
        return self._entries.get(name, [])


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
    read: set[str] = field(default_factory=set)
    """Files that a recorded command read. They are taken as they are, with no others."""


@dataclass(frozen=True, slots=True)
class Selection:
    """Part of the source root. No path in it leads through a link that stays inside the root."""

    root: Path
    files: list[str]
    folders: list[str]
    """Those that must exist even if they are empty."""
    size: int
    warnings: list[str]
    included_root: str | None = None
    """Where the root must be, if a source includes a file of it by an absolute path."""
    links: Mapping[str, str] = field(default_factory=dict)
    """The target of each symbolic link, as a relative path that leads through no other."""
    stubs: frozenset[str] = frozenset()
    """Files that a build only lists. It finds empty ones in their place."""
    exclude: Sequence[str] = ()
    barred: frozenset[Path] = frozenset()
    """The real paths of files and folders that no build may see, such as a signing key."""
    outputs: frozenset[str] = frozenset()
    """What a recorded build made and no command read. Earlier commands did not find it there."""

    def describe(self) -> str:
        return f"{counted(len(self.files), 'file')} ({decimal(self.size)}) from {self.root}"

    def barring(self, files: Iterable[Path]) -> "Selection":
        return replace(self, barred=self.barred | {file.resolve() for file in files})

    def entries(self) -> Iterator[TreeEntry]:
        yield from map(TreeEntry, self.folders)
        yield from (TreeEntry(path, target=target) for path, target in sorted(self.links.items()))
        yield from (TreeEntry(path, 0, io.BytesIO()) for path in sorted(self.stubs))
        yield from file_entries((path, f"{self.root}/{path}") for path in self.files)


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
    bases = source_folders | include_dirs | needs.directories
    picker = _Picker(tree, bases, from_root)
    picker.trusted.update(path for pattern in upload for path in _asked_for(tree, pattern))

    named = (path for source in sorted(sources) for path in tree.files_at(source))
    picker.take((path for path in named if path not in needs.made), needed=True)
    mentioned = (path for word in sorted(needs.mentions) for path in picker.search(word))
    picker.take(picker.unhidden(path for path in mentioned if path not in needs.made), needed=True)
    for folder in sorted(source_folders | include_dirs):
        # A source at the top of a repository is no reason to send the whole repository.
        files = tree.walk(folder, deep=folder != "." or folder in include_dirs)
        beside = (path for path in files if path.lower().endswith(_SUFFIXES))
        picker.take(picker.unhidden(beside), needed=False)
    picker.take(sorted(picker.trusted), needed=False)
    # A recorded command has read these, so a link that leads one out of the root is followed.
    for path in sorted(needs.read):
        if os.path.isfile(root / path) and not tree.is_excluded(path):  # noqa: PTH113
            picker.add(path)
    picker.folders.update(map(picker.placed, include_dirs | needs.directories))
    return picker.added_to(Selection(root, [], [], 0, [], exclude=exclude))


def widen(selection: Selection, reads: Iterable[str], *, follow_links: bool) -> Selection:
    """Adds what these reads find in the source root, as far as builds may be given it.

    With `follow_links`, that includes a file to which a link leads out of the root, unless it is
    hidden there, as keys and credentials are.
    """
    tree = Tree(selection.root, selection.exclude)
    picker = _Picker(tree, set(selection.folders), lambda _: None, selection)
    for kind, _, path in (read.partition(":") for read in sorted(reads)):
        place = selection.root / path
        picker.placed(path)  # The links on the way are wanted even if they lead to nothing.
        if not exists(place) or tree.is_excluded(path) or path in selection.outputs:
            continue
        if tree.leaves_root(path):
            is_ours = picker.placed(path) in picker.folders
            if not (is_ours or (follow_links and "/." not in place.resolve().as_posix())):
                continue
            picker.trusted.add(path)
        if place.is_file():
            picker.take([path], needed=False)
        elif place.is_dir():
            picker.folders.add(picker.placed(path))
            for name, _ in tree.entries(path) if kind == ReadKind.LIST else ():
                if name not in selection.outputs:
                    picker.add_name(name)
    return picker.added_to(selection)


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

    def __init__(
        self,
        tree: Tree,
        bases: set[str],
        from_root: Callable[[str], str | None],
        start: Selection | None = None,
    ) -> None:
        self.files = set(start.files if start else ())
        self.folders = set(start.folders if start else ())
        self.trusted: set[str] = set()
        """Files that the user asked for, wherever their links lead."""
        self._size = start.size if start else 0
        self._links = dict(start.links if start else {})
        self._stubs = set(start.stubs if start else ())
        self._barred = start.barred if start else frozenset()
        self._warnings: dict[str, None] = {}
        self._included_root: str | None = None
        self._tree = tree
        self._from_root = from_root
        self._scanned: set[str] = set()
        self._searched: set[str] = set()
        self._search_path = SearchPath(tree, bases)
        self._named_folders = {folder for base in bases for folder in _way_to(base)}
        self._places = {"": "", ".": "."}
        self._copied: dict[Path, str] = {}

    def added_to(self, selection: Selection) -> Selection:
        return replace(
            selection,
            files=sorted(self.files),
            folders=sorted(self.folders - {"."}),
            size=self._size,
            warnings=[*selection.warnings, *self._warnings],
            included_root=selection.included_root or self._included_root,
            links=self._links,
            stubs=frozenset(self._stubs - self.files),
        )

    def take(self, paths: Iterable[str], *, needed: bool) -> None:
        """Only a file that a build is known to need is worth a warning."""
        waiting = list(paths)
        while waiting:
            path = waiting.pop()
            if path in self._scanned:
                continue
            if path not in self.trusted and self._tree.leaves_root(path):
                continue  # If a build does need it, its run will say so.
            self._scanned.add(path)
            file = self._tree.root / path
            if not self.add(path) or file.stat().st_size > MAX_SCANNED_BYTES:
                continue
            data = file.read_bytes()
            if data.startswith((b"\xff\xfe", b"\xfe\xff")):  # Compilers on Windows read UTF-16.
                data = data.decode("utf-16", "replace").encode()
            names = [name.decode(errors="replace") for name in _MENTION.findall(data)]
            names += (name for family in FAMILIES.values() for name in family.imports(path, data))
            for name in names:
                waiting += self.unhidden(self._included(path, name, needed))

    def add(self, path: str) -> bool:
        """Takes one file, with the links on the way to it. Says whether builds may have it."""
        file = self._tree.root / path
        if self._barred and not self._barred.isdisjoint((real := file.resolve(), *real.parents)):
            return False
        placed = self.placed(path)
        if placed != path and self._tree.is_excluded(placed):
            return False
        if placed not in self.files:
            self.files.add(placed)
            self._size += file.stat().st_size
        if len(self.files) > MAX_FILES or self._size > MAX_BYTES:
            raise SpecError(
                f"with {path}, the sources pass the limit of {MAX_FILES:,} files or "
                f"{MAX_BYTES >> 30} GiB: leave some out with --exclude"
            )
        return True

    def add_name(self, path: str) -> None:
        """Makes a name show in its folder's listing, without what it holds."""
        if not posixpath.basename(path).startswith("."):
            placed = self.placed(path)
            (self.folders if (self._tree.root / path).is_dir() else self._stubs).add(placed)

    def unhidden(self, paths: Iterable[str]) -> list[str]:
        """Leaves out hidden files, and those in hidden folders that no command names.

        They may hold secrets, so a guess is not enough to take them.
        """
        return [p for p in paths if not (self._is_hidden(p) or self._is_hidden(self._real(p)))]

    def placed(self, path: str) -> str:
        """Gives the path in the selection at which `path` ends, and takes the links on the way."""
        if path not in self._places:
            folder, name = posixpath.split(path)
            here = posixpath.normpath(posixpath.join(self.placed(folder), name))
            self._places[path] = there = self._followed(here)
            if there != here:
                self._links[here] = posixpath.relpath(f"/{there}", f"/{posixpath.dirname(here)}")
        return self._places[path]

    def _followed(self, path: str) -> str:
        """What a link leads to outside the root is copied, once, to where the first link is."""
        place = self._tree.root / path
        if os.name == "nt" or not (os.path.islink(place) and exists(place)):  # noqa: PTH114
            return path
        real = place.resolve()
        if real.is_relative_to(self._tree.root):
            return real.relative_to(self._tree.root).as_posix()
        if path in self._links:
            return posixpath.normpath(posixpath.join(posixpath.dirname(path), self._links[path]))
        return self._copied.setdefault(real, path)

    def _real(self, path: str) -> str:
        place = self._tree.root / path
        if not place.is_symlink():
            return path
        return os.path.relpath(place.resolve(), self._tree.root).replace(os.sep, "/")

    def _is_hidden(self, path: str) -> bool:
        return "/." in f"/{path}" and any(
            step not in self._named_folders and re.search(r"(^|/)\.(?!\.$)[^/]+$", step)
            for step in _way_to(path)
        )

    def search(self, written: str) -> list[str]:
        """The files that a name may mean, from any folder that some compiler looks in."""
        if written in self._searched:
            return []
        self._searched.add(written)
        return self._search_path.files(posixpath.normpath(written.replace("\\", "/")))

    def _included(self, path: str, name: str, needed: bool) -> list[str]:
        if ABSOLUTE.match(name):
            return self._included_absolutely(posixpath.normpath(name.replace("\\", "/")), needed)
        folder = posixpath.dirname(path)
        beside = posixpath.normpath(posixpath.join(folder, name.replace("\\", "/")))
        if needed and beside.startswith("../") and os.access(self._tree.root / beside, os.R_OK):
            above = "/".join(part for part in beside.split("/") if part == "..")
            self._warnings[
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
                self._included_root = top
            else:
                self._warnings[
                    f"A source includes {name}, and builds cannot see the root at {top or '/'}: "
                    "on Linux, keep the build's folder and the sources below one folder"
                ] = None
        return found


def _way_to(path: str) -> Iterator[str]:
    """Yields a path and each folder above it."""
    while path:
        yield path
        path = path.rpartition("/")[0]
