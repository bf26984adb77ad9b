"""Reads and writes the memory of a process that waits in a system call.

Each function raises OSError if the process has gone or may not be reached. They share buffers, so
only one thread may call them.
"""

import ctypes
import errno
import os

MAX_STRING_BYTES = 128 << 10
"""Linux takes no longer word of a command line."""

_PAGE = 4096
_libc = ctypes.CDLL(None, use_errno=True)
_buffer = ctypes.create_string_buffer(_PAGE)
# Each is a `struct iovec`: an address and a length.
_ours = (ctypes.c_size_t * 2)(ctypes.addressof(_buffer), _PAGE)
_theirs = (ctypes.c_size_t * 2)()
_ONE, _NO_FLAGS = ctypes.c_ulong(1), ctypes.c_ulong(0)


def _load(pid: int, address: int) -> int:
    """Fills the buffer up to the end of the address's page, since the next may not be mapped."""
    _theirs[0], _theirs[1] = address, _PAGE - address % _PAGE
    count: int = _libc.process_vm_readv(pid, _ours, _ONE, _theirs, _ONE, _NO_FLAGS)
    if count < 0:
        raise OSError(number := ctypes.get_errno(), os.strerror(number))
    return count


def read(pid: int, address: int, size: int) -> bytes:
    data = b""
    while len(data) < size:
        data += ctypes.string_at(_buffer, _load(pid, address + len(data)))
    return data[:size]


def string(pid: int, address: int) -> bytes:
    count = _load(pid, address)
    if len(text := _buffer.value) < count:
        return text
    text = text[:count]
    while len(text) <= MAX_STRING_BYTES:
        count = _load(pid, address + len(text))
        piece = _buffer.value
        text += piece[:count]
        if len(piece) < count:
            break
    return text


def strings(pid: int, address: int) -> list[bytes]:
    """Reads an array that ends in a null pointer, such as `argv`."""
    pages: dict[int, bytes] = {}
    found: list[bytes] = []
    while address:
        pointers = memoryview(read(pid, address, (_PAGE - address % _PAGE + 7) // 8 * 8))
        for pointer in pointers.cast("Q"):
            if not pointer:
                return found
            number, start = divmod(pointer, _PAGE)
            if number not in pages:
                pages[number] = read(pid, number * _PAGE, _PAGE)
            end = pages[number].find(0, start)
            found.append(pages[number][start:end] if end >= 0 else string(pid, pointer))
        address += len(pointers)
    return found


def write(pid: int, address: int, data: bytes) -> None:
    source = ctypes.create_string_buffer(data)
    ours = (ctypes.c_size_t * 2)(ctypes.addressof(source), len(data))
    _theirs[0], _theirs[1] = address, len(data)
    if _libc.process_vm_writev(pid, ours, _ONE, _theirs, _ONE, _NO_FLAGS) != len(data):
        raise OSError(errno.EFAULT, os.strerror(errno.EFAULT))
