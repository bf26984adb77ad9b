"""Finds shaders in a file of any format, by their own magic number and length."""

import re
import struct
import sys
from array import array
from collections.abc import Callable, Iterator, Sequence
from io import BytesIO
from itertools import islice
from operator import itemgetter
from typing import NamedTuple

from bitcode import compression
from bitcode.budget import MAX_INSPECTION_SECONDS, Budget, most_unpacked
from bitcode.errors import MalformedError
from bitcode.slices import CHUNK, Bytes, Window
from bitcode.wording import decoded

_DXBC, _BITCODE, _BITCODE_WRAPPER = b"DXBC", b"BC\xc0\xde", b"\xde\xc0\x17\x0b"
_SPIRV, _SPIRV_BIG_ENDIAN = b"\x03\x02\x23\x07", b"\x07\x23\x02\x03"
SHADER_MAGICS = (_DXBC, _BITCODE, _BITCODE_WRAPPER, _SPIRV, _SPIRV_BIG_ENDIAN)

_FIRST_REACH = 128
"""In a pack the next shader is near, so we look a short way first, and then ever further."""

_OP_CAPABILITY, _OP_FUNCTION, _OP_FUNCTION_END = 0x2_0011, 0x5_0036, 0x1_0038
_OP_LINE, _OP_NO_LINE, _OP_EXT_INST = 0x4_0008, 0x1_013D, 12
_SPIRV_BLOCK = 1 << 13

_MODULE_BLOCK = 8
_TOP_LEVEL_BLOCKS = (0, _MODULE_BLOCK, 13, 23, 25)
"""BLOCKINFO, a module, its identification, the string table and the symbol table."""

_NAME = re.compile(rb"\w(?:[\w ./\\+-]|[\xc3-\xdf][\x80-\xbf]|[\xe1-\xe9][\x80-\xbf]{2}){2,}+")
_MAX_NAME_DISTANCE = 320
_MAX_TABLE_BYTES = 16 << 20


class Span(NamedTuple):
    """Where a shader lies. It may be compressed."""

    start: int
    stop: int


def find_shaders(data: Bytes, budget: Budget) -> list[Span]:
    """The shaders in order. None overlaps another, so the bitcode in a container is not listed."""
    return list(_shaders(data, budget))


def starts_with_two_shaders(data: Bytes) -> bool:
    first_two = list(islice(_shaders(data, Budget(MAX_INSPECTION_SECONDS)), 2))
    return len(first_two) == 2 and first_two[0].start == 0


def _shaders(data: Bytes, budget: Budget) -> Iterator[Span]:
    at, reach = 0, _FIRST_REACH
    while at < len(data):
        budget.check(at)
        if shader := _first_shader(data, at, reach, budget):
            budget.count_members(1, at)
            yield shader
            at, reach = shader.stop, _FIRST_REACH
        else:
            at, reach = at + reach, min(4 * reach, CHUNK)


def _first_shader(data: Bytes, at: int, reach: int, budget: Budget) -> Span | None:
    """The first shader that starts within `reach` bytes."""
    for offset, measure in sorted(_candidates(data[at : at + reach + 3]), key=itemgetter(0)):
        if size := offset < reach and measure(Window(data, at + offset, len(data)), budget):
            return Span(at + offset, at + offset + size)
    return None


def _container_size(data: Bytes, budget: Budget) -> int:
    if len(header := data[:36]) < 36:
        return 0
    version, size, count, first = struct.unpack_from("<4I", header, 20)
    table_end = 32 + 4 * count
    is_sound = version == 1 and count and table_end <= first < size <= len(data)
    return size if is_sound else 0


def _bitcode_size(data: Bytes, budget: Budget) -> int:
    """Each top-level block starts with one word for its id and one for its length in words."""
    at, has_module = len(_BITCODE), False
    while len(header := data[at : at + 8]) == 8:
        budget.check(at)
        head, words = struct.unpack("<2I", header)
        is_block = head & 3 == 1 and 0 < head >> 10 < 8 and head >> 2 & 0xFF in _TOP_LEVEL_BLOCKS
        if not is_block or at + 8 + 4 * words > len(data):
            break
        has_module |= head >> 2 & 0xFF == _MODULE_BLOCK
        at += 8 + 4 * words
    return at if has_module else 0


def _wrapped_bitcode_size(data: Bytes, budget: Budget) -> int:
    start, size = struct.unpack("<2I", data[8:16].ljust(8, b"\0"))
    is_sound = start == 20 and data[20:24] == _BITCODE and 4 < size <= len(data) - start
    return start + size if is_sound else 0


