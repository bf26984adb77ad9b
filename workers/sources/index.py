"""The names and digests of a source tree, from which one can tell what any read would find."""

import hashlib
import os
import posixpath
import stat
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Self

from workers.digests import file_digest
from workers.model.reads import WHOLE_TREE, ReadKind, is_of_the_machine
from workers.scratch import MachineError
from workers.sources.withheld import Withheld, WithheldNames

EMPTY_DIGEST = hashlib.sha256().hexdigest()

_IGNORES_CASE = os.name == "nt"
_FOLDER, _ABSENT, _BLOCKED, _WITHHELD = "folder", "absent", "beneath a file", "withheld"

Stamp = tuple[int, int, int, int]
"""What the file system says of a file, which changes whenever the file does."""


class DamagedSourcesError(MachineError):
    """A copy of the sources is no longer what its index says."""


class SourceIndex:
    """A tree of files, folders and links. Paths are from its root, with forward slashes."""

    def __init__(
        self,
        files: Mapping[str, str],
        folders: Iterable[str] = (),
        links: Mapping[str, str] | None = None,
        executables: Iterable[str] = (),
        withheld: Withheld | None = None,
    ) -> None:
        """`files` gives each one's SHA-256, and `links` each one's target.

        Only empty folders need to be among `folders`.
        """
        self.files, self.links = files, links or {}
        self.executables = frozenset(executables)
        self.withheld = withheld or WithheldNames()
        self.folders: set[str] = set()
        for folder in (*folders, *(path.rpartition("/")[0] for path in (*files, *self.links))):
            while folder and folder not in self.folders:
                self.folders.add(folder)
                folder = folder.rpartition("/")[0]
        self.stamps: dict[str, Stamp] = {}
        """The stamp that each file of the copy had when it was last seen to have its digest."""
        self._answers: dict[str, str] = {}

    @classmethod
    def of_folder(cls, root: Path) -> Self:
        files, folders, links, executables = {}, [], {}, []
        for top, inner, names in os.walk(root):
            for place in (Path(top, name) for name in (*inner, *names)):
                path, mode = place.relative_to(root).as_posix(), place.lstat().st_mode
                if stat.S_ISLNK(mode):
                    links[path] = os.readlink(place).replace(os.sep, "/")
                elif stat.S_ISDIR(mode):
                    folders.append(path)
                else:
                    files[path] = file_digest(place)
                    executables += [path] * is_executable(mode)
        return cls(files, folders, links, executables)

    def joined(self, added: "SourceIndex", withheld: Withheld) -> "SourceIndex":
        """Gives the index of this tree once those files have been copied into it."""
        index = SourceIndex(
            {**self.files, **added.files},
            self.folders | added.folders,
            {**self.links, **added.links},
            self.executables | added.executables,
            withheld,
        )
        index.stamps = self.stamps | added.stamps
        return index

    @cached_property
    def digest(self) -> str:
        """Covers the files and the links, and not the empty folders."""
        paths = sorted((*self.files, *self.links))
        return _digest("".join(f"{path}\0{self._at(path)}\n" for path in paths))

    def found_by(self, reads: Iterable[str]) -> str:
        """Digests the reads with what each finds. Two trees that agree in this are one to them."""
        return _digest("".join(f"{read}\0{self.answer(read)}\0" for read in reads))

    def answers(self, reads: Iterable[str]) -> str:
        """Gives a short digest of what each read finds, with spaces between them."""
        return " ".join(f"{zlib.crc32(os.fsencode(self.answer(read))):x}" for read in reads)

    def answer(self, read: str) -> str:
        """Says what one read finds."""
        if (found := self._answers.get(read)) is None:
            kind, _, path = read.partition(":")
            if self.withholds(read):
                found = _WITHHELD
            elif kind in (ReadKind.OPEN, ReadKind.STAT) or is_of_the_machine(read):
                found = self._at(path)
            else:
                found = _digest(repr(self._summary(kind, path)))
            self._answers[read] = found
        return found

    def digest_at(self, path: str) -> str | None:
        """Gives the digest of the file to which a path leads, through any links."""
        if path in self.files or not self.links:
            return self.files.get(path)
        here = ""
        for name in path.split("/"):
            folder, here = here, posixpath.join(here, name)
            if here in self.links:
                here = posixpath.join(folder, self.links[here])
            here = "" if (here := posixpath.normpath(here)) == "." else here
        return self.files.get(here)

    def first_changed(self, files: Mapping[str, str]) -> str | None:
        """Names one of these files that has another digest here. Absolute paths are passed over."""
        inside = ((path, digest) for path, digest in files.items() if path[0] != "/")
        return next((path for path, digest in inside if self.digest_at(path) != digest), None)

    def withholds(self, read: str) -> bool:
        """Tells whether the user's own build may find something by this read that ours cannot."""
        kind, _, path = read.partition(":")
        if kind in (ReadKind.LIKE, ReadKind.TREE):
            return False
        if kind != ReadKind.LIST:
            found = self._at(path)
            # An empty file may stand for one of which only the name was wanted.
            if found not in (_ABSENT, EMPTY_DIGEST):
                return False
        return self.withheld.covers(read)

    def verify(self, copy: Path, reads: Iterable[str]) -> None:
        """Raises DamagedSourcesError unless these reads find in the copy what the index says."""
        for path in {path for read in reads for path in self._concerned(read)}:
            try:
                is_sound = self._is_sound(f"{copy}/{path}", path)
            except OSError:
                is_sound = False
            if not is_sound:
                raise DamagedSourcesError(
                    f"{path} was changed or removed in its copy of the sources"
                )

    def _concerned(self, read: str) -> Iterator[str]:
        kind, _, path = read.partition(":")
        if read == WHOLE_TREE:
            yield from (*self.files, *self.links, *self.folders)
        elif kind == ReadKind.LIST:
            start = "" if path == "." else f"{path}/"
            yield from (start + name for name, _ in self._entries.get(start[:-1], ()))
        elif path in self.files or path in self.links or path in self.folders:
            yield path

    def _is_sound(self, place: str, path: str) -> bool:
        found = os.lstat(place)
        if path in self.links:
            return os.readlink(place) == self.links[path]
        if path not in self.files:
            return stat.S_ISDIR(found.st_mode)
        if self.stamps.get(path) != stamp_of(found):
            if file_digest(Path(place)) != self.files[path]:
                return False
            self.stamps[path] = stamp_of(found)
        return True

    @cached_property
    def _spellings(self) -> dict[str, str]:
        return {path.upper(): path for path in (*self.files, *self.folders)}

    def _at(self, path: str) -> str:
        if _IGNORES_CASE:
            path = self._spellings.get(path.upper(), path)
        if path in self.files:
            return self.files[path] + " executable" * (path in self.executables)
        if path in self.links:
            return f"link to {self.links[path]}"
        if path == "." or path in self.folders:
            return _FOLDER
        while path := path.rpartition("/")[0]:
            if path in self.files:
                return _BLOCKED
        return _ABSENT

    def _summary(self, kind: str, path: str) -> object:
        if kind == ReadKind.LIST:
            return self._at(path), self._entries.get("" if path == "." else path)
        if kind == ReadKind.LIKE:
            folder, _, pattern = path.rpartition("/")
            entries = self._entries.get(folder, ())
            alike = [e for e in entries if (e[0][0], len(e[0])) == (pattern[:1], len(pattern))]
            return self._at(path) == _BLOCKED, alike
        return self.digest, sorted(self.folders)

    @cached_property
    def _entries(self) -> dict[str, list[tuple[str, bool]]]:
        """Lists each folder's names, and says which are folders."""
        entries = defaultdict(list)
        for path in sorted((*self.files, *self.links, *self.folders)):
            folder, _, name = path.rpartition("/")
            entries[folder].append((name, path in self.folders))
        return dict(entries)


def stamp_of(found: os.stat_result) -> Stamp:
    return found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns


def is_executable(mode: int) -> bool:
    """Windows makes the bit up from a file's name, so there it means nothing."""
    return os.name != "nt" and bool(mode & stat.S_IXUSR)


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogateescape")).hexdigest()
