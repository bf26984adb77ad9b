"""Reads fields at any bit position.

Shifting and masking are slow in Python and indexing is quick, so the stream is first spread out to
one byte per bit: `bits[p]` holds the six bits that start at bit `p`. Six is the width of nearly
every field. A read past the end raises IndexError, which the reader reports as truncation.
"""

from bitcode.errors import MalformedError

_LOW_SIX = bytes(byte & 63 for byte in range(256))
_SLICE = 1 << 14
"""Spreading a slice at a time keeps the work in the processor's cache."""


def spread(data: bytes, start: int, end: int, bits: bytearray) -> None:
    """Fills `bits` for the bytes from `start` to `end`."""
    for first in range(start, end, _SLICE):
        last = min(first + _SLICE, end)
        size = last - first
        number = int.from_bytes(data[first : last + 1], "little")
        for shift in range(8):
            shifted = (number >> shift).to_bytes(size + 1, "little")[:size]
            bits[8 * first + shift : 8 * last : 8] = shifted.translate(_LOW_SIX)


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
    raise MalformedError("a number is wider than 64 bits", position // 8)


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
            value, position = vbr(bits, position, 6)
            values.append(value)
    return values, position


_TWO_CHUNKS = [[(second & 31) << 5 | low & 31 for low in range(64)] for second in range(64)]
_THIRD_CHUNK = [(third & 31) << 10 for third in range(64)]


def aligned(position: int) -> int:
    """The next multiple of 32 bits."""
    return (position + 31) & ~31