def _spirv_size(data: Bytes, budget: Budget) -> int:
    """A module does not state its length. It ends with the last function in a row of them."""
    is_swapped = (data[:4] == _SPIRV) != (sys.byteorder == "little")

    def words_at(offset: int, size: int) -> Sequence[int]:
        block = data[offset : offset + size]
        words = array("I", block[: len(block) & ~3])
        if is_swapped:
            words.byteswap()
        return words

    header = words_at(0, 24)
    if len(header) < 6 or header[1] & 0xFFFF00FF != 0x1_0000 or header[5] != _OP_CAPABILITY:
        return 0
    at, end = 20, 0
    while words := words_at(at, _SPIRV_BLOCK):
        budget.check(at)
        index, count = 0, len(words)
        while index < count:
            word = words[index]
            if at + 4 * index == end and word != _OP_FUNCTION:
                # Only lines and non-semantic instructions may stand between functions.
                is_extended = word & 0xFFFF == _OP_EXT_INST and 5 <= word >> 16 < 256
                if not is_extended and word not in (_OP_LINE, _OP_NO_LINE):
                    return end
                if end + 4 * (word >> 16) > len(data):
                    return end
                index += word >> 16
                end = at + 4 * index
                continue
            while word > 0xFFFF and word != _OP_FUNCTION_END:
                if (index := index + (word >> 16)) >= count:
                    break
                word = words[index]
            else:
                if word != _OP_FUNCTION_END:
                    return end
                index += 1
                end = at + 4 * index
        at += 4 * index
    return end


def _stream_size(data: Bytes, budget: Budget) -> int:
    """A compressed stream counts if a shader is what it starts with."""
    codec = compression.codec_of(data)
    if not compression.first_bytes(codec, data, budget).startswith(SHADER_MAGICS):
        return 0
    contents, most = BytesIO(), most_unpacked(0)
    try:
        size = compression.unpack_stream(codec, data, budget, contents, most)
    except MalformedError:
        return 0
    return size if contents.tell() <= most else 0


_Measure = Callable[[Bytes, Budget], int]
"""Gives the length of the shader that the bytes start with, or 0 if they do not."""

_MAGICS: dict[bytes, _Measure] = {
    _DXBC: _container_size,
    _BITCODE: _bitcode_size,
    _BITCODE_WRAPPER: _wrapped_bitcode_size,
    _SPIRV: _spirv_size,
    _SPIRV_BIG_ENDIAN: _spirv_size,
    compression.GZIP.magic: _stream_size,
    compression.ZSTD.magic: _stream_size,
    compression.LZ4.magic: _stream_size,
}
_ZLIB = re.compile(rb"\x78[\x01\x5e\x9c\xda]")


def _candidates(chunk: bytes) -> Iterator[tuple[int, _Measure]]:
    # One `find` for each is several times as fast as one expression for all.
    for magic, measure in _MAGICS.items():
        at = -1
        while (at := chunk.find(magic, at + 1)) >= 0:
            yield at, measure
    yield from ((match.start(), _stream_size) for match in _ZLIB.finditer(chunk))


def gaps(data: Bytes, shaders: Sequence[Span]) -> list[Span]:
    """What lies before, between and after the shaders."""
    starts, stops = [0, *(s.stop for s in shaders)], [*(s.start for s in shaders), len(data)]
    return [*map(Span, starts, stops)]


def stored_names(data: Bytes, shaders: Sequence[Span]) -> list[str]:
    """The name that the file gives each shader. They are empty unless each has one of its own.

    We look just before each shader, and then in a table at either end that gives its offset.
    """
    *before, last = gaps(data, shaders)
    guesses: tuple[Callable[[], list[str]], ...] = (
        lambda: [_name_at_end(data[max(a, b - _MAX_NAME_DISTANCE) : b]) for a, b in before],
        lambda: _names_in_table(Window(data, *before[0]), shaders),
        lambda: _names_in_table(Window(data, *last), shaders),
    )
    for guess in guesses if shaders else ():
        if all(names := guess()) and len(set(names)) == len(names):
            return names
    return [""] * len(shaders)


def shader_label(number: int, shader: Span) -> str:
    return f"shader {number + 1} at {shader.start:#x}"


def _names(data: bytes) -> list[re.Match[bytes]]:
    # Capitals alone are more likely a magic number.
    return [name for name in _NAME.finditer(data) if re.search(rb"[a-z]{2}|\.\w\w", name[0])]


def _name_at_end(data: bytes) -> str:
    names = [name[0] for name in _names(data) if len(name[0]) > 3]
    return decoded(max(reversed(names), key=lambda name: b"." in name, default=b""))


def _names_in_table(table: Bytes, shaders: Sequence[Span]) -> list[str]:
    data = table[:] if len(table) <= _MAX_TABLE_BYTES else b""
    offsets = {shader.start.to_bytes(8, "little")[:4]: shader for shader in shaders}
    named: dict[Span, str] = {}
    for name in _names(data):
        fields = range(name.end(), min(name.end() + _MAX_NAME_DISTANCE, len(data)))
        words = (data[at : at + 4] for at in fields)
        if shader := next((offsets[word] for word in words if word in offsets), None):
            named[shader] = decoded(name[0])
    return [named.get(shader, "") for shader in shaders]


def shader_members(data: Bytes, budget: Budget) -> Iterator[tuple[str, Bytes]]:
    shaders = find_shaders(data, budget)
    for number, (shader, name) in enumerate(zip(shaders, stored_names(data, shaders), strict=True)):
        yield name or shader_label(number, shader), Window(data, *shader)
