"""Watches chosen system calls of a process and of all that it starts, without privileges.

This is seccomp's user notification, which needs Linux 5.8. A watched call waits until the
listener lets it go on, and fails with ENOSYS once nobody holds the listener. It only observes:
the caller can change its arguments after they were read, so it is no security boundary.
"""

import ctypes
import errno
import fcntl
import os
import select
import struct
from contextlib import suppress
from functools import cache, partial
from typing import NamedTuple

from workers.trace import linux

AT_FDCWD = -100

# For each machine, its AUDIT_ARCH and its column in the table below.
_MACHINES = {"x86_64": (0xC000_003E, 0), "aarch64": (0xC000_00B7, 1)}
_NUMBERS: dict[str, tuple[int | None, int | None]] = {
    "seccomp": (317, 277),
    "execve": (59, 221),
    "execveat": (322, 281),
    "exit": (60, 93),
    "exit_group": (231, 94),
    "connect": (42, 203),
    "getrandom": (318, 278),
    "pidfd_getfd": (438, 438),
    "open": (2, None),
    "openat": (257, 56),
    "openat2": (437, 437),
    "stat": (4, None),
    "lstat": (6, None),
    "newfstatat": (262, 79),
    "statx": (332, 291),
    "access": (21, None),
    "faccessat": (269, 48),
    "faccessat2": (439, 439),
    "readlink": (89, None),
    "readlinkat": (267, 78),
    "getdents": (78, None),
    "getdents64": (217, 61),
    "chdir": (80, 49),
    "statfs": (137, 43),
    "creat": (85, None),
    "truncate": (76, 45),
    "mkdir": (83, None),
    "mkdirat": (258, 34),
    "mknod": (133, None),
    "mknodat": (259, 33),
    "rmdir": (84, None),
    "unlink": (87, None),
    "unlinkat": (263, 35),
    "rename": (82, None),
    "renameat": (264, 38),
    "renameat2": (316, 276),
    "link": (86, None),
    "linkat": (265, 37),
    "symlink": (88, None),
    "symlinkat": (266, 36),
    "chmod": (90, None),
    "fchmodat": (268, 53),
    "fchmodat2": (452, 452),
    "chown": (92, None),
    "lchown": (94, None),
    "fchownat": (260, 54),
    "utime": (132, None),
    "utimes": (235, None),
    "futimesat": (261, None),
    "utimensat": (280, 88),
    "getxattr": (191, 8),
    "lgetxattr": (192, 9),
    "listxattr": (194, 11),
    "llistxattr": (195, 12),
    "io_uring_setup": (425, 425),
    "mount": (165, 40),
    "open_tree": (428, 428),
    "mount_setattr": (442, 442),
    "chroot": (161, 51),
    "pivot_root": (155, 41),
}
_FIRST_X32_NUMBER = 0x4000_0000
_FOURTH_ARGUMENT, _AT_EMPTY_PATH = 40, 0x1000

_PR_SET_NO_NEW_PRIVS = 38
_SET_MODE_FILTER = 1
_SPEC_ALLOW, _NEW_LISTENER, _WAIT_KILLABLE_RECV = 4, 8, 32
_ALLOW, _NOTIFY = 0x7FFF_0000, 0x7FC0_0000
_LOAD, _IF_EQUAL, _IF_AT_LEAST, _RETURN = 0x20, 0x15, 0x35, 0x06
_RECEIVE, _SEND, _SET_FLAGS = 0xC050_2100, 0xC018_2101, 0x4008_2104
_CONTINUE = _SYNC_WAKE_UP = 1
_INSTRUCTION = struct.Struct("=HBBI")
_NOTIFICATION = struct.Struct("=QI4xiI8x6Q")
_BLANK = bytes(_NOTIFICATION.size)
_RESPONSE = struct.Struct("=QqiI")


class SystemCall(NamedTuple):
    id: int
    pid: int
    """The calling thread, which `/proc` knows by this number."""
    name: str
    """Empty for a call of another ABI, such as a 32-bit program makes."""
    arguments: tuple[int, ...]


