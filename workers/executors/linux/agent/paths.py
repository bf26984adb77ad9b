"""Turns the paths that a run named into its reads, in the form that `workers.model.reads` gives."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache, lru_cache
from pathlib import Path

from workers.trace.watcher import CREATE, EXECUTE, LINK, LIST, MOVE, OPEN, STAT, WRITE, Accesses

_DETOUR = re.compile(r"/(proc|dev)/(.*/)?(cwd|root|fd/\d+)/.")
_NO_FILES = ("/proc/", "/dev/", "/sys/", "/opt/shaderaudit/", "/etc/ld.so.cache/")
"""The loader's cache only leads to libraries, which are then opened."""
_FAKETIME_SETTINGS = (b"/.faketimerc", b"/etc/faketimerc")
_WRITES = (WRITE, CREATE, MOVE, LINK)
_MAX_LINKS = 40
"""The kernel follows no more on the way to one file."""

_MAX_SETTLED = 20_000

Access = tuple[str, bytes]

_ELSEWHERE = ""
"""Stands for a place that is reached by a detour, and may be any."""


class Places:
    """Tells which of one run's paths lie in the sources, and which others are of interest."""

    def __init__(self, sources: Path, prefix: str, root: str, system: Iterable[str]) -> None:
        """`prefix` is the agent's private folder, and `system` lists folders of the machine."""
        self.detour = ""
        """Why the run may have read files that its paths do not tell."""
        self._sources, self._prefix, self._root = str(sources), prefix, prefix + root
        self._system = tuple(f"{folder.rstrip('/')}/" for folder in system)
        self._writable = (f"{self._root}/", f"{prefix}/tmp/")
        self._links: dict[str, str] = {}

    def reads(self, accesses: Accesses, made: Iterable[str]) -> tuple[list[str], list[str]]:
        """Gives the reads, and the lookups that failed.

        It is called while the run's files are still there. The folders `made` were made for it.
        """
        given, reads, absent = {*made, ""}, set[str](), set[str]()
        # Most lookups are the same in every run, and in the part of a sandbox that never changes.
        settled = _settled(self._root, self._system)
        accesses = accesses.union(_interpreters(accesses))
        rest = [each for each in accesses.difference(settled) if not self._settle(each, settled)]
        for read, failure in map(settled.__getitem__, accesses.difference(rest)):
            reads.add(read)
            absent.add(failure)
        found = self._uses(rest)
        written = {place for kind, place in found if kind in _WRITES}
        temporary = {p for kind, p in found if kind is CREATE and self._was_temporary(p)}
        for kind, place in found:
            if place.startswith("/"):
                if place in written:  # It is a temporary file, or there is no sandbox.
                    continue
                read = f"{OPEN if kind is EXECUTE else kind}:{place}"
                if self._is_shown(place):
                    reads.add(read)
                if self._machine_lacks(place) and not (written and _is_under(place, written)):
                    absent.add(read.replace(self._prefix, "", 1))
                continue
            outermost = next((p for p in _way(place) if p in temporary), "") if temporary else ""
            folder, slash, name = (outermost or place).rpartition("/")
            if outermost:  # Its name is random, and would give each run another identity.
                reads.add(f"like:{folder}{slash}{name[0]}{'?' * (len(name) - 1)}")
            elif kind is MOVE and (Path(self._sources, place)).is_dir():
                self.detour = "it moves or removes a folder of the sources"
            else:
                reads.add(f"{LIST if kind is LIST else OPEN}:{place}")
            if place in written and folder not in given:
                reads.add(f"{OPEN}:{folder}")
                place = folder
            if not _is_under(place, written) and self._was_temporary(place):
                absent.add(f"{OPEN}:{place}")
        return sorted(reads - {""}), sorted(absent - {""})

    def _settle(self, access: Access, settled: dict[Access, tuple[str, str]]) -> bool:
        """Notes a lookup as a read and as a failure, where it is either, unless that may change."""
        kind, path = access[0], os.fsdecode(access[1])
        if access[1].endswith(_FAKETIME_SETTINGS):  # It is we who make it look for those.
            settled[access] = "", ""
            return True
        if self._prefix or kind in _WRITES or self._may_hold_links(path):
            return False
        places = _places(path, self._sources, self._prefix, self._root)
        is_plain = len(places) == 1 and places[0][0].startswith("/")
        if (
            not is_plain
            or self._may_hold_links(path := places[0][0])
            or len(settled) >= _MAX_SETTLED
        ):
            return False
        read = f"{OPEN if kind is EXECUTE else kind}:{path}"
        settled[access] = read * self._is_shown(path), read * (not os.path.lexists(path))
        return True

    def _uses(self, accesses: Iterable[Access]) -> set[tuple[str, str]]:
        """Gives each place that a path leads to or through, with what was done there."""
        found = set()
        for kind, raw in accesses:
            path = os.fsdecode(raw)
            links, path = self._follow(path, kind) if self._may_hold_links(path) else ((), path)
            for use, each in (*((OPEN, link) for link in links), (kind, path)):
                for place, is_end in _places(each, self._sources, self._prefix, self._root):
                    found.add((use if is_end else STAT, place))
        for kind, place in found:
            if place is _ELSEWHERE:
                self.detour = "it reaches files by a detour, such as /proc/self/cwd"
            elif self._is_lost_link(kind, place, found):
                self.detour = "it removes or replaces a symbolic link"
        return {use for use in found if use[1] is not _ELSEWHERE}

    def _is_lost_link(self, kind: str, place: str, found: set[tuple[str, str]]) -> bool:
        """Tells whether a link stood here whose target can no longer be read."""
        if kind is LINK:
            path = place if place.startswith("/") else f"{self._root}/{place}"
            return (MOVE, place) in found or not self._target(path)
        return kind is MOVE and place[0] != "/" and Path(self._sources, place).is_symlink()

    def _may_hold_links(self, path: str) -> bool:
        """The links of the machine are left to whoever digests what the reads found."""
        return path.startswith(self._writable)

    def _follow(self, path: str, kind: str) -> tuple[list[str], str]:
        """Gives the links on a path's way, and the path spelt without them."""
        links, parts, at, here = list[str](), path.split("/"), 0, ""
        end_is_followed = kind not in (CREATE, MOVE, LINK)
        while at < len(parts) and len(links) < _MAX_LINKS:
            part, at = parts[at], at + 1
            if part == "..":
                here = here.rpartition("/")[0]
            elif part not in ("", "."):
                folder, here = here, f"{here}/{part}"
                is_followed = self._may_hold_links(here) and (at < len(parts) or end_is_followed)
                if is_followed and (target := self._target(here)):
                    links.append("/".join(parts[:at]))
                    start = target if target.startswith("/") else f"{folder}/{target}"
                    parts, at, here = [*start.split("/"), *parts[at:]], 0, ""
        return links, "/".join(parts)

    def _target(self, path: str) -> str:
        if path not in self._links:
            try:
                self._links[path] = os.readlink(path)
            except OSError:
                self._links[path] = ""
        return self._links[path]

    def _was_temporary(self, place: str) -> bool:
        """Tells whether a name in the root was there neither before the run nor after it."""
        tops = (self._sources, self._root)
        return place[0] != "/" and not any(os.path.lexists(f"{top}/{place}") for top in tops)

    def _machine_lacks(self, path: str) -> bool:
        # With no sandbox, only what lies beside the root is hidden.
        return path.startswith(f"{self._prefix}/") and not os.path.lexists(path)

    def _is_shown(self, path: str) -> bool:
        spellings = (f"{path}/", f"{os.path.normpath(path)}/")
        is_ours = bool(self._prefix) and spellings[0].startswith(f"{self._prefix}/")
        return not is_ours and any(spelling.startswith(self._system) for spelling in spellings)


