"""The digest that signs a container: MD5's rounds under a padding that hashlib cannot do."""

import math
import struct

from bitcode.budget import Budget

UNSIGNED = {
    bytes(16): "unsigned",
    b"\1" * 16: "marked BYPASS",
    b"\2" * 16: "marked PREVIEW_BYPASS",
}

_MASK = 0xFFFFFFFF
_START = (0x67452301, 0xEFCDAB89, 0x98BADCFE, 0x10325476)
# For each of RFC 1321's four rounds: its first word, the stride between words, and its shifts.
_SCHEDULE = (
    (0, 1, (7, 12, 17, 22)),
    (1, 5, (5, 9, 14, 20)),
    (5, 3, (4, 11, 16, 23)),
    (0, 7, (6, 10, 15, 21)),
)
_STEPS = [
    (turn, (first + stride * i) % 16, int(abs(math.sin(16 * turn + i + 1)) * 2**32), shifts[i % 4])
    for turn, (first, stride, shifts) in enumerate(_SCHEDULE)
    for i in range(16)
]


def digests(signed: bytes, budget: Budget) -> tuple[bytes, bytes]:
    """The retail and the debug digest of `signed`: a container from its byte 20 on."""
    size = len(signed)
    whole = size - size % 64
    state = _compress(_START, signed[:whole], budget)
    tail = signed[whole:] + b"\x80"

    def finish(first: int, last: int) -> bytes:
        a, b = struct.pack("<I", first & _MASK), struct.pack("<I", last & _MASK)
        head = a + tail if len(tail) <= 56 else tail.ljust(64, b"\0") + a
        blocks = head + bytes(-(len(head) + 4) % 64) + b
        return struct.pack("<4I", *_compress(state, blocks, budget))

    return finish(size << 3, size << 1 | 1), finish(size << 4 | 0xF, size << 2 | 0x10000000)


def _compress(state: tuple[int, ...], blocks: bytes, budget: Budget) -> tuple[int, ...]:
    for words in struct.iter_unpack("<16I", blocks):
        budget.check()
        a, b, c, d = state
        for turn, index, constant, shift in _STEPS:
            if turn < 2:
                mixed = c ^ (d & (b ^ c)) if turn else d ^ (b & (c ^ d))
            else:
                mixed = b ^ c ^ d if turn == 2 else c ^ (b | ~d)
            total = (a + mixed + constant + words[index]) & _MASK
            a, d, c, b = d, c, b, (b + (total << shift | total >> (32 - shift))) & _MASK
        state = tuple((x + y) & _MASK for x, y in zip(state, (a, b, c, d), strict=True))
    return state
