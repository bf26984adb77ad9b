"""Gives each build pristine sources that it may write beside, whatever the last one did."""

import errno
import fcntl
import os
import stat
import struct
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from workers.executors.workspace import Workspace, make_readable
from workers.trace import linux

_MAX_FILES = 100_000
_EVENT = struct.Struct("iIII")
# IN_MODIFY, IN_ATTRIB, IN_CLOSE_WRITE, IN_MOVED_FROM, IN_MOVED_TO, IN_CREATE and IN_DELETE.
_CHANGES = 0x3CE


class Overlay:
    """Mounts a new, empty layer over the sources for each build."""

    def __init__(self, sources: Path, root: Path, size: int) -> None:
        self._sources, self._root, self._size = sources, root, size
        self._upper = -1

    @contextmanager
    def fresh(self, plan: Workspace, *, other_inodes: bool = False) -> Iterator[None]:
        """Puts the sources at the root, as a run's plan wants them."""
        root = str(self._root)
        linux.mount("tmpfs", root, f"size={self._size},nr_inodes={_MAX_FILES}")
        try:
            if other_inodes:
                _use_up_inodes(self._root)
            self._prime(f"{root}/upper", plan)
            os.mkdir(f"{root}/work")
            # By relative names, since the root's path may hold a comma or a colon.
            os.chdir(root)
            self._upper = os.open("upper", os.O_RDONLY)
            layers = f"lowerdir={self._sources},upperdir=upper,workdir=work"
            linux.mount("overlay", root, f"{layers},userxattr")
            try:
                plan.add_files()
                plan.set_dates()
                yield
            finally:
                os.close(self._upper)
                linux.unmount(root)
        finally:
            linux.unmount(root)

    def touched(self, root: Path) -> Iterator[str]:
        """Yields at least the names that the build has written to so far."""
        return _files_in(".", self._upper)

    def _prime(self, upper: str, plan: Workspace) -> None:
        # The kernel will not copy up what another user owns, as the sources may be under root.
        for folder in ("", *(folder for folder in plan.folders if folder != ".")):
            if os.path.isfile(f"{self._sources}/{folder}"):
                raise NotADirectoryError(f"{folder} is a file, so no output can go inside it")
            os.mkdir(f"{upper}/{folder}")
        for name in plan.stale:
            os.mknod(f"{upper}/{name}", stat.S_IFCHR)  # Device 0:0 hides the file beneath.
        for name in plan.copied:
            _copy_file(f"{self._sources}/{name}", f"{upper}/{name}")
        for folder in plan.folders:
            with suppress(FileNotFoundError):
                _copy_times(f"{self._sources}/{folder}", f"{upper}/{folder}")


class Copy:
    """Copies the sources once, and after each build puts back what inotify says it touched."""

    def __init__(self, sources: Path, root: Path) -> None:
        self._sources, self._root = sources, root
        self._watched: dict[int, Path] = {}
        self._changes: int | None = None
        self._seen: set[Path] | None = None
        """The names that are no longer as in the sources, or None if any may be."""

    @contextmanager
    def fresh(self, plan: Workspace, *, other_inodes: bool = False) -> Iterator[None]:
        """Puts the sources at the root, as a run's plan wants them."""
        if self._seen is None:
            if other_inodes:
                _use_up_inodes(self._root)
            self._copy_all()
        try:
            for folder in map(self._root.joinpath, plan.folders):
                if folder.is_symlink():  # It leaves the root, where nothing may be written.
                    folder.unlink()
                folder.mkdir(exist_ok=True)
            for name in plan.stale:
                (self._root / name).unlink()
            plan.add_files()
            self._touched_so_far()
            plan.set_dates()
            self._touched()  # A new copy would change the order of its folder, and is not needed.
            yield
        finally:
            self._restore(plan)

    def touched(self, root: Path) -> Iterator[str]:
        """Yields at least the names that the build has written to so far."""
        touched = self._touched_so_far()
        for top in [Path()] if touched is None else sorted(touched):
            is_folder = (root / top).is_dir() and not (root / top).is_symlink()
            inside = _files_in(str(root / top)) if is_folder else [str(root / top)]
            yield from (str(Path(path).relative_to(root)) for path in inside)

    def _touched_so_far(self) -> set[Path] | None:
        touched = self._touched()
        self._seen = None if touched is None or self._seen is None else self._seen | touched
        return self._seen

    def _restore(self, plan: Workspace) -> None:
        if (touched := self._touched_so_far()) is None:
            return
        # In this order a folder is back in place before anything inside it is looked at.
        for name in sorted(touched):
            remove(self._root / name)
            self._copy(name)
        for name in {*(n.parent for n in touched), *map(Path, (*plan.copied, *plan.folders))}:
            with suppress(FileNotFoundError, NotADirectoryError):
                _copy_times(self._sources / name, self._root / name)
        self._touched()
        self._seen = set()

    def _touched(self) -> set[Path] | None:
        """The names changed since the last call, or None if that is not known."""
        if self._changes is None:
            return None
        touched = set()
        with suppress(BlockingIOError):
            while events := os.read(self._changes, 1 << 16):
                at = 0
                while at < len(events):
                    watch, _, _, length = _EVENT.unpack_from(events, at)
                    at += _EVENT.size + length
                    name = os.fsdecode(events[at - length : at].rstrip(b"\0"))
                    # An overflow of the queue has no watch, and counts as a change of the root.
                    touched.add(self._watched.get(watch, Path()) / name)
        return None if Path() in touched else touched

    def _copy_all(self) -> None:
        self._stop_watching()
        with suppress(OSError):  # A container's root folder is not ours.
            self._root.chmod(0o755)
        for entry in self._root.iterdir():
            remove(entry)
        with suppress(OSError):
            self._changes = linux.call("inotify_init1", os.O_NONBLOCK | os.O_CLOEXEC)
        self._copy(Path())
        self._touched()
        self._seen = set()

    def _copy(self, name: Path) -> None:
        source, target = self._sources / name, self._root / name
        if source.is_symlink() or source.is_file():
            _copy_file(source, target)
        elif source.is_dir():
            target.mkdir(exist_ok=True)
            for entry in source.iterdir():
                self._copy(name / entry.name)
            _copy_times(source, target)
            self._watch(name)

    def _watch(self, folder: Path) -> None:
        if self._changes is not None:
            try:
                path = str(self._root / folder)
                self._watched[linux.call("inotify_add_watch", self._changes, path, _CHANGES)] = (
                    folder
                )
            except OSError:  # Past the system's limit on watches, each build gets a new copy.
                self._stop_watching()

    def _stop_watching(self) -> None:
        if self._changes is not None:
            os.close(self._changes)
        self._changes = None
        self._watched.clear()


