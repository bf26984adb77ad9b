"""The sandbox of `rebuild`: this whole machine, with every write caught in a folder of ours.

Each top-level folder is an overlay whose upper layer is on disk, in the scratch folder. A build
sees its own tools at their own paths, and the user's files stay as they are.

A run is three processes. The first enters new namespaces, the second is their process 1, which
mounts and watches, and the third is the command, in a user namespace that cannot undo the mounts.
"""

import ctypes
import fcntl
import os
import pickle
import re
import signal
import socket
import stat
import struct
import tempfile
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Generic, NoReturn, Self, TypeVar

from workers.errors import TroubleError
from workers.executors.linux.agent.sources import remove
from workers.trace import linux, seccomp

T = TypeVar("T")

_NEW_UTS, _NEW_IPC, _NEW_PID, _NEW_NET = 0x0400_0000, 0x0800_0000, 0x2000_0000, 0x4000_0000
_BIND, _RECURSIVE, _PRIVATE = 0x1000, 0x4000, 0x4_0000
_AT_RECURSIVE, _READ_ONLY = 0x8000, 1
_SET_INTERFACE_FLAGS, _UP_AND_RUNNING = 0x8914, 0x41
_NOT_FILES = ("/proc", "/sys", "/dev")
# Builds keep temporary files in the first. An overlay on the second cuts off the sockets there.
_ALWAYS_OVERLAID = ("/tmp", "/run")
_DEVICES = ("null", "zero", "full", "random", "urandom", "tty")
_NEEDS = "`rebuild` needs Linux 5.12 and the right to make user namespaces: see docs/isolation.md"


class MachineSandboxError(TroubleError):
    """The sandbox of `rebuild` could not be had, or broke."""


@dataclass(frozen=True, slots=True)
class Layer:
    """A folder that holds changes to the machine: one subfolder for each of its `tops`."""

    folder: Path
    tops: tuple[str, ...]

    def place(self, path: str) -> Path:
        """Gives where the layer keeps the file that a build sees at this path."""
        holders = (n for n, top in enumerate(self.tops) if f"{path}/".startswith(f"{top}/"))
        number = max(holders, default=None)
        if number is None:
            return self.folder / "none" / path.lstrip("/")
        return self.folder / f"{number}{path[len(self.tops[number]) :]}"

    def make_folder(self, path: str) -> Path:
        """Makes a folder that shows the mode and owner of the real one beneath it."""
        if not (place := self.place(path)).is_dir():
            if path not in self.tops:
                self.make_folder(path.rpartition("/")[0])
            place.mkdir(parents=True)
            copy_owner_and_mode(Path(path).stat(), place)
        return place

    def changed_tops(self) -> list[str]:
        return [t for t in self.tops if (p := self.place(t)).is_dir() and any(p.iterdir())]

    def files(self) -> Iterator[str]:
        """Yields the path of each file and link that it holds, as a build sees it."""
        for number, top in enumerate(self.tops):
            folders = [(f"{self.folder}/{number}", top)]
            for place, path in folders:
                with suppress(FileNotFoundError), os.scandir(place) as entries:
                    for entry in entries:
                        if entry.is_dir(follow_symlinks=False):
                            folders.append((entry.path, f"{path}/{entry.name}"))
                        elif entry.is_symlink() or entry.is_file():
                            yield f"{path}/{entry.name}"


def copy_owner_and_mode(found: os.stat_result, target: Path) -> None:
    if os.getuid() == 0:
        with suppress(OSError):
            os.chown(target, found.st_uid, found.st_gid)
    target.chmod(stat.S_IMODE(found.st_mode) | (0o700 if target.is_dir() else 0))


