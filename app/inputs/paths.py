"""Paths as commands write them, which may be another machine's, and patterns that match them."""

import os
import posixpath
import re
from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path

ABSOLUTE = re.compile(r"[/\\]|[A-Za-z]:[/\\]")


def joined(directory: str, path: str) -> str:
    path = path.replace("\\", "/")
    return posixpath.normpath(path if ABSOLUTE.match(path) else f"{directory}/{path}")


def exists(path: str | Path) -> bool:
    """Unlike `Path.exists`, this never raises for a name that is too long or unreadable."""
    return os.path.exists(path)  # noqa: PTH110


def below(folder: str, path: str) -> str | None:
    """Gives the rest of a path that lies in the folder, and None for one that does not."""
    head = f"{folder.rstrip('/')}/"
    start = f"{path}/"[: len(head)]
    windows = folder[1:2] == ":" or folder.startswith("//")
    if start == head or (windows and start.lower() == head.lower()):
        return path[len(head) :] or "."
    return None


def as_on_disk(path: Path) -> Path:
    """Gives an absolute path the letter case of the files that Windows would open for it."""
    if exists(path):
        return path
    here = Path(path.anchor)
    for part in path.parts[1:]:
        if not exists(here / part) and exists(here) and os.access(here, os.R_OK) and here.is_dir():
            alike = (entry.name for entry in here.iterdir() if entry.name.lower() == part.lower())
            part = min(alike, default=part)
        here /= part
    return here


def former_place(root: Path, path: str) -> str | None:
    """Says where the root stood on the machine that wrote a path, if the path's end is in it."""
    parts = path.split("/")
    for at in range(1, len(parts)):
        if any(parts[:at]) and exists(as_on_disk(root.joinpath(*parts[at:]))):
            return "/".join(parts[:at])
    return None


class PathPatterns:
    """A pattern names a file or a folder above it. One with no slash matches at any depth."""

    def __init__(self, patterns: Sequence[str]) -> None:
        self._patterns = [posixpath.normpath(pattern.replace("\\", "/")) for pattern in patterns]

    def match(self, path: str) -> bool:
        parts = path.split("/")
        return any(
            fnmatchcase("/".join(parts[: at + 1]), pattern)
            or ("/" not in pattern and fnmatchcase(part, pattern))
            for pattern in self._patterns
            for at, part in enumerate(parts)
        )
