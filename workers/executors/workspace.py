"""Prepares the folder in which a run works, and collects what it wrote, on every system.

Each system has its own way to put a private copy of the sources at the root. The agent imports this
module inside every sandbox, so it uses only the standard library. Names are from the source root.
"""

import os
import posixpath
import stat
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

_PIECE = 1 << 20
_REPARSE_POINT = 0x400
_same = os.path.normcase


class StepFiles(NamedTuple):
    """The files that one step is known to read and write."""

    inputs: Sequence[str]
    outputs: Sequence[str]
    """Their folders are made, and older files hidden. One that ends in `/` is a folder of PDBs."""
    optional: Sequence[int]
    """The places of the `outputs` that it need not write."""


class FileDates(NamedTuple):
    """How the dates of a run's files depart from their own."""

    names: Sequence[str] | None = ()
    """The files and folders of the sources that get a copy of their own. None stands for all."""
    shift: int = 0
    """The seconds by which those are made younger."""
    written: int | None = None
    """The date that all that a step wrote is given before the next step starts."""


class MissingOutputError(Exception):
    """A step did not write the output whose place among its outputs is the argument."""


class NoRoomError(Exception):
    """The outputs of a run are larger than its limit."""


class Workspace:
    """The files of one run."""

    def __init__(
        self,
        sources: Path,
        root: Path,
        directory: str,
        steps: Sequence[StepFiles],
        files: Mapping[str, bytes],
        dates: FileDates,
        room: int,
    ) -> None:
        """Plans the run. `files` are more for it to find, and `room` is for its outputs."""
        self._sources = str(sources)
        self.root = str(root)
        """Where the run's files stand. Whoever moves them says so here."""
        self._steps, self._files, self._dates, self._room = steps, files, dates, room
        self._given: dict[str, os.stat_result] = {}
        self._sent: dict[str, tuple[int, ...]] = {}
        """The files that were collected or added, each with what tells if it changes again."""
        # What is written through a link to another folder of the sources lands in that folder.
        self._places = {n: self._place(n) or n for step in steps for n in step.outputs}
        read_first, written = dict[str, str](), set[str]()
        for step in steps:
            inputs = filter(None, map(self._place, step.inputs))
            read_first |= {_same(name): name for name in inputs if _same(name) not in written}
            written |= {_same(self._places[name]) for name in step.outputs}
        old = [n for place in self._places.values() for n in _expand(self._sources, place)]
        old = [name for name in dict.fromkeys(old) if _is_file(self._source(name))]
        self.stale = [name for name in old if _same(name) not in read_first]
        """The outputs of an older build, which must be hidden."""
        copied = _all_names(self._sources) if dates.names is None else dates.names
        hidden = {*map(_same, self.stale)}
        found = {n: mode for n in copied if _same(n) not in hidden and (mode := self._mode(n))}
        self._redated = [*found]
        kept = (name for name in old if _same(name) in read_first)
        self.copied = [*dict.fromkeys([*kept, *(n for n in found if not stat.S_ISDIR(found[n]))])]
        """The files of the sources that must be the run's own."""
        inside = (n for n in read_first.values() if _is_file(self._source(n)))
        parents = map(posixpath.dirname, (*self._places.values(), *files, *inside, *self.copied))
        folders = (n for n in found if stat.S_ISDIR(found[n]))
        own = (self._place(f"{directory}/") or directory, *parents, *folders)
        self.folders = sorted({above for folder in own for above in _with_parents(folder)})
        """The folders that must be there and writable, each after its parent. The root is `.`."""

    def path(self, name: str) -> Path:
        # With `/`, a name such as `D:x` would lead to another drive.
        return Path(f"{self.root}/{name}")

    def add_files(self) -> None:
        """Adds the run's own files, once the folders are made and the stale files hidden."""
        shift = self._dates.shift * 10**9
        for name, content in self._files.items():
            if not name.endswith("/"):
                self.path(name).write_bytes(content)
                if is_program(content):
                    self.path(name).chmod(0o755)
                self._set_date(name, os.lstat(self._sources).st_mtime_ns + shift)
                self._sent[_same(name)] = _mark(self.path(name).lstat())

    def set_dates(self) -> None:
        """Is the last step before the run."""
        shift = self._dates.shift * 10**9
        for name in dict.fromkeys((*self._redated, *self.folders)) if self._redated else ():
            source = self._source(name)
            self._set_date(name, (source or os.lstat(self._sources)).st_mtime_ns + shift)
            self._given[_same(name)] = os.lstat(f"{self.root}/{name}")

    def collect(self, number: int, touched: Iterable[str]) -> Iterator[tuple[str, int | None]]:
        """Yields the name of each file that a step wrote, and its place among the step's outputs.

        The declared ones come first. `touched` holds at least all names written to so far. Raises
        MissingOutputError or NoRoomError.
        """
        step = self._steps[number]
        others = {_same(name): name for name in touched if self._is_new(name)}
        files: dict[str, int | None] = {}
        for index, declared in enumerate(step.outputs):
            place = self._places[declared]
            names = [name for name in _expand(self.root, place) if self._is_plain(name)]
            names = [name for name in names if name == place or _same(name) in others]
            if not names and index not in step.optional:
                raise MissingOutputError(index)
            files |= {declared if name == place else name: index for name in names}
        for name in files:
            others.pop(_same(self._places.get(name, name)), None)
        for name, output in (files | dict.fromkeys(sorted(others.values()))).items():
            place = self._places.get(name, name)
            self._room -= os.lstat(f"{self.root}/{place}").st_size
            if self._room < 0:
                raise NoRoomError
            yield name, output
            if self._dates.written is not None:
                self._set_date(place, self._dates.written * 10**9)
            self._sent[_same(place)] = _mark(os.lstat(f"{self.root}/{place}"))

    def pieces(self, name: str) -> Iterator[bytes]:
        """Yields the contents of a file that `collect` has named, or says where a link points."""
        path = f"{self.root}/{self._places.get(name, name)}"
        make_readable(path)
        yield from _pieces(path)

    def was_collected(self, name: str) -> bool:
        return _same(name) in self._sent

    def size_of(self, touched: Iterable[str]) -> int:
        """Gives the size of all that the run has written and that has not been collected."""
        return sum(self.path(name).lstat().st_size for name in touched if self._is_new(name))

    def _is_new(self, name: str) -> bool:
        """Tells whether a file or a link has been written since it was given or collected."""
        found, given = self._found(name), self._given.get(_same(name))
        if not found or (given and _mark(given) == _mark(found)):
            return False
        if not (is_link(found) or self._is_plain(name)):
            return False
        if self.was_collected(name):
            return self._sent[_same(name)] != _mark(found)
        given = given or self._source(name)
        if not given or (given.st_size, given.st_mtime_ns) != (found.st_size, found.st_mtime_ns):
            return True
        # All the sources may have one date, which `cp -p` carries from one to another.
        pairs = zip(_pieces(f"{self._sources}/{name}"), self.pieces(name), strict=False)
        return name in self.stale or any(old != new for old, new in pairs)

    def _is_plain(self, name: str) -> bool:
        """Tells whether it is a regular file that is reached through no link."""
        *folders, found = map(self._found, _with_parents(name))
        is_direct = all(folder and not is_link(folder) for folder in folders)
        return bool(is_direct and found and stat.S_ISREG(found.st_mode) and not is_link(found))

    def _place(self, name: str) -> str | None:
        """Follows the sources' links in a name's folders. Gives None if they leave the root."""
        folder, _, last = name.rpartition("/")
        if not any(s and is_link(s) for s in map(self._source, _with_parents(folder)[1:])):
            return name
        real = Path(os.path.realpath(f"{self._sources}/{folder}"))
        if not real.is_relative_to(self._sources):
            return None
        return f"{real.relative_to(self._sources).as_posix()}/{last}".removeprefix("./") or "./"

    def _mode(self, name: str) -> int:
        """Gives the mode of a name in the sources that leads through no link, and otherwise 0."""
        found = self._source(name)
        return found.st_mode if found and self._place(name) == name else 0

    def _set_date(self, name: str, nanoseconds: int) -> None:
        path, date = f"{self.root}/{name}", (nanoseconds, nanoseconds)
        with suppress(PermissionError):  # A container's root folder is not ours.
            if os.name != "nt":
                os.utime(path, ns=date, follow_symlinks=False)
            elif not is_link(os.lstat(path)):
                os.utime(path, ns=date)

    def _source(self, name: str) -> os.stat_result | None:
        return _status(f"{self._sources}/{name}")

    def _found(self, name: str) -> os.stat_result | None:
        return _status(f"{self.root}/{name}")


