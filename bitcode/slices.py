"""Reads bytes: large files a slice at a time, and structures with their bounds checked."""

import io
import operator
import re
import struct
from collections.abc import Iterator
from typing import Any, Protocol

from bitcode.budget import MAX_FILE_BYTES
from bitcode.errors import LimitError, MalformedError
from bitcode.wording import decoded

CHUNK = 1 << 20
# Offsets let many rows name the same bytes, so reading is bounded as well as the file.
_MAX_REREAD_BYTES = 32 << 20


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


class View:
    """Reads little-endian fields within bounds, and remembers which bytes were never read.

    A read starts at the given offset, or else where the last one ended.
    """

    def __init__(self, data: bytes, what: str, base: int = 0) -> None:
        self.data = data
        self.what = what
        self.base = base
        self.at = 0
        self._read = bytearray(len(data))
        self._allowance = 2 * len(data) + _MAX_REREAD_BYTES
        self._inner: list[View] = []

    def take(self, size: int, at: int | None = None) -> bytes:
        start = self.at if at is None else at
        self.at = end = start + size
        if size < 0 or end > len(self.data):
            raise self.malformed("is cut short, or points outside itself", start)
        self._allowance -= size
        if self._allowance < 0:
            raise LimitError(f"{self.what} refers to the same bytes too often", self.base + start)
        self._read[start:end] = b"\1" * size
        return self.data[start:end]

    def unpack(self, layout: str, at: int | None = None) -> tuple[Any, ...]:
        return struct.unpack(f"<{layout}", self.take(struct.calcsize(f"<{layout}"), at))

    def words(self, count: int, at: int | None = None) -> tuple[int, ...]:
        data = self.take(4 * count, at)
        return struct.unpack(f"<{count}I", data)

    def word(self, at: int | None = None) -> int:
        return self.words(1, at)[0]

    def rows(self, count: int, stride: int, at: int | None = None) -> list[bytes]:
        if count and not stride:
            raise self.malformed("has rows of no size", self.at)
        data = self.take(count * stride, at)
        return [data[row * stride : (row + 1) * stride] for row in range(count)]

    def string(self, at: int) -> str:
        """The NUL-terminated string at an offset."""
        return decoded(self.terminated(at))

    def terminated(self, at: int) -> bytes:
        end = self.data.find(b"\0", at)
        if end < 0:
            raise self.malformed("has a name with no end", at)
        return self.take(end + 1 - at, at)[:-1]

    def inner(self, size: int) -> "View":
        """A view of the next `size` bytes, for a table whose offsets count from its own start."""
        start = self.at
        return self.adopt(self.take(size), start)

    def adopt(self, data: bytes, at: int) -> "View":
        """A view of bytes that were unpacked from here. What it leaves unread counts as ours."""
        self._inner.append(View(data, self.what, self.base + at))
        return self._inner[-1]

    def unread(self) -> list[bytes]:
        """Each stretch of bytes that no read has touched."""
        own = [self.data[gap.start() : gap.end()] for gap in re.finditer(rb"\0+", self._read)]
        return own + [stretch for inner in self._inner for stretch in inner.unread()]

    def malformed(self, fault: str, at: int) -> MalformedError:
        return MalformedError(f"{self.what} {fault}", self.base + min(at, len(self.data)))
