"""Reads fields at any bit position.

Shifting and masking are slow in Python and indexing is quick, so the stream is first spread out to
one byte per bit: `bits[p]` holds the six bits that start at bit `p`. Six is the width of nearly
every field. A read past the end raises IndexError, on which a BitWindow moves along the stream.
"""

from collections.abc import Callable
from typing import Any, TypeVar

from bitcode.errors import BitcodeError, MalformedError

_SIX_BITS = [bytes(byte >> shift & 63 for byte in range(256)) for shift in range(3)]
_MIN_WINDOW, _MAX_WINDOW = 1 << 9, 1 << 14
"""In bytes of the stream. Only a longer record gets a window that outgrows a processor's cache."""
_TOO_WIDE = "a number is wider than 64 bits"
T = TypeVar("T")


def spread(data: bytes, start: int, end: int) -> bytearray:
    """The bits of the bytes from `start` to `end`."""
    size = end - start
    bits = bytearray(8 * size)
    shifted = data[start:end]
    number = int.from_bytes(data[start : end + 1], "little")
    for shift in range(8):
        # A byte holds three runs of six bits, so the long number is shifted only twice.
        if shift in (3, 6):
            shifted = (number >> shift).to_bytes(size + 1, "little")[:size]
        bits[shift::8] = shifted.translate(_SIX_BITS[shift % 3])
    return bits


class BitWindow:
    """The stretch of a stream that is spread out at present. What is skipped is never spread."""

    def __init__(self, data: bytes, end: int) -> None:
        self._data = data
        self._end = end
        self._start = self._stop = 0
        self._bits = bytearray()

    def read(
        self, position: int, decode: Callable[..., tuple[T, int]], *args: Any
    ) -> tuple[T, int]:
        """Calls `decode(bits, position, *args)`, which gives a value and the position after it.

        The positions that `decode` sees, and the offsets in its errors, count from the window's
        start. It is called again after an IndexError, so it must have changed nothing by then.
        """
        start = position // 32 * 4
        if not self._start <= start < self._stop:
            self._move(start, _MIN_WINDOW)
        while True:
            try:
                value, after = decode(self._bits, position - 8 * self._start, *args)
            except IndexError:
                if self._stop == self._end:
                    raise MalformedError("the bitcode ends inside a record", self._end) from None
                size = 2 * (self._stop - self._start)
                self._move(start, size if start == self._start else min(size, _MAX_WINDOW))
            except BitcodeError as error:
                raise type(error)(error.message, self._start + error.offset) from None
            else:
                return value, after + 8 * self._start

    def _move(self, start: int, size: int) -> None:
        self._start, self._stop = min(start, self._end), min(start + size, self._end)
        self._bits = spread(self._data, self._start, self._stop)


def fixed(bits: bytearray, position: int, width: int) -> int:
    value = 0
    for shift in range(0, width, 6):
        value |= bits[position + shift] << shift
    return value & ((1 << width) - 1)


def vbr(bits: bytearray, position: int, width: int) -> tuple[int, int]:
    """A variable-width number, and the position after it."""
    more = 1 << (width - 1)
    value = 0
    for shift in range(0, 64, width - 1):
        chunk = fixed(bits, position, width)
        position += width
        value |= (chunk & (more - 1)) << shift
        if chunk < more:
            return value, position
    raise MalformedError(_TOO_WIDE, position // 8)


def vbr6_run(bits: bytearray, position: int, count: int) -> tuple[list[int], int]:
    """`count` six-bit variable-width numbers, and the position after them. Most time goes here."""
    values = []
    for _ in range(count):
        low = bits[position]
        if low < 32:
            values.append(low)
            position += 6
        elif (second := bits[position + 6]) < 32:
            values.append(_TWO_CHUNKS[second][low])
            position += 12
        elif (third := bits[position + 12]) < 32:
            values.append(_TWO_CHUNKS[second][low] + _THIRD_CHUNK[third])
            position += 18
        elif (fourth := bits[position + 18]) < 32:
            values.append(_TWO_CHUNKS[second][low] + _THIRD_CHUNK[third] + fourth * 32768)
            position += 24
        else:
            value, start = 0, position
            for shift in range(0, 64, 5):
                value |= (bits[position] & 31) << shift
                position += 6
                if bits[position - 6] < 32:
                    break
            else:
                raise MalformedError(_TOO_WIDE, start // 8)
            values.append(value)
    return values, position


_TWO_CHUNKS = [[*range(start, start + 32)] * 2 for start in range(0, 1024, 32)] * 2
"""A number's low ten bits, by its second chunk and its first. A chunk's top bit is ignored."""
_THIRD_CHUNK = [(third & 31) << 10 for third in range(64)]


def aligned(position: int) -> int:
    """The next multiple of 32 bits."""
    return (position + 31) & ~31