def is_link(found: os.stat_result) -> bool:
    """Counts the junctions of Windows too."""
    attributes: int = getattr(found, "st_file_attributes", 0)
    return stat.S_ISLNK(found.st_mode) or bool(attributes & _REPARSE_POINT)


def is_program(content: bytes) -> bool:
    """Tells whether a file that comes with no mode should be executable."""
    return content.startswith((b"#!", b"\x7fELF"))


def make_readable(name: Path | str, folder: int | None = None) -> int:
    """Gives the owner the right to read a file or to list a folder, and returns its mode."""
    mode = os.lstat(name, dir_fd=folder).st_mode
    needed = 0o500 if stat.S_ISDIR(mode) else 0o400
    if mode & needed != needed:
        os.chmod(name, mode | needed, dir_fd=folder)
    return mode


def _status(path: str) -> os.stat_result | None:
    try:
        return os.lstat(path)
    except OSError:
        return None


def _is_file(found: os.stat_result | None) -> bool:
    return found is not None and not stat.S_ISDIR(found.st_mode)


def _mark(found: os.stat_result) -> tuple[int, ...]:
    return found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns


def _pieces(path: str) -> Iterator[bytes]:
    if is_link(os.lstat(path)):
        # As `bitcode.wording.link_contents`, which the agent cannot import. pathlib would make one
        # target of `./f` and `f/`.
        yield b"(a link to %b)" % os.fsencode(os.readlink(path))
        return
    with open(path, "rb", 0) as file:
        while data := file.read(_PIECE):
            yield data


def _with_parents(name: str) -> list[str]:
    """Gives `.`, `a` and `a/b` for `a/b`."""
    parts = [part for part in name.split("/") if part not in ("", ".")]
    return [".", *("/".join(parts[:count]) for count in range(1, len(parts) + 1))]


def _expand(top: str, name: str) -> list[str]:
    """Gives the files that an output stands for. In a folder, the compiler names its PDB."""
    if not name.endswith("/"):
        return [name]
    return sorted(name.removeprefix("./") + p.name for p in Path(f"{top}/{name}").glob("*.pdb"))


def _all_names(top: str) -> Iterator[str]:
    for folder, folders, files in os.walk(top):
        start = f"{folder[len(top) + 1 :].replace(os.sep, '/')}/".lstrip("/")
        yield from (start + name for name in sorted((*folders, *files)))
        folders.sort()