@cache
def _settled(root: str, system: tuple[str, ...]) -> dict[Access, tuple[str, str]]:
    """Gives what earlier runs with this root and these folders of the machine have found out."""
    return {}


def _way(place: str) -> Iterator[str]:
    parts = place.split("/")
    return ("/".join(parts[:count]) for count in range(1, len(parts) + 1))


def _is_under(place: str, tops: set[str]) -> bool:
    while place and place not in tops:
        place = place.rpartition("/")[0]
    return bool(place)


def _interpreters(accesses: Accesses) -> Iterator[Access]:
    """The kernel opens a script's interpreter with no call that we could see."""
    programs = [path for kind, path in accesses if kind is EXECUTE]
    for program in programs:
        with suppress(OSError):
            if not os.path.isfile(program):
                continue
            with open(program, "rb", 0) as file:
                named = re.match(rb"#![ \t]*(/[^\s\0]+)", file.read(256))
            if named and named[1] not in programs:
                programs.append(named[1])
                yield EXECUTE, named[1]


@lru_cache(maxsize=8192)
def _places(path: str, sources: str, prefix: str, root: str) -> tuple[tuple[str, bool], ...]:
    """Gives the places that a path leads through, each with whether it is the path's end.

    One in the sources is from their root. `a/../b` leads through `a`, since it needs that folder.
    """
    parts, steps = list[str](), []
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
            return ((_ELSEWHERE, True),)
        if f"{step}/".startswith(f"{root}/"):
            found.append((step[len(root) + 1 :] or ".", is_end))
    ours = tuple(f"{top}/" for top in (root, prefix) if top)
    # The machine's folders may be links, so that only the machine knows where `..` leads.
    outside = end if f"{path}/".startswith(ours) or not steps else path
    if not f"{outside}/".startswith((f"{root}/", *_NO_FILES)):
        found.append((outside, True))
    return tuple(found)
