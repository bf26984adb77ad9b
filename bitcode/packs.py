"""Packs, and other files of no known format: finds the shaders in them, and compares two."""

import re
import struct
import sys
from array import array
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from io import BytesIO
from itertools import islice
from operator import itemgetter
from typing import NamedTuple

from bitcode import compression
from bitcode.alignment import Pair, align, moved, pair_equal
from bitcode.budget import MAX_INSPECTION_SECONDS, Budget, most_unpacked
from bitcode.comparison import (
    Clue,
    Comparison,
    Embedded,
    Explain,
    Finding,
    Impact,
    Kind,
    NameAt,
    Part,
    Pending,
    Row,
    conclude,
    part_status,
)
from bitcode.errors import BitcodeError, MalformedError
from bitcode.ranges import by_bytes, compare_bytes
from bitcode.slices import CHUNK, Bytes, Window, digest, equal
from bitcode.tally import Tally, compare_members
from bitcode.wording import decoded

# Finding: a shader is known by its own magic number and length.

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


def _gaps(data: Bytes, shaders: Sequence[Span]) -> list[Span]:
    """What lies before, between and after the shaders."""
    starts, stops = [0, *(s.stop for s in shaders)], [*(s.start for s in shaders), len(data)]
    return [*map(Span, starts, stops)]


def _stored_names(data: Bytes, shaders: Sequence[Span]) -> list[str]:
    """The name that the file gives each shader. They are empty unless each has one of its own.

    We look just before each shader, and then in a table at either end that gives its offset.
    """
    *before, last = _gaps(data, shaders)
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
    for number, (shader, name) in enumerate(
        zip(shaders, _stored_names(data, shaders), strict=True)
    ):
        yield name or shader_label(number, shader), Window(data, *shader)


# Comparing: the shaders as shaders, and the rest as bytes.

_PART = "pack"
_MAX_GAPS_SHOWN = 3
_MAX_SAMPLED_BYTES = 4 << 20
"""How much of the unpaired shaders is read to find which are alike."""


class _Pack:
    def __init__(self, data: Bytes, shaders: list[Span], name_at: NameAt | None = None) -> None:
        self.data, self.shaders, self._name_at = data, shaders, name_at

    @cached_property
    def names(self) -> list[str]:
        if self._name_at:
            return [self._name_at(shader.start) for shader in self.shaders]
        return _stored_names(self.data, self.shaders)

    @cached_property
    def digests(self) -> list[bytes]:
        return [digest(Window(self.data, *shader)) for shader in self.shaders]

    @cached_property
    def gaps(self) -> list[Span]:
        return _gaps(self.data, self.shaders)

    def shader(self, number: int) -> Bytes:
        return Window(self.data, *self.shaders[number])

    def label(self, number: int) -> str:
        return self.names[number] or shader_label(number, self.shaders[number])

    def code(self, number: int) -> bytes | None:
        """A digest of a container's program, which its debug info does not change."""
        from bitcode.dxbc.container import read_container

        shader = self.shader(number)
        with suppress(BitcodeError):
            if shader[:4] == b"DXBC" and (part := read_container(shader[:]).find("DXIL")):
                return digest(part.data)
        return None

    def blanked(self) -> bytes:
        """The file with zeros for each shader."""
        data = bytearray(self.data[:])
        for start, stop in self.shaders:
            data[start:stop] = bytes(stop - start)
        return bytes(data)


def compare_packs(a: Bytes, b: Bytes, *, budget: Budget, explain: Explain) -> Comparison:
    sides = _read_both(a, b, budget, None)
    if not sides:
        return by_bytes(a, b, "the file is in no known format")
    left, right = sides
    around = _compare_gaps(left, right)
    contents, listing = _compare_shaders(left, right, budget, explain, same_layout=not around)
    sizes = [sum(stop - start for start, stop in side.shaders) for side in sides]
    parts = [
        Part("shaders", part_status(contents), sizes[0], sizes[1]),
        Part(_PART, part_status([*listing, *around]), len(a) - sizes[0], len(b) - sizes[1]),
    ]
    return conclude(parts, [*contents, *listing, *around])


def compare_embedded(
    name: str,
    a: bytes,
    b: bytes,
    names: tuple[NameAt, NameAt] | None,
    budget: Budget,
    explain: Explain,
) -> Embedded:
    """See `Explain.embedded`."""
    sides = None if a == b else _read_both(a, b, budget, names)
    if not sides:
        return Embedded([], a, b)
    left, right = sides
    rest = left.blanked(), right.blanked()
    in_place = [s.start for s in left.shaders] == [s.start for s in right.shaders]
    if rest[0] == rest[1] and not in_place:
        rest = a, b  # Zeros would hide that a shader has moved.
    contents, listing = _compare_shaders(
        left, right, budget, explain, same_layout=rest[0] == rest[1], holder=name
    )
    return Embedded([*contents, *(finding.inside(name) for finding in listing)], *rest)


def _read_both(
    a: Bytes, b: Bytes, budget: Budget, names: tuple[NameAt, NameAt] | None
) -> tuple[_Pack, _Pack] | None:
    if not (in_a := find_shaders(a, budget)) or not (in_b := find_shaders(b, budget)):
        return None
    return _Pack(a, in_a, names and names[0]), _Pack(b, in_b, names and names[1])


