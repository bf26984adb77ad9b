"""The names and digests of a source tree, from which one can tell what any read would find."""

import hashlib
import os
from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Self

from workers.digests import file_digest
from workers.model.reads import ReadKind

_IGNORES_CASE = os.name == "nt"
_FOLDER, _ABSENT, _BLOCKED = "folder", "absent", "beneath a file"


class SourceIndex:
    """A tree of regular files and folders. Paths are from its root, with forward slashes."""

    def __init__(self, files: Mapping[str, str], folders: Iterable[str] = ()) -> None:
        """`files` gives each one's SHA-256. Only empty folders need to be among `folders`."""
        self.files = files
        self.folders: set[str] = set()
        for folder in (*folders, *(path.rpartition("/")[0] for path in files)):
            while folder and folder not in self.folders:
                self.folders.add(folder)
                folder = folder.rpartition("/")[0]
        self._answers: dict[str, str] = {}

    @classmethod
    def of_folder(cls, root: Path) -> Self:
        files, folders = {}, []
        for top, _, names in os.walk(root):
            folder = Path(top).relative_to(root).as_posix()
            folders += [folder] * (folder != ".")
            for name in names:
                files[name if folder == "." else f"{folder}/{name}"] = file_digest(Path(top, name))
        return cls(files, folders)

    @cached_property
    def digest(self) -> str:
        """Covers the files' names and contents, and not the empty folders."""
        return _digest("".join(f"{path}\0{each}\n" for path, each in sorted(self.files.items())))

    def found_by(self, reads: Iterable[str]) -> str:
        """Digests the reads with what each finds. Two trees that agree in this are one to them."""
        return _digest("".join(f"{read}\0{self._answer(read)}\0" for read in reads))

    def _answer(self, read: str) -> str:
        kind, _, path = read.partition(":")
        if kind in (ReadKind.OPEN, ReadKind.STAT):
            return self._at(path)
        if read not in self._answers:
            self._answers[read] = _digest(repr(self._summary(kind, path)))
        return self._answers[read]

    @cached_property
    def _spellings(self) -> dict[str, str]:
        return {path.upper(): path for path in (*self.files, *self.folders)}

    def _at(self, path: str) -> str:
        if _IGNORES_CASE:
            path = self._spellings.get(path.upper(), path)
        if path in self.files:
            return self.files[path]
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
        for path in sorted((*self.files, *self.folders)):
            folder, _, name = path.rpartition("/")
            entries[folder].append((name, path in self.folders))
        return dict(entries)


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogateescape")).hexdigest()