def watch(names: tuple[str, ...], *, other_abis: bool = False) -> int:
    """Has these calls of this process and its descendants reported, and returns the listener.

    Call it between fork and exec, and hand the descriptor to the process that will listen. A call
    that this machine lacks is left out. With `other_abis`, every call of a 32-bit program is
    reported too. Raises OSError if the kernel refuses, as it does under another listener.
    """
    code = ctypes.create_string_buffer(program := filter_program(names, other_abis))
    count = len(program) // _INSTRUCTION.size
    header = ctypes.create_string_buffer(struct.pack("HP", count, ctypes.addressof(code)))
    linux.set_flag(_PR_SET_NO_NEW_PRIVS, 1)
    flags = _NEW_LISTENER | _SPEC_ALLOW
    install = partial(system_call, "seccomp", _SET_MODE_FILTER)
    # This flag, of Linux 5.19, keeps a signal from interrupting a call that we hold.
    with suppress(OSError):
        return install(flags | _WAIT_KILLABLE_RECV, ctypes.addressof(header))
    try:
        return install(flags, ctypes.addressof(header))
    except OSError as error:
        number = error.errno or 0
        raise OSError(number, f"seccomp: {os.strerror(number)}") from None


def system_call(name: str, *arguments: int | str) -> int:
    """Makes a call of the table above, for which the C library may have no function."""
    return linux.call("syscall", _this_machine()[1][name], *arguments)


@cache
def filter_program(names: tuple[str, ...], other_abis: bool) -> bytes:
    """Assembles the filter for `watch`. A process that calls this first spares its forks that."""
    architecture, numbers = _this_machine()
    wanted = [numbers[name] for name in names if name in numbers]
    foreign = _NOTIFY if other_abis else _ALLOW
    count = len(wanted)
    program = [
        (_LOAD, 0, 0, 4),
        (_IF_EQUAL, 0, count + 7, architecture),
        (_LOAD, 0, 0, 0),
        (_IF_AT_LEAST, count + 5, 0, _FIRST_X32_NUMBER),
        # glibc's `fstat` is this call with just that flag, and a sixth of all that a compile makes.
        (_IF_EQUAL, 0, 2, numbers["newfstatat"]),
        (_LOAD, 0, 0, _FOURTH_ARGUMENT),
        (_IF_EQUAL, count, count + ("newfstatat" in names), _AT_EMPTY_PATH),
        *((_IF_EQUAL, count - at, 0, number) for at, number in enumerate(wanted)),
        *((_RETURN, 0, 0, action) for action in (_ALLOW, _NOTIFY, foreign)),
    ]
    return b"".join(_INSTRUCTION.pack(*row) for row in program)


@cache
def _this_machine() -> tuple[int, dict[str, int]]:
    machine = os.uname().machine
    if machine not in _MACHINES:
        raise OSError(errno.ENOSYS, f"seccomp: the system calls of {machine} are not known")
    architecture, column = _MACHINES[machine]
    return architecture, {n: x for n, row in _NUMBERS.items() if (x := row[column]) is not None}


class Listener:
    """The watching end. Poll it: POLLIN is a call, and POLLHUP that all the watched are reaped."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._architecture, numbers = _this_machine()
        self._names = {number: name for name, number in numbers.items()}
        # From Linux 6.6, caller and listener can take turns on one processor, which is faster.
        with suppress(OSError):
            fcntl.ioctl(descriptor, _SET_FLAGS, _SYNC_WAKE_UP)

    def fileno(self) -> int:
        return self._descriptor

    def close(self) -> None:
        os.close(self._descriptor)

    def has_ended(self) -> bool:
        """Tells whether no watched process is left. It is then readable for ever."""
        poll = select.poll()
        poll.register(self._descriptor, select.POLLHUP)
        return bool(poll.poll(0))

    def receive(self) -> SystemCall | None:
        """The next call, which waits until `resume`. None if its process has gone meanwhile."""
        try:
            fields = _NOTIFICATION.unpack(fcntl.ioctl(self._descriptor, _RECEIVE, _BLANK))
        except (FileNotFoundError, InterruptedError):
            return None
        name = self._names.get(fields[2], "") if fields[3] == self._architecture else ""
        # The class's own constructor would be a tenth of the time that a call waits for us.
        return tuple.__new__(SystemCall, (fields[0], fields[1], name, fields[4:]))

    def resume(self, call: SystemCall) -> bool:
        """Lets the call go on. False if it was interrupted, and what was read of it is void."""
        try:
            fcntl.ioctl(self._descriptor, _SEND, _RESPONSE.pack(call.id, 0, 0, _CONTINUE))
        except FileNotFoundError:
            return False
        return True

    def answer(self, call: SystemCall, result: int) -> None:
        """Ends the call with this result. The kernel does not carry it out."""
        with suppress(FileNotFoundError):
            fcntl.ioctl(self._descriptor, _SEND, _RESPONSE.pack(call.id, result, 0, 0))


def folder_of(pid: int, descriptor: int) -> str:
    """The path that a descriptor among a call's arguments stands for."""
    number = ctypes.c_int(descriptor).value
    link = "cwd" if number == AT_FDCWD else f"fd/{number}"
    return os.readlink(f"/proc/{pid}/{link}")
