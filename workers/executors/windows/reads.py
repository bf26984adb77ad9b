"""Turns what a compiler says that it read into reads, as `workers.model.reads` has them.

Windows has no watcher. A library's driver notes every lookup, and an executable is asked for its
list of dependencies.
"""

import ntpath
import re
from collections.abc import Iterable
from pathlib import PureWindowsPath

from workers.model.reads import ReadKind

# A short name such as LIGHTI~1.H, or a stream of a file, which no listing of the sources has.
_ALIAS = re.compile(r"~\d|:|[. ](/|$)")


def reads_of(
    paths: Iterable[str], root: PureWindowsPath, kind: ReadKind = ReadKind.OPEN
) -> list[str] | None:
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
        reads.add(f"{kind}:{place}")
    return sorted(reads)


def folders_searched(files: Iterable[str], search_path: Iterable[str]) -> set[str]:
    """Gives the folders in which a new file could take the place of one of these.

    A list of dependencies leaves out the lookups that failed, so the names in all these folders
    stand for them. All paths are absolute.
    """
    folders = {PureWindowsPath(ntpath.normpath(file)).parent for file in files}
    bases = folders | {PureWindowsPath(ntpath.normpath(folder)) for folder in search_path}
    # `#include "sub/a.h"` is sought in the folder `sub` of every base.
    inner = {f.relative_to(above) for f in folders for above in (f, *f.parents) if above in bases}
    return {str(base / each) for base in bases for each in inner}
