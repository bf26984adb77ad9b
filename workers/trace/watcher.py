"""The one watcher: it starts a process, and sees each path that it or a descendant names.

It can also answer two calls in the kernel's place, to turn folder listings round and to pin random
numbers. `PathWatcher` keeps the paths of one run in a sandbox, and `build_watcher.py` keeps the
commands and files of a whole build.
"""

import _socket
import errno
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from workers.trace import linux, process_memory, seccomp
from workers.trace.seccomp import SystemCall
from workers.trace.spawner import Spawner, spawner_for

OPEN, STAT, LIST = "open", "stat", "list"
EXECUTE, WRITE = "execute", "write"
CREATE = "create"
"""The call fails if the name is taken, as it must for a temporary file."""
MOVE = "move"
"""The name is renamed, linked or removed, and with it all that is beneath."""
LINK = "link"
"""A symbolic link of this name is made."""

Accesses = set[tuple[str, bytes]]
"""Each has its kind and an absolute path, as the process spelt it."""


class PathUse(NamedTuple):
    """What a call does with one path, and the places of its arguments."""

    kind: str
    path: int | None
    folder: int | None = None
    flags: int | None = None


def _calls(names: str, *uses: PathUse) -> dict[str, tuple[PathUse, ...]]:
    return dict.fromkeys(names.split(), uses)


USES = {
    **_calls("open", PathUse(OPEN, 0, flags=1)),
    **_calls("openat openat2", PathUse(OPEN, 1, 0, flags=2)),
    **_calls("execve", PathUse(EXECUTE, 0)),
    **_calls("execveat", PathUse(EXECUTE, 1, 0)),
    **_calls("stat lstat access readlink chdir statfs chmod chown lchown", PathUse(STAT, 0)),
    **_calls("utime utimes getxattr lgetxattr listxattr llistxattr", PathUse(STAT, 0)),
    **_calls("newfstatat statx faccessat faccessat2 readlinkat", PathUse(STAT, 1, 0)),
    **_calls("fchmodat fchmodat2 fchownat futimesat utimensat", PathUse(STAT, 1, 0)),
    **_calls("getdents getdents64", PathUse(LIST, None, 0)),
    **_calls("creat truncate", PathUse(WRITE, 0)),
    **_calls("mkdir mknod", PathUse(CREATE, 0)),
    **_calls("mkdirat mknodat", PathUse(CREATE, 1, 0)),
    **_calls("unlink rmdir", PathUse(MOVE, 0)),
    **_calls("unlinkat", PathUse(MOVE, 1, 0)),
    **_calls("rename link", PathUse(MOVE, 0), PathUse(MOVE, 1)),
    **_calls("renameat renameat2 linkat", PathUse(MOVE, 1, 0), PathUse(MOVE, 3, 2)),
    **_calls("symlink", PathUse(LINK, 1)),
    **_calls("symlinkat", PathUse(LINK, 2, 1)),
}
BLINDING = {
    "": "it runs a program of another architecture",
    "io_uring_setup": "it uses io_uring",
    **dict.fromkeys(("mount", "open_tree", "chroot", "pivot_root"), "it mounts folders"),
}
"""After one of these calls, a path no longer tells which file is read."""

_MAX_ANSWER_BYTES = 1 << 20


def path_of(call: SystemCall, use: PathUse) -> bytes:
    """Gives the absolute path that a call names, or nothing if it is about an open file."""
    address = 0 if use.path is None else call.arguments[use.path]
    path = process_memory.string(call.pid, address) if address else b""
    if path[:1] == b"/" or not (path or use.kind in (LIST, EXECUTE)):
        return path
    descriptor = seccomp.AT_FDCWD if use.folder is None else call.arguments[use.folder]
    folder = os.fsencode(seccomp.folder_of(call.pid, descriptor))
    return folder + b"/" + path if path else folder


def flags_of(call: SystemCall, use: PathUse) -> int:
    """Gives the flags with which a call opens its path."""
    flags = 0 if use.flags is None else call.arguments[use.flags]
    if call.name == "openat2":  # It takes the address of a structure that starts with them.
        return int.from_bytes(process_memory.read(call.pid, flags, 8), sys.byteorder)
    return flags