@dataclass(slots=True)
class Pending(Generic[T]):
    """Work that is under way in a sandbox."""

    pid: int
    folder: Path
    upper: Layer
    descriptor: int
    """Becomes readable when the work has ended."""

    def fileno(self) -> int:
        return self.descriptor

    def result(self) -> T:
        """Waits for the end. Raises TimeoutError if the work was ended before that."""
        self._wait()
        try:
            with (self.folder / "result").open("rb") as file:
                answer: T | Exception = pickle.load(file)
        except EOFError:
            raise TimeoutError from None
        if isinstance(answer, Exception):
            raise MachineSandboxError(f"The sandbox failed: {answer}") from answer
        return answer

    def end(self) -> None:
        """Ends every process in the sandbox."""
        if self.pid:
            os.kill(self.pid, signal.SIGTERM)
            self._wait()

    def _wait(self) -> None:
        if self.pid:
            os.waitpid(self.pid, 0)
            self.pid = 0
            os.close(self.descriptor)


class Machine:
    """Starts sandboxes that each show this machine, and keeps their layers."""

    def __init__(self, root: Path, scratch: Path, *, network: bool) -> None:
        self.root, self.network = str(root), network
        self._above_mounts = _above_mounts()
        self.tops = _tops(root, self._above_mounts)
        self._scratch = Path(tempfile.mkdtemp(dir=scratch)).resolve()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        """Removes all layers, with the read-only folders that builds and overlays leave in them."""
        remove(self._scratch)

    def new_layer(self) -> Layer:
        return Layer(Path(tempfile.mkdtemp(dir=self._scratch)), self.tops)

    def start(
        self,
        work: Callable[[Path], T],
        below: Sequence[Layer] = (),
        seconds: float = 0,
        writable: Collection[str] | None = None,
    ) -> Pending[T]:
        """Calls `work` as process 1 of a new sandbox, with the layers `below` over the real files.

        It is given the path of `Pending.folder`, which the build cannot reach. Its output goes to
        the file `log` there. After `seconds`, if they are not 0, the sandbox is ended. If
        only some of `tops` need be `writable`, the sandbox starts sooner.
        """
        folder = Path(tempfile.mkdtemp(dir=self._scratch))
        upper = Layer(folder / "upper", self.tops)
        (folder / "result").touch()
        parent = os.getpid()
        # Until the child has its own handlers, ours must not run in it.
        signal.pthread_sigmask(signal.SIG_BLOCK, (signal.SIGINT, signal.SIGTERM))
        try:
            if (pid := os.fork()) == 0:
                mount = partial(self._mount, upper, below, writable or self.tops)
                self._supervise(parent, folder, seconds, mount, work)
        finally:
            signal.pthread_sigmask(signal.SIG_UNBLOCK, (signal.SIGINT, signal.SIGTERM))
        return Pending(pid, folder, upper, os.pidfd_open(pid))

    def _supervise(
        self,
        parent: int,
        folder: Path,
        seconds: float,
        mount: Callable[[], None],
        work: Callable[[Path], object],
    ) -> NoReturn:
        try:
            with (folder / "result").open("wb") as result:
                try:
                    os.setsid()
                    self._enter_namespaces()
                    linux.set_flag(linux.PR_SET_PDEATHSIG, signal.SIGKILL)
                    if os.getppid() != parent:
                        os._exit(1)
                    if first := os.fork():
                        _wait_for(first, seconds)
                    linux.set_flag(linux.PR_SET_PDEATHSIG, signal.SIGKILL)
                    ours = _own_streams(folder)
                    mount()
                    answer = work(ours)
                except Exception as error:
                    answer = RuntimeError(str(error) or repr(error))
                pickle.dump(answer, result)
        finally:
            os._exit(0)

    def _enter_namespaces(self) -> None:
        flags = linux.CLONE_NEWNS | _NEW_PID | _NEW_UTS | _NEW_IPC
        flags |= 0 if self.network else _NEW_NET
        user, group = os.getuid(), os.getgid()
        try:
            linux.call("unshare", flags)
        except PermissionError:
            try:
                linux.call("unshare", flags | linux.CLONE_NEWUSER)
                Path("/proc/self/setgroups").write_text("deny")
                Path("/proc/self/uid_map").write_text(f"{user} {user} 1")
                Path("/proc/self/gid_map").write_text(f"{group} {group} 1")
            except OSError as error:
                raise RuntimeError(f"{error.strerror}. {_NEEDS}") from error
        if not self.network:
            with socket.socket() as any_socket:
                request = struct.pack("16sH22x", b"lo", _UP_AND_RUNNING)
                fcntl.ioctl(any_socket, _SET_INTERFACE_FLAGS, request)

    def _mount(self, upper: Layer, below: Sequence[Layer], writable: Collection[str]) -> None:
        folder = upper.folder.parent
        (view := folder / "view").mkdir()
        _mount("none", "/", flags=_RECURSIVE | _PRIVATE)
        _mount("/", str(view), flags=_BIND | _RECURSIVE)
        settings = (ctypes.c_uint64 * 4)(_READ_ONLY)
        address = ctypes.addressof(settings)
        seccomp.system_call("mount_setattr", -1, str(view), _AT_RECURSIVE, address, 32)
        for number, top in enumerate(self.tops):
            if top not in writable and top not in _ALWAYS_OVERLAID:
                continue
            lowers = [place for layer in below if (place := layer.place(top)).is_dir()]
            (work := folder / f"work{number}").mkdir()
            try:
                real, entries = Path(top), dict[str, str]()
                if top in self._above_mounts:
                    real, entries = _outline(top, folder, view)
                elif lowers and folder.is_relative_to(top):
                    real = _apart(top, folder)
                options = (
                    f"lowerdir={':'.join(map(_escaped, [*lowers, real]))},"
                    f"upperdir={_escaped(upper.make_folder(top))},workdir={_escaped(work)}"
                )
                # Without `volatile`, the end of each run would wait for the whole disk to sync.
                _mount("overlay", f"{view}{top}", "overlay", f"{options},userxattr,volatile")
                for name, source in entries.items():
                    with suppress(OSError):
                        _mount(source, f"{view}{top}/{name}", flags=_BIND | _RECURSIVE)
            except OSError as error:
                if f"{self.root}/".startswith(f"{top}/"):  # Any other just stays read-only.
                    raise RuntimeError(
                        f"{top} could not be overlaid ({error.strerror}). Set TMPDIR to a folder "
                        f"on a local disk that is not itself an overlay. {_NEEDS}"
                    ) from error
        _mount("proc", f"{view}/proc", "proc")
        _mount_devices(view / "dev")
        os.chdir(view)
        seccomp.system_call("pivot_root", ".", ".")
        linux.unmount(".")
        os.chdir("/")