class Scratch:
    """The folder for temporary files, in which a toolchain may also be mounted."""

    def __init__(self, top: Path) -> None:
        self._kept: dict[Path, set[str]] = {}
        folders = [top]
        for folder in folders:
            entries = list(folder.iterdir())
            self._kept[folder] = {entry.name for entry in entries}
            folders += (entry for entry in entries if entry.is_dir() and not entry.is_mount())

    def empty(self) -> list[str]:
        """Removes what a build left there, and gives the names."""
        left = []
        for folder, kept in self._kept.items():
            with suppress(OSError):
                folder.chmod(0o755)
            for name in {*os.listdir(folder)} - kept:
                remove(folder / name)
                left.append(name)
        return left


class PrivateFolder:
    """Without a mount namespace, the one way to give each run of a build the same path.

    The agent's private folder takes the build's name while that build runs.
    """

    def __init__(self, home: Path) -> None:
        home.mkdir(mode=0o700)
        self.home = home
        fcntl.flock(os.open(home, os.O_RDONLY), fcntl.LOCK_EX)

    @contextmanager
    def at(self, address: Path) -> Iterator[None]:
        while not self._move_to(address):
            time.sleep(0.005)
        try:
            yield
        finally:
            address.rename(self.home)

    def _move_to(self, address: Path) -> bool:
        try:
            self.home.rename(address)
        except OSError as error:
            if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):
                raise
            with suppress(FileNotFoundError, BlockingIOError):
                _evict_if_dead(address)
            return False
        return True


def _evict_if_dead(address: Path) -> None:
    tenant = os.open(address, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        fcntl.flock(tenant, fcntl.LOCK_EX | fcntl.LOCK_NB)
        if os.path.samestat(os.fstat(tenant), address.lstat()):
            remove(address)
    finally:
        os.close(tenant)


def remove(path: Path) -> None:
    """Removes whatever is there, even if a build took away our rights to it."""
    with suppress(FileNotFoundError, NotADirectoryError):
        if not stat.S_ISDIR(path.lstat().st_mode):
            return path.unlink()
        path.chmod(0o700)
        for entry in path.iterdir():
            remove(entry)
        path.rmdir()
    return None


def _files_in(top: str, folder: int | None = None) -> Iterator[str]:
    """Yields all but the folders beneath `top`, even if a build took away our rights to them."""

    def refuse(error: OSError) -> None:
        raise error

    make_readable(top, folder)
    for parent, folders, files, descriptor in os.fwalk(top, onerror=refuse, dir_fd=folder):
        links = [name for name in folders if stat.S_ISLNK(make_readable(name, descriptor))]
        yield from (os.path.normpath(f"{parent}/{name}") for name in (*files, *links))


def _use_up_inodes(folder: Path) -> None:
    """Moves the numbers of all files that follow, which tmpfs gives out in turn."""
    for _ in range(3):
        os.mkdir(spare := f"{folder}/shaderaudit-spare")
        os.rmdir(spare)


def _copy_file(source: Path | str, target: Path | str) -> None:
    mode = os.lstat(source).st_mode
    if stat.S_ISLNK(mode):
        Path(target).symlink_to(os.readlink(source))
    else:
        # Not shutil.copyfile: importing that, with its compressors, would slow every sandbox.
        with open(source, "rb", 0) as old, open(target, "wb", 0) as new:
            while os.sendfile(new.fileno(), old.fileno(), None, 1 << 30):
                pass
            os.fchmod(new.fileno(), stat.S_IMODE(mode))
    _copy_times(source, target)


def _copy_times(source: Path | str, target: Path | str) -> None:
    date = os.lstat(source).st_mtime_ns
    with suppress(PermissionError):
        os.utime(target, ns=(date, date), follow_symlinks=False)
