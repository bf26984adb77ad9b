"""Turns the paths that a driver looked up into reads, as `workers.model.reads` has them."""

import ntpath
import re
from collections.abc import Iterable
from pathlib import PureWindowsPath

from workers.model.reads import ReadKind

# A short name such as LIGHTI~1.H, or a stream of a file, which no listing of the sources has.
_ALIAS = re.compile(r"~\d|:|[. ](/|$)")


def reads_of(paths: Iterable[str], root: PureWindowsPath) -> list[str] | None:
    """Takes absolute paths, and gives None if one may be a source under another name."""
    reads = set()
    for path in map(PureWindowsPath, map(ntpath.normpath, paths)):
        if path.is_relative_to(root):
            place = path.relative_to(root).as_posix()
            if place != "." and _ALIAS.search(place):
                return None
        elif root.parent.name.lower() in str(path).lower() and path.drive.startswith("\\"):
            return None
        else:
            # A read of the machine starts with a slash, and Windows knows this spelling too.
            place = path.as_posix() if path.drive.startswith("\\") else f"//?/{path.as_posix()}"
        reads.add(f"{ReadKind.OPEN}:{place}")
    return sorted(reads)