def _outline(top: str, folder: Path, view: Path) -> tuple[Path, dict[str, str]]:
    """Makes a substitute for a folder that has mounts beneath it, and so cannot be a layer.

    It gives a folder with an empty place for each entry, and the read-only entries to mount there.
    """
    outline, entries = Path(tempfile.mkdtemp(dir=folder)), {}
    shown = f"/proc/self/fd/{os.open(f'{view}{top}', os.O_RDONLY)}"
    for entry in Path(top).iterdir():
        with suppress(OSError):
            if entry.is_symlink():
                (outline / entry.name).symlink_to(os.readlink(entry))
            elif entry.is_dir() or entry.is_file():
                (Path.mkdir if entry.is_dir() else Path.touch)(outline / entry.name)
                entries[entry.name] = f"{shown}/{entry.name}"
    return outline, entries


def _apart(top: str, folder: Path) -> Path:
    """Shows a folder as another file system, since no lower layer may lie inside another."""
    empty, shown = (Path(tempfile.mkdtemp(dir=folder)) for _ in range(2))
    _mount("tmpfs", str(empty), "tmpfs")
    layers = f"lowerdir={_escaped(empty)}:{_escaped(Path(top))}"
    _mount("overlay", str(shown), "overlay", f"{layers},userxattr")
    return shown


