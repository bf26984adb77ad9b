"""Reads the streams of a shader PDB (MSF 7.0). One of them is a container."""

import struct
from typing import NamedTuple

from bitcode.errors import LimitError
from bitcode.slices import View

MAGIC = b"Microsoft C/C++ MSF 7.00\r\n\x1aDS\0\0\0"
INFO_STREAM, CONTAINER_STREAM = 1, 5
ID_FIELD = slice(12, 28)
MAX_STREAMS = 256

_ABSENT = 0xFFFFFFFF


class Pdb(NamedTuple):
    streams: tuple[bytes, ...]
    layout: tuple[int, ...]
    """The header's fields and the directory: where the streams lie."""
    unread: tuple[bytes, ...]

    @property
    def container(self) -> bytes:
        return self.streams[CONTAINER_STREAM]


def read_pdb(data: bytes) -> Pdb:
    view = View(data, "the PDB")
    if view.take(len(MAGIC)) != MAGIC:
        raise view.malformed("does not start with the magic number of MSF 7.0", 0)
    header = view.words(6)
    block_size, _, _, directory_size, _, map_block = header
    if block_size < 512 or block_size & (block_size - 1):
        raise view.malformed(f"has blocks of {block_size} bytes", 32)
    used = {0}

    def gather(size: int, numbers: View) -> bytes:
        pieces = []
        for at in range(0, size, block_size):
            block = numbers.word()
            if block in used:
                raise view.malformed(f"uses block {block} twice", block * block_size)
            used.add(block)
            pieces.append(view.take(min(block_size, size - at), block * block_size))
        return b"".join(pieces)

    view.at = map_block * block_size
    block_map = view.inner(4 * -(-directory_size // block_size))
    directory = view.adopt(gather(directory_size, block_map), map_block * block_size)
    count = directory.word()
    if count > MAX_STREAMS:
        raise LimitError(f"the PDB has {count:,} streams, too many for a shader's", directory.base)
    sizes = directory.words(count)
    streams = tuple(gather(0 if size == _ABSENT else size, directory) for size in sizes)
    if count <= CONTAINER_STREAM or not streams[CONTAINER_STREAM].startswith(b"DXBC"):
        raise view.malformed("holds no DXIL container", directory.base)
    placement = block_map.data + directory.data[: directory.at]
    layout = header + struct.unpack(f"<{len(placement) // 4}I", placement)
    return Pdb(streams, layout, tuple(view.unread()))
