"""The system calls that Python's standard library lacks."""

import ctypes
import os
import signal
from collections.abc import Mapping, Sequence

CLONE_NEWNS = 0x0002_0000
CLONE_NEWUSER = 0x1000_0000
PR_SET_PDEATHSIG = 1
PR_SET_DUMPABLE = 4
PR_SET_CHILD_SUBREAPER = 36
ADDR_NO_RANDOMIZE = 0x0004_0000
CAPABILITY_VERSION_3 = 0x2008_0522
_MS_NOSUID_NODEV = 2 | 4
_MNT_DETACH = 2
_SPAWN_SETPGROUP_SETSIGDEF = 2 | 4
IGNORED_BY_PYTHON = (signal.SIGPIPE, signal.SIGXFSZ)
"""A program that Python starts would inherit that."""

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


def spawn(argv: Sequence[str], environment: Mapping[str, str], streams: Sequence[int]) -> int:
    """Starts a program in a process group of its own, with these as its three standard files.

    `os.posix_spawn` does the same, but keeps other threads waiting until the program has started.
    """
    words, variables = _strings(argv), _strings([f"{k}={v}" for k, v in environment.items()])
    actions, settings, signals = (ctypes.create_string_buffer(1024) for _ in range(3))
    _libc.posix_spawn_file_actions_init(actions)
    for number, descriptor in enumerate(streams):
        _libc.posix_spawn_file_actions_adddup2(actions, descriptor, number)
    for ignored in IGNORED_BY_PYTHON:
        _libc.sigaddset(signals, int(ignored))
    _libc.posix_spawnattr_init(settings)
    _libc.posix_spawnattr_setsigdefault(settings, signals)
    _libc.posix_spawnattr_setflags(settings, _SPAWN_SETPGROUP_SETSIGDEF)
    child = ctypes.c_int()
    error = _libc.posix_spawn(ctypes.byref(child), words[0], actions, settings, words, variables)
    _libc.posix_spawn_file_actions_destroy(actions)
    if error:
        raise OSError(error, os.strerror(error), argv[0])
    return child.value


def _strings(words: Sequence[str]) -> "ctypes.Array[ctypes.c_char_p]":
    encoded = [*map(os.fsencode, words)]
    if b"\0" in b"".join(encoded):
        raise OSError("a word or a variable holds a NUL character")
    return (ctypes.c_char_p * (len(encoded) + 1))(*encoded)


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
