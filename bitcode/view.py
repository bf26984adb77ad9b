"""Bounds-checked reading that remembers which bytes nobody read."""

import re
import struct
from typing import Any

from bitcode.errors import LimitError, MalformedError
from bitcode.wording import decoded

# Offsets let many rows name the same bytes, so reading is bounded as well as the file.
_MAX_REREAD_BYTES = 32 << 20


class View:
    """Reads at a given offset, or else where the last read ended. Fields are little-endian."""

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
