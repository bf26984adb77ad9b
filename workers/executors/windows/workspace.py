"""Gives each run a pristine copy of the sources at its build's path.

Windows cannot show a folder at another path to one process alone. So a private copy is moved to
the build's path for the length of a run, and afterwards moved back and mended.
"""

import hashlib
import os
import shutil
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import gettempdir
from typing import NamedTuple

from tenacity import retry, retry_if_exception_type, stop_after_delay, wait_exponential

from workers.executors.workspace import Workspace, is_link
from workers.stop import StoppedError, StopSignal

assert sys.platform == "win32"

from workers.executors.windows.kernel import mutex  # noqa: E402

_PREFIX = "shaderaudit-run-"

# Virus scanners and indexers open new files for a moment, which blocks a move or a removal.
_patiently = retry(
    retry=retry_if_exception_type(PermissionError),
    wait=wait_exponential(0.005, max=0.5),
    stop=stop_after_delay(20),
    reraise=True,
)


class FileMark(NamedTuple):
    """What tells whether a file has been written to. All folders have the same."""

    size: int
    time: int
    attributes: int


_FOLDER = FileMark(-1, 0, 0)


def run_folder(key: str) -> Path:
    """Gives the folder that holds the root and the temporary files of the build with this key."""
    return Path(gettempdir()).resolve() / f"{_PREFIX}{key}"


@contextmanager
def occupy(folder: Path, stop: StopSignal) -> Iterator[None]:
    """Waits until no other run of this build is under way, and makes its folder, empty."""
    with mutex(_lock_name(folder), stop.is_set) as held:
        if not held:
            raise StoppedError
        remove(folder)
        folder.mkdir()
        try:
            yield
        finally:
            remove(folder)


def sweep() -> None:
    """Removes the folders of runs whose process was killed."""
    for folder in run_folder("").parent.glob(f"{_PREFIX}*"):
        with suppress(OSError), mutex(_lock_name(folder), lambda: True) as held:
            if held:
                shutil.rmtree(folder)


def _lock_name(folder: Path) -> str:
    return _PREFIX + hashlib.sha256(os.fsencode(str(folder).upper())).hexdigest()


class SourceCopy:
    """A copy of the sources, for one run at a time. Names are from its root."""

    def __init__(self, sources: Path, home: Path) -> None:
        self.sources, self.home = sources, home
        self.is_pristine = True
        shutil.copytree(sources, home, dirs_exist_ok=True)
        self._pristine = _scan(home)

    @contextmanager
    def fresh(self, plan: Workspace) -> Iterator[None]:
        """Puts the sources at the root, as a run's plan wants them."""
        root = Path(plan.root)
        root.parent.mkdir(parents=True, exist_ok=True)
        self.is_pristine = False
        _move(self.home, root)
        try:
            yield
        finally:
            _move(root, self.home)
        self._restore(plan)
        self.is_pristine = True

    def prepare(self, plan: Workspace) -> None:
        for folder in plan.folders:
            plan.path(folder).mkdir(exist_ok=True)
        for name in plan.stale:
            remove(plan.path(name))
        plan.add_files()
        plan.set_dates()

    def touched(self, root: Path) -> list[str]:
        """Gives the files that are no longer as in the sources."""
        found = _scan(root).items()
        return [name for name, mark in found if mark not in (_FOLDER, self._pristine.get(name))]

    def _restore(self, plan: Workspace) -> None:
        found = _scan(self.home)
        # A file whose date was pinned has that of the one that it replaced, and maybe its size.
        intact = {
            name
            for name, mark in found.items()
            if mark == self._pristine.get(name) and not plan.was_collected(name)
        }
        for name in sorted(found.keys() - intact, reverse=True):
            remove(self.home / name)
        for name in sorted(self._pristine.keys() - intact):
            if self._pristine[name] == _FOLDER:
                (self.home / name).mkdir()
            else:
                shutil.copy2(self.sources / name, self.home / name)
                self._pristine[name] = _mark((self.home / name).lstat())


def _mark(found: os.stat_result) -> FileMark:
    telling = stat.FILE_ATTRIBUTE_REPARSE_POINT | stat.FILE_ATTRIBUTE_READONLY
    attributes = found.st_file_attributes & telling
    if stat.S_ISDIR(found.st_mode) and not attributes & stat.FILE_ATTRIBUTE_REPARSE_POINT:
        return _FOLDER
    return FileMark(found.st_size, found.st_mtime_ns, attributes)


def _scan(top: Path) -> dict[str, FileMark]:
    """Lists a tree without opening any file, since Windows keeps their marks in each folder."""
    found, folders = {}, [""]
    for folder in folders:
        with os.scandir(top / folder) as entries:
            for entry in entries:
                mark = found[folder + entry.name] = _mark(entry.stat(follow_symlinks=False))
                if mark == _FOLDER:
                    folders.append(f"{folder}{entry.name}/")
    return found


@_patiently
def _move(old: Path, new: Path) -> None:
    old.rename(new)


@_patiently
def remove(path: Path) -> None:
    """Removes whatever is there, even if it is read-only, and follows no link."""
    _remove(path)


def _remove(path: Path) -> None:
    with suppress(FileNotFoundError):
        if is_link(path.lstat()):
            return path.unlink()
        path.chmod(stat.S_IWRITE)
        if not path.is_dir():
            return path.unlink()
        for entry in path.iterdir():
            _remove(entry)
        path.rmdir()
    return None
