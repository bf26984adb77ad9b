"""The system calls that Python's standard library lacks."""

import ctypes
import os

CLONE_NEWNS = 0x0002_0000
CLONE_NEWUSER = 0x1000_0000
PR_SET_PDEATHSIG = 1
PR_SET_DUMPABLE = 4
PR_SET_CHILD_SUBREAPER = 36
ADDR_NO_RANDOMIZE = 0x0004_0000
CAPABILITY_VERSION_3 = 0x2008_0522
_MS_NOSUID_NODEV = 2 | 4
_MNT_DETACH = 2

_libc = ctypes.CDLL(None, use_errno=True)


def call(name: str, *arguments: int | str) -> int:
    """Calls a function of the C library, and raises OSError if it answers -1."""
    result: int = getattr(_libc, name)(
        *(os.fsencode(a) if isinstance(a, str) else ctypes.c_long(a) for a in arguments)
    )
    if result == -1:
        number = ctypes.get_errno()
        raise OSError(number, f"{name}: {os.strerror(number)}")
    return result


def set_flag(option: int, value: int) -> None:
    call("prctl", option, value, 0, 0, 0)


def drop_capabilities() -> None:
    """Drops all capabilities, as `exec` would."""
    header, nothing = (ctypes.c_uint32 * 2)(CAPABILITY_VERSION_3, 0), (ctypes.c_uint32 * 6)()
    call("capset", ctypes.addressof(header), ctypes.addressof(nothing))


def mount(kind: str, target: str, options: str) -> None:
    call("mount", kind, target, kind, _MS_NOSUID_NODEV, options)


def unmount(target: str) -> None:
    call("umount2", target, _MNT_DETACH)


def folder_entries(descriptor: int, size: int) -> bytes:
    """Reads a folder's next entries, as the kernel lays them out."""
    buffer = ctypes.create_string_buffer(size)
    return ctypes.string_at(buffer, call("getdents64", descriptor, ctypes.addressof(buffer), size))


def process_of(thread: int) -> tuple[int, int]:
    """Gives the id of a thread's process, and that of its parent."""
    descriptor = os.open(f"/proc/{thread}/status", os.O_RDONLY)
    try:
        status = os.read(descriptor, 512)
    finally:
        os.close(descriptor)
    own, parent = (status.partition(key)[2].split(None, 1)[0] for key in (b"\nTgid:", b"\nPPid:"))
    return int(own), int(parent)
