"""Checks the digest that signs a container: MD5's state after a padding of DXBC's own.

hashlib always adds MD5's padding as one more block. So we hash the container with hashlib, run
the claimed state through that last block here, and compare the results.
"""

import math
import struct
from hashlib import md5

UNSIGNED = {
    bytes(16): "unsigned",
    b"\1" * 16: "marked BYPASS",
    b"\2" * 16: "marked PREVIEW_BYPASS",
}

_MASK = 0xFFFFFFFF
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


def is_signed(signed: bytes, digest: bytes, *, for_debugging: bool = False) -> bool:
    """Whether `digest` is that of `signed`, which is a container from its byte 20 on."""
    message = padded(signed, for_debugging=for_debugging)
    last_block = b"\x80".ljust(56, b"\0") + struct.pack("<Q", 8 * len(message))
    return compress(digest, last_block) == md5(message, usedforsecurity=False).digest()


def padded(signed: bytes, *, for_debugging: bool = False) -> bytes:
    size = len(signed)
    marks = (
        (size << 4 | 0xF, size << 2 | 0x10000000) if for_debugging else (size << 3, size << 1 | 1)
    )
    first, last = (struct.pack("<I", mark & _MASK) for mark in marks)
    whole = size - size % 64
    tail = signed[whole:] + b"\x80"
    head = first + tail if len(tail) <= 56 else tail.ljust(64, b"\0") + first
    return signed[:whole] + head + bytes(-(len(head) + 4) % 64) + last


def compress(state: bytes, block: bytes) -> bytes:
    """MD5's state after one more block of 64 bytes."""
    words, before = struct.unpack("<16I", block), struct.unpack("<4I", state)
    a, b, c, d = before
    for turn, index, constant, shift in _STEPS:
        if turn < 2:
            mixed = c ^ (d & (b ^ c)) if turn else d ^ (b & (c ^ d))
        else:
            mixed = b ^ c ^ d if turn == 2 else c ^ (b | ~d)
        total = (a + mixed + constant + words[index]) & _MASK
        a, d, c, b = d, c, b, (b + (total << shift | total >> (32 - shift))) & _MASK
    return struct.pack("<4I", *((x + y) & _MASK for x, y in zip(before, (a, b, c, d), strict=True)))