class Watcher:
    """Watches one child at a time. It never stops a process: it gives up, and says why.

    On its own it sees nothing, and only answers the calls that it was asked to.
    """

    calls: tuple[str, ...] = ()
    """The system calls that `see` is shown."""
    other_abis = False
    """Whether it is also shown every call of a 32-bit program."""

    def __init__(self, *, reverse_listings: bool = False, random_seed: int | None = None) -> None:
        self.obstacle = ""
        """Why it may have missed something."""
        self.answer_obstacle = ""
        """Why a listing was not turned round, or a random number not pinned."""
        self.listener: seccomp.Listener | None = None
        self.is_watched = False
        """Tells the child of `fork` whether it is."""
        self._spawner: Spawner | None = None
        self._seed = random_seed
        self._draws: dict[int, int] = {}
        self._answers = {"getdents64": _reversed_listing} if reverse_listings else {}
        if random_seed is not None:
            self._answers["getrandom"] = self._pinned_random
        self._seen = frozenset((*self.calls, ""))
        self._filtered = tuple(dict.fromkeys((*self.calls, *self._answers)))

    def see(self, call: SystemCall) -> None:
        """Is called while the process waits, before the call has had any effect."""

    def fork(self) -> int:
        """Does what `os.fork` does, and watches the child and all that it starts.

        If the system does not allow that, the child runs unwatched and `listener` stays None.
        """
        with suppress(OSError):  # The child meets the same error, and reports it.
            seccomp.filter_program(self._filtered, self.other_abis)
        ours, theirs = _socket.socketpair(_socket.AF_UNIX, _socket.SOCK_SEQPACKET)
        if not (child := os.fork()):
            ours.close()
            self._hand_over_listener(theirs)
            theirs.close()
            return child
        theirs.close()
        said, rights, _, _ = ours.recvmsg(1000, _socket.CMSG_SPACE(4), _socket.MSG_CMSG_CLOEXEC)
        ours.close()
        if rights:
            self.listener = seccomp.Listener(int.from_bytes(rights[0][2][:4], sys.byteorder))
        else:
            self._refused(said.decode(errors="replace"))
        return child

    def prepare_to_spawn(self) -> None:
        """Is called before `spawn`. The first call starts a thread, which takes a process id."""
        found = spawner_for(self._filtered, self.other_abis)
        if isinstance(found, Spawner):
            self._spawner, self.listener = found, found.listener
        else:
            self._refused(str(found.strerror))

    def spawn(self, start: Callable[[], int]) -> int:
        """Watches the program that `start` starts by `linux.spawn`. It costs less than `fork`."""
        return self._spawner.start(start, self.serve) if self._spawner else start()

    def serve(self) -> bool:
        """Sees one waiting call and lets it go on. Gives False if none was waiting after all."""
        assert self.listener
        if (call := self.listener.receive()) is None:
            return False
        obstacle = ""
        try:
            if call.name in self._seen:
                self.see(call)
        except OSError as error:
            # The kernel refuses a bad address or descriptor too, so such a call reads nothing.
            if error.errno not in (errno.EFAULT, errno.ENOENT, errno.ESRCH):
                obstacle = f"the names that it opens could not be read ({error.strerror})"
        if call.name in self._answers and (result := self._answer(call)) is not None:
            self.listener.answer(call, result)
        elif not self.listener.resume(call):
            return True
        self.obstacle = self.obstacle or obstacle
        return True

    def end_step(self) -> None:
        """Is called once no watched process is left."""
        if self.listener and not self._spawner:
            self.listener.close()
        self._spawner = self.listener = None
        self._draws.clear()

    def _refused(self, reason: str) -> None:
        self.obstacle = self.answer_obstacle = f"the system does not allow it ({reason})"

    def _answer(self, call: SystemCall) -> int | None:
        try:
            return self._answers[call.name](call)
        except OSError as error:
            # Any other error is the caller's own, and the kernel will give it the same.
            if error.errno in (errno.EPERM, errno.EACCES, errno.ENOSYS):
                self.answer_obstacle = f"the system does not allow it ({error.strerror})"
            return None

    def _pinned_random(self, call: SystemCall) -> int:
        """Each thread gets the same sequence, so that the order of their calls does not matter."""
        import hashlib  # Every sandbox imports this module, and few need that one.

        address, size = call.arguments[0], min(call.arguments[1], _MAX_ANSWER_BYTES)
        draw = self._draws[call.pid] = self._draws.get(call.pid, 0) + 1
        process_memory.write(
            call.pid, address, hashlib.shake_128(b"%a %d" % (self._seed, draw)).digest(size)
        )
        return size

    def _hand_over_listener(self, line: _socket.socket) -> None:
        """Runs in the child, which must not raise into its parent's code."""
        try:
            try:
                # A parent that is not dumpable could not read a fork of itself that stayed so.
                linux.set_flag(linux.PR_SET_DUMPABLE, 1)
                listener = seccomp.watch(self._filtered, other_abis=self.other_abis)
            except OSError as error:
                line.send(str(error.strerror).encode())
            else:
                rights = _socket.SOL_SOCKET, _socket.SCM_RIGHTS, listener.to_bytes(4, sys.byteorder)
                line.sendmsg([b"."], [rights])
                os.close(listener)
                self.is_watched = True
        except BaseException:
            os._exit(126)


def _reversed_listing(call: SystemCall) -> int:
    """Lists the folder through the caller's own descriptor, and hands the entries back to front."""
    number, address, size = call.arguments[:3]
    process = os.pidfd_open(linux.process_of(call.pid)[0])
    try:
        folder = seccomp.system_call("pidfd_getfd", process, number, 0)
    finally:
        os.close(process)
    try:
        data = linux.folder_entries(folder, min(size & 0xFFFF_FFFF, _MAX_ANSWER_BYTES))
    finally:
        os.close(folder)
    entries, at = [], 0
    while at < len(data):  # An entry has its own length at offset 16.
        end = at + int.from_bytes(data[at + 16 : at + 18], sys.byteorder)
        entries.append(data[at:end])
        at = end
    if entries:
        process_memory.write(call.pid, address, b"".join(reversed(entries)))
    return len(data)


_MAX_ACCESSES = 200_000


class PathWatcher(Watcher):
    """Notes every path that a run's processes name to the kernel, whether or not it is there."""

    calls = (*USES, *BLINDING)
    other_abis = True

    def __init__(self, *, reverse_listings: bool = False, random_seed: int | None = None) -> None:
        super().__init__(reverse_listings=reverse_listings, random_seed=random_seed)
        self.accesses: Accesses = set()

    def see(self, call: SystemCall) -> None:
        self.obstacle = self.obstacle or BLINDING.get(call.name, "")
        if self.obstacle:
            return
        for use in USES[call.name]:
            if path := path_of(call, use):
                kind = use.kind
                if kind is OPEN and (flags := flags_of(call, use)) & (os.O_CREAT | os.O_ACCMODE):
                    kind = CREATE if flags & os.O_EXCL else WRITE
                self.accesses.add((kind, path))
        if len(self.accesses) > _MAX_ACCESSES:
            self.obstacle = f"it names more than {_MAX_ACCESSES:,} paths"