def _compare_shaders(
    a: _Pack, b: _Pack, budget: Budget, explain: Explain, *, same_layout: bool, holder: str = ""
) -> tuple[list[Finding], list[Finding]]:
    """The findings about each pair of shaders, and those about the list of them."""
    pairs = _pair(a, b, same_layout)

    def start(pair: Pair) -> Pending:
        i, j = pair
        if not holder or a.names[i]:
            return explain.start(a.label(i), a.shader(i), b.shader(j))
        if len(a.shaders) == 1:
            return explain.start(holder, a.shader(i), b.shader(j))
        findings = explain.start(a.label(i), a.shader(i), b.shader(j))
        return lambda: [finding.inside(holder) for finding in findings()]

    differing = [(i, j) for i, j in pairs if a.digests[i] != b.digests[j]]
    contents = compare_members(differing, start, budget, _PART)
    tally = Tally()
    for side, kind, letter, paired in (
        (a, Kind.REMOVED, "A", {i for i, _ in pairs}),
        (b, Kind.ADDED, "B", {j for _, j in pairs}),
    ):
        for label in (side.label(n) for n in range(len(side.shaders)) if n not in paired):
            row = Row(label, None) if side is a else Row(None, label)
            key = kind, Impact.CODE, _PART, "SHADER"
            tally.add(key, f"shaders only in {letter}", label, row, name=label)
    for i, j in moved(pairs):
        key, label = (Kind.PERMUTED, Impact.CODE, _PART, "SHADER"), a.label(i)
        lead = "shaders that only moved" if a.digests[i] == b.digests[j] else "shaders that moved"
        tally.add(key, lead, label, Row(label, label, i, j), name=label, clue=Clue.ORDER)
    return contents, tally.findings()


def _pair(a: _Pack, b: _Pack, same_layout: bool) -> list[Pair]:
    """Pairs by name where there is one, and otherwise by content, from equal down to alike."""
    partners: dict[int, int] = {}

    def pair_by(find: Callable[[list[int], list[int]], Sequence[Pair]]) -> None:
        taken = set(partners.values())
        left = [i for i in range(len(a.shaders)) if i not in partners]
        right = [j for j in range(len(b.shaders)) if j not in taken]
        if left and right:
            partners.update((left[i], right[j]) for i, j in find(left, right))

    def by_key(
        key: Callable[[_Pack, int], Hashable],
        match: Callable[[list[Hashable], list[Hashable]], list[Pair]] = pair_equal,
    ) -> None:
        def keys(side: _Pack, numbers: list[int]) -> list[Hashable]:
            return [key(side, number) or object() for number in numbers]

        pair_by(lambda left, right: match(keys(a, left), keys(b, right)))

    as_many = len(a.shaders) == len(b.shaders)
    by_key(lambda side, n: side.names[n])
    if as_many:
        by_key(lambda side, n: (n, side.digests[n]))
    else:
        by_key(lambda side, n: side.digests[n], align)
    # Pair by position first: a shader that changed may now equal another, and seem to have moved.
    is_in_place = as_many and all(i == j for i, j in partners.items())
    if is_in_place:
        by_key(lambda side, n: (code := side.code(n)) and (n, code))
    by_key(lambda side, n: side.digests[n])
    by_key(_Pack.code)
    if not (same_layout and is_in_place and all(i == j for i, j in partners.items())):
        pair_by(lambda left, right: _alike([*map(a.shader, left)], [*map(b.shader, right)]))
    # A shader that is left over now has a name of its own and is like no other: it came or went.
    if all(a.names) and all(b.names) and not as_many:
        return sorted(partners.items())
    by_key(lambda side, n: side.shader(n)[:1])
    return sorted(partners.items())


def _alike(a: Sequence[Bytes], b: Sequence[Bytes]) -> list[Pair]:
    """Pairs the shaders that share the most words which no other shader has."""
    size = _MAX_SAMPLED_BYTES // max(len(a), len(b))

    def owners(shaders: Sequence[Bytes]) -> dict[int, int | None]:
        found: dict[int, int | None] = {}
        for number, sample in enumerate(shader[:size] for shader in shaders):
            for word in {*_words(sample), *_words(sample[4:])}:
                found[word] = None if word in found else number
        return found

    in_b = owners(b)
    votes = Counter(
        (i, j)
        for word, i in owners(a).items()
        if i is not None and (j := in_b.get(word)) is not None
    )
    pairs: dict[int, int] = {}
    taken = set()
    for (i, j), count in votes.most_common():
        if count >= 4 and i not in pairs and j not in taken:
            pairs[i] = j
            taken.add(j)
    return [*pairs.items()]


def _words(data: bytes) -> Sequence[int]:
    return array("Q", data[: len(data) & ~7])


def _compare_gaps(a: _Pack, b: _Pack) -> list[Finding]:
    """We cannot tell what the bytes round the shaders mean, so any difference is `unknown`."""
    differing = list(_differing_gaps(a, b))
    findings = [
        compare_bytes(
            Window(a.data, *x),
            Window(b.data, *y),
            part=_PART,
            impact=Impact.UNKNOWN,
            reason="the bytes outside the shaders are in no known format",
            origins=(x.start, y.start),
        )
        for x, y in differing[:_MAX_GAPS_SHOWN]
    ]
    if more := len(differing) - len(findings):
        summary = f"{findings[-1].summary}; and likewise between {more:,} more of the shaders"
        findings[-1] = replace(findings[-1], count=1 + more, summary=summary)
    return findings


def _differing_gaps(a: _Pack, b: _Pack) -> Iterator[tuple[Span, Span]]:
    # Where the shaders are not as many, each gap that the other side lacks is set against nothing.
    count = max(len(a.gaps), len(b.gaps))
    old, new = (
        [*x.gaps, *[Span(len(x.data), len(x.data))] * (count - len(x.gaps))] for x in (a, b)
    )
    for x, y in zip(old, new, strict=True):
        if not equal(Window(a.data, *x), Window(b.data, *y)):
            yield x, y
