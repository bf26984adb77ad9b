"""Works on files a slice at a time, so that a large pack is never in memory whole."""

import io
import operator
from collections.abc import Iterator
from typing import Protocol

from bitcode.budget import MAX_FILE_BYTES
from bitcode.errors import LimitError

CHUNK = 1 << 20


class Bytes(Protocol):
    """`bytes`, or anything else that has a length and gives slices, such as an `mmap`."""

    def __len__(self) -> int: ...

    def __getitem__(self, span: slice, /) -> bytes: ...


class Window:
    """A stretch of other bytes, which are read only when a slice of it is asked for."""

    __slots__ = ("_data", "_size", "_start")

    def __init__(self, data: Bytes, start: int, stop: int) -> None:
        self._data, self._start = data, start
        self._size = max(0, min(stop, len(data)) - start)

    def __len__(self) -> int:
        return self._size

    def __getitem__(self, span: slice, /) -> bytes:
        start, stop, _ = span.indices(self._size)
        return self._data[self._start + start : self._start + stop]


class Reader(io.BufferedIOBase):
    """Bytes as a file, for the libraries that want one. They may read `most` bytes at a time."""

    def __init__(self, data: Bytes, most: int, what: str) -> None:
        self._data, self._most, self._what, self._at = data, most, what, 0

    def read(self, size: int | None = -1, /) -> bytes:
        end = len(self._data) if size is None or size < 0 else min(self._at + size, len(self._data))
        if end - self._at > self._most:
            raise LimitError(f"{self._what} passes the limit of {self._most:,} bytes", self._at)
        data = self._data[self._at : end] if self._at < end else b""
        self._at += len(data)
        return data

    def seek(self, offset: int, whence: int = io.SEEK_SET, /) -> int:
        if (at := offset + (0, self._at, len(self._data))[whence]) < 0:
            raise OSError("a position lies before the start of the file")
        self._at = at
        return at


def whole(data: Bytes) -> bytes:
    if len(data) > MAX_FILE_BYTES:
        raise LimitError("the file passes the limit of 1 GiB for its format", MAX_FILE_BYTES)
    return data[:]


def chunks(data: Bytes) -> Iterator[bytes]:
    return (data[at : at + CHUNK] for at in range(0, len(data), CHUNK))


def equal(a: Bytes, b: Bytes) -> bool:
    if len(a) != len(b):
        return False
    return a[:] == b[:] if len(a) <= CHUNK else all(map(operator.eq, chunks(a), chunks(b)))


def digest(data: Bytes) -> bytes:
    import hashlib  # Most comparisons have no use for it.

    found = hashlib.sha256()
    for chunk in chunks(data):
        found.update(chunk)
    return found.digest()


def common_ends(a: Bytes, b: Bytes) -> tuple[int, int]:
    """How many bytes agree from the start, and how many of the others agree from the end."""
    shortest = min(len(a), len(b))
    head = tail = 0
    for step in (CHUNK, 1 << 10, 1):
        while head + step <= shortest and a[head : head + step] == b[head : head + step]:
            head += step
    for step in (CHUNK, 1 << 10, 1):
        while head + tail + step <= shortest and (
            a[len(a) - tail - step : len(a) - tail] == b[len(b) - tail - step : len(b) - tail]
        ):
            tail += step
    return head, tail
