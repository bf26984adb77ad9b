"""The files below the source root, as the upload rule may see them."""

import os
import posixpath
import stat
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from app.inputs.patterns import PathPatterns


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
