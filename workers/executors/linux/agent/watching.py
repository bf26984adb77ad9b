"""Notes every path that a run's processes name to the kernel, whether or not it is there."""

import _socket
import os
import sys
from contextlib import suppress
from typing import NamedTuple

from workers.executors.linux.agent.reads import (
    CREATE,
    EXECUTE,
    LIST,
    MOVE,
    OPEN,
    STAT,
    WRITE,
    Accesses,
)
from workers.trace import linux, seccomp

_MAX_ACCESSES = 200_000
_MAX_OPEN_PROCESSES = 64


class _Use(NamedTuple):
    """What a call does with one path, and the places of its arguments."""

    kind: str
    path: int | None
    folder: int | None = None
    flags: int | None = None


def _calls(names: str, *uses: _Use) -> dict[str, tuple[_Use, ...]]:
    return dict.fromkeys(names.split(), uses)


_USES = {
    **_calls("open", _Use(OPEN, 0, flags=1)),
    **_calls("openat", _Use(OPEN, 1, 0, flags=2)),
    **_calls("openat2", _Use(OPEN, 1, 0)),
    **_calls("execve", _Use(EXECUTE, 0)),
    **_calls("execveat", _Use(EXECUTE, 1, 0)),
    **_calls("stat lstat access readlink chdir statfs chmod chown lchown", _Use(STAT, 0)),
    **_calls("utime utimes getxattr lgetxattr listxattr llistxattr", _Use(STAT, 0)),
    **_calls("newfstatat statx faccessat faccessat2 readlinkat", _Use(STAT, 1, 0)),
    **_calls("fchmodat fchmodat2 fchownat futimesat utimensat", _Use(STAT, 1, 0)),
    **_calls("getdents getdents64", _Use(LIST, None, 0)),
    **_calls("creat truncate", _Use(WRITE, 0)),
    **_calls("mkdir mknod", _Use(CREATE, 0)),
    **_calls("mkdirat mknodat", _Use(CREATE, 1, 0)),
    **_calls("unlink rmdir", _Use(MOVE, 0)),
    **_calls("unlinkat", _Use(MOVE, 1, 0)),
    **_calls("rename link", _Use(MOVE, 0), _Use(MOVE, 1)),
    **_calls("renameat renameat2 linkat", _Use(MOVE, 1, 0), _Use(MOVE, 3, 2)),
}
_BLINDING = {
    "": "it runs a program of another architecture",
    "io_uring_setup": "it uses io_uring",
    **dict.fromkeys(("symlink", "symlinkat"), "it makes a symbolic link"),
    **dict.fromkeys(("mount", "open_tree", "chroot", "pivot_root"), "it mounts folders"),
}
"""After one of these calls, a path no longer tells which file is read."""
_WATCHED = (*_USES, *_BLINDING)


class Watcher:
    """Watches the steps of one run. It never stops a run: it gives up, and says why."""

    def __init__(self) -> None:
        self.accesses: Accesses = set()
        self.obstacle = ""
        """Why `accesses` may lack something."""
        self.listener: seccomp.Listener | None = None
        self._memories: dict[int, int] = {}
        self._line: _socket.socket | None = None

    def fork(self) -> int:
        """Does what `os.fork` does, and watches the child and all that it starts."""
        with suppress(OSError):  # The child meets the same error, and reports it.
            seccomp.filter_program(_WATCHED, True)
        ours, theirs = _socket.socketpair(_socket.AF_UNIX, _socket.SOCK_SEQPACKET)
        child = os.fork()
        self._line, other = (ours, theirs) if child else (theirs, ours)
        other.close()
        if child:
            said, rights, _, _ = ours.recvmsg(1000, _socket.CMSG_SPACE(4), _socket.MSG_CMSG_CLOEXEC)
            if rights:
                self.listener = seccomp.Listener(int.from_bytes(rights[0][2][:4], sys.byteorder))
            else:
                self.obstacle = f"the system does not allow it ({said.decode(errors='replace')})"
        else:
            _hand_over_listener(theirs)
        return child

    def report_failure(self, error: BaseException) -> None:
        """Lets a child that could not start its program make `end_step` raise."""
        if self._line:
            self._line.send(str(error).encode(errors="replace")[:1000])

    def serve(self) -> bool:
        """Notes one waiting call and lets it go on. Gives False if none was waiting after all."""
        assert self.listener
        if (call := self.listener.receive()) is None:
            return False
        obstacle = _BLINDING.get(call.name, "")
        try:
            for use in () if self.obstacle or obstacle else _USES[call.name]:
                self._note(call, use)
        except OSError as error:
            obstacle = f"the names that it opens could not be read ({error.strerror})"
        if self.listener.resume(call) and obstacle:
            self.obstacle = self.obstacle or obstacle
        return True

    def end_step(self) -> None:
        """Is called once no process of the step is left."""
        self._forget_memories()
        if self.listener:
            self.listener.close()
        line, self._line, self.listener = self._line, None, None
        if line:
            failure = b""
            with suppress(OSError):
                failure = line.recv(1000, _socket.MSG_DONTWAIT)
            line.close()
            if failure:
                raise OSError(failure.decode(errors="replace"))

    def _note(self, call: seccomp.SystemCall, use: _Use) -> None:
        kind, arguments = use.kind, call.arguments
        path = b"" if use.path is None else self._string(call.pid, arguments[use.path])
        if not path and kind not in (LIST, EXECUTE):  # It asks about a file that it has open.
            return
        if path[:1] != b"/":
            descriptor = seccomp.AT_FDCWD if use.folder is None else arguments[use.folder]
            folder = os.fsencode(seccomp.folder_of(call.pid, descriptor))
            path = folder + b"/" + path if path else folder
        if use.flags is not None and (flags := arguments[use.flags]) & (os.O_CREAT | os.O_ACCMODE):
            kind = CREATE if flags & os.O_EXCL else WRITE
        elif kind is EXECUTE:  # The process is about to get other memory.
            self._forget_memories()
        self.accesses.add((kind, path))
        if len(self.accesses) > _MAX_ACCESSES:
            self.obstacle = f"it names more than {_MAX_ACCESSES:,} paths"

    def _string(self, pid: int, address: int) -> bytes:
        """Reads a path in two system calls fewer than `seccomp.Caller`, for each of hundreds."""
        if not 0 < address < 1 << 62:
            return b""
        if pid in self._memories:
            path, ended, _ = os.pread(self._memories[pid], 256, address).partition(b"\0")
            if ended:
                return path
        if pid in self._memories or len(self._memories) == _MAX_OPEN_PROCESSES:
            self._forget_memories()
        self._memories[pid] = os.open(f"/proc/{pid}/mem", os.O_RDONLY)
        if not (data := os.pread(self._memories[pid], 4096, address)):
            raise OSError(0, "its memory is gone")
        return data.partition(b"\0")[0]

    def _forget_memories(self) -> None:
        while self._memories:
            os.close(self._memories.popitem()[1])


def _hand_over_listener(line: _socket.socket) -> None:
    """Runs in the child, which must not raise into the agent's own code."""
    try:
        try:
            # The agent is not dumpable, and could not read a fork of itself that stayed so.
            linux.set_flag(linux.PR_SET_DUMPABLE, 1)
            listener = seccomp.watch(_WATCHED, other_abis=True)
        except OSError as error:
            line.send(str(error.strerror).encode())
        else:
            rights = _socket.SOL_SOCKET, _socket.SCM_RIGHTS, listener.to_bytes(4, sys.byteorder)
            line.sendmsg([b"."], [rights])
            os.close(listener)
    except BaseException:
        os._exit(126)
