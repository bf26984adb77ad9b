"""Turns the paths that a run named into its reads, in the form that `workers.model.reads` gives."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

OPEN, STAT, LIST = "open", "stat", "list"
EXECUTE, WRITE = "execute", "write"
CREATE = "create"
"""The call fails if the name is taken, as it must for a temporary file."""
MOVE = "move"
"""The name is renamed, linked or removed, and with it all that is beneath."""

Accesses = set[tuple[str, bytes]]
"""Each has its kind and an absolute path, as the run spelt it."""

_DETOUR = re.compile(r"/(proc|dev)/(.*/)?(cwd|root|fd/\d+)/.")
_NO_FILES = ("/proc/", "/dev/", "/sys/", "/etc/ld.so.cache/")
"""The loader's cache only leads to libraries, which are then opened."""


class DetourError(Exception):
    """The run may have reached the sources by another path than their root."""


class Places:
    """Tells which paths lie in the sources, and which others are of interest."""

    def __init__(self, sources: Path, prefix: str, root: str, system: Iterable[str]) -> None:
        """`prefix` is the agent's private folder, and `system` lists folders of the machine."""
        self._sources, self._root = sources, prefix + root
        self._layout = (
            str(sources),
            prefix,
            self._root,
            tuple(f"{f.rstrip('/')}/" for f in system),
        )

    def reads(self, accesses: Accesses, made: Iterable[str]) -> list[str]:
        """Is called while the run's files are still there. The folders `made` were made for it."""
        found = {
            (kind if is_end else STAT, place)
            for kind, path in (*accesses, *_interpreters(accesses))
            for place, is_end in _places(path, self._layout)
        }
        written = {place for kind, place in found if kind in (WRITE, CREATE, MOVE)}
        temporary = {p for kind, p in found if kind is CREATE and self._was_temporary(p)}
        given, reads = {*made, ""}, set()
        for kind, place in found:
            if place.startswith("/"):
                # Only without a sandbox can it write there, and such a file is its own.
                if place not in written:
                    reads.add(f"{OPEN if kind is EXECUTE else kind}:{place}")
                continue
            outermost = next((p for p in _way(place) if p in temporary), "") if temporary else ""
            folder, slash, name = (outermost or place).rpartition("/")
            if outermost:  # Its name is random, and would give each run another identity.
                reads.add(f"like:{folder}{slash}{name[0]}{'?' * (len(name) - 1)}")
            elif kind is MOVE and (self._sources / place).is_dir():
                raise DetourError("it moves or removes a folder of the sources")
            else:
                reads.add(f"{LIST if kind is LIST else OPEN}:{place}")
            if place in written and folder not in given:
                reads.add(f"{OPEN}:{folder}")
        return sorted(reads)

    def _was_temporary(self, place: str) -> bool:
        tops = (self._root, self._sources)
        return place[0] != "/" and not any(os.path.lexists(f"{top}/{place}") for top in tops)


def _way(place: str) -> Iterator[str]:
    parts = place.split("/")
    return ("/".join(parts[:count]) for count in range(1, len(parts) + 1))


def _interpreters(accesses: Accesses) -> Iterator[tuple[str, bytes]]:
    """The kernel opens a script's interpreter with no call that we could see."""
    programs = [path for kind, path in accesses if kind is EXECUTE]
    for program in programs:
        with suppress(OSError):
            if not (path := Path(os.fsdecode(program))).is_file():
                continue
            with path.open("rb", 0) as file:
                named = re.match(rb"#![ \t]*(/[^\s\0]+)", file.read(256))
            if named and named[1] not in programs:
                programs.append(named[1])
                yield EXECUTE, named[1]


@lru_cache(maxsize=8192)
def _places(
    raw: bytes, layout: tuple[str, str, str, tuple[str, ...]]
) -> tuple[tuple[str, bool], ...]:
    """Gives the places that a path leads through, each with whether it is the path's end.

    One in the sources is from their root. `a/../b` leads through `a`, since it needs that folder.
    """
    sources, prefix, root, system = layout
    path, parts, steps = os.fsdecode(raw), list[str](), []
    for part in path.split("/"):
        if part == "..":
            steps.append(("/" + "/".join(parts), False))
            del parts[-1:]
        elif part not in ("", "."):
            parts.append(part)
    end = "/" + "/".join(parts)
    found = []
    for step, is_end in (*steps, (end, True)):
        if _DETOUR.match(step) or _DETOUR.match(path) or f"{step}/".startswith(f"{sources}/"):
            raise DetourError("it reaches files by a detour, such as /proc/self/cwd")
        if f"{step}/".startswith(f"{root}/"):
            found.append((step[len(root) + 1 :] or ".", is_end))
    ours = tuple(f"{top}/" for top in (root, prefix) if top)
    # The machine's folders may be links, so that only the machine knows where `..` leads.
    outside = end if f"{path}/".startswith(ours) or not steps else path
    is_shown = any(f"{each}/".startswith(system) for each in (outside, end))
    if is_shown and not f"{outside}/".startswith((*ours, *_NO_FILES)):
        found.append((outside, True))
    return tuple(found)