def bind(source: Path | str, target: Path | str) -> None:
    _mount(str(source), str(target), flags=_BIND)


def _mount(source: str, target: str, kind: str = "", options: str = "", flags: int = 0) -> None:
    linux.call("mount", source, target, kind, flags, options)


def _mount_devices(folder: Path) -> None:
    _mount("tmpfs", str(folder), "tmpfs", "mode=755")
    for name in _DEVICES:
        if Path("/dev", name).exists():
            (folder / name).touch()
            bind(f"/dev/{name}", folder / name)
    for name in ("shm", "pts"):
        (folder / name).mkdir()
    (folder / "shm").chmod(0o1777)
    _mount("devpts", str(folder / "pts"), "devpts", "newinstance,ptmxmode=666")
    streams = {name: f"/proc/self/fd/{n}" for n, name in enumerate(("stdin", "stdout", "stderr"))}
    for name, target in {"fd": "/proc/self/fd", "ptmx": "pts/ptmx", **streams}.items():
        (folder / name).symlink_to(target)


def _own_streams(folder: Path) -> Path:
    """Sends output to the log, and gives a path to the folder that works after the mounts too."""
    log = os.open(folder / "log", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    for number, descriptor in enumerate((os.open(os.devnull, os.O_RDONLY), log, log)):
        os.dup2(descriptor, number)
    return Path(f"/proc/self/fd/{os.open(folder, os.O_RDONLY)}")


def _wait_for(first: int, seconds: float) -> NoReturn:
    """Waits for process 1 of the sandbox, and kills it on SIGTERM or after `seconds`.

    The kernel ends all other processes of the namespace before that one can be reaped.
    """
    for number in (signal.SIGTERM, signal.SIGALRM):
        signal.signal(number, lambda *_: os.kill(first, signal.SIGKILL))
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])
    signal.setitimer(signal.ITIMER_REAL, seconds)
    os.waitpid(first, 0)
    os._exit(0)


def _escaped(path: Path) -> str:
    return re.sub(r"[\\,:]", r"\\\g<0>", str(path))


def _above_mounts() -> set[str]:
    """Gives the folders beneath which another file system is mounted."""
    lines = Path("/proc/self/mountinfo").read_bytes().splitlines()
    unescaped = (
        re.sub(rb"\\(\d{3})", lambda m: bytes([int(m[1], 8)]), n.split()[4]) for n in lines
    )
    return {str(up) for point in unescaped for up in Path(os.fsdecode(point)).parents}


def _tops(root: Path, above_mounts: set[str]) -> tuple[str, ...]:
    """Chooses the folders to overlay, each after those that hold it.

    An overlay does not show what is mounted beneath it, so a folder with such a mount stays
    read-only, and its subfolders are overlaid instead. /tmp must be writable all the same.
    """
    if str(root) in above_mounts:
        raise MachineSandboxError(
            f"Another file system is mounted inside {root}, which `rebuild` cannot overlay. "
            "Start it from a folder that has none."
        )
    tops, folders = {"/tmp"}, ["/"]
    for folder in folders:
        with suppress(OSError), os.scandir(folder) as entries:
            for entry in entries:
                if entry.is_dir(follow_symlinks=False) and entry.path not in _NOT_FILES:
                    if entry.path in above_mounts:
                        folders.append(entry.path)
                    elif os.access(entry, os.R_OK) and not os.statvfs(entry).f_flag & os.ST_RDONLY:
                        tops.add(entry.path)
    # In a user namespace, an overlay cannot change what lies under another user's folder.
    for place in (root, Path.home()) if os.getuid() else ():
        way = [str(folder) for folder in (place, *place.parents) if folder.is_dir()]
        foreign = next((n for n, f in enumerate(way) if Path(f).stat().st_uid != os.getuid()), 0)
        tops.update({way[max(foreign - 1, 0)]} - above_mounts if way else ())
    return tuple(sorted(tops))
