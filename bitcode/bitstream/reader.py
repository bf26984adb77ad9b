"""Decodes a bitstream into blocks and records."""

import struct
from collections.abc import Container, Iterator
from typing import NamedTuple

from bitcode.bitstream.abbreviations import (
    Abbreviation,
    Encoding,
    Field,
    plain_record,
    read_definition,
    skipper,
    specialise,
)
from bitcode.bitstream.bits import BitWindow, aligned, fixed, vbr, vbr6_run
from bitcode.bitstream.blocks import BLOCKINFO, Bitstream, Block, Record
from bitcode.budget import Budget
from bitcode.errors import LimitError, MalformedError
from bitcode.slices import digest

MAGIC = b"BC\xc0\xde"
WRAPPER_MAGIC = b"\xde\xc0\x17\x0b"

MAX_BYTES = 256 << 20
MAX_DEPTH = 32
MAX_ABBREVIATED_FIELDS = 20_000
"""Counted over the different abbreviations of a file. Compilers write a few hundred."""
MAX_OPERANDS_PER_BYTE = 4
"""Literals take no bits, so a small file could stand for a huge one. Real files stay under 1.5."""

_END_BLOCK, _ENTER_BLOCK, _DEFINE_ABBREVIATION, _PLAIN_RECORD = range(4)
_PAUSE, _BLOB = -1, -2
"""Other reasons than the next entry's id for a run of records to end."""
_SET_BLOCK_ID = 1
_WORK_BETWEEN_CHECKS = 1 << 16
_MAX_SOURCE = 4096
"""A real BLOCKINFO block is far shorter, so that `diff` need not load hashlib for it."""

_Seen = dict[tuple[object, ...], Block]
"""The blocks of modules, by all that decides how their bytes decode."""


def read_bitstream(
    data: bytes, budget: Budget, *, skip: Container[int] = (), defer: Container[int] = ()
) -> Bitstream:
    """Decodes raw or wrapped bitcode. Blocks whose id is in `skip` are left empty.

    A module's blocks whose id is in `defer` are not decoded until `Block.load` asks for them.
    """
    return _Reader(data, budget, skip, defer, {}).read()


def read_pair(
    a: bytes, b: bytes, budget: Budget, *, defer: Container[int] = ()
) -> tuple[Bitstream, Bitstream]:
    """Decodes two streams. What is byte-equal is decoded once, and its records are shared."""
    seen: _Seen = {}
    return _Reader(a, budget, (), defer, seen).read(), _Reader(b, budget, (), defer, seen).read()


def _extent(data: bytes) -> tuple[int, int]:
    """The bytes that hold the stream."""
    if len(data) > MAX_BYTES:
        raise LimitError(f"the bitcode is larger than {MAX_BYTES >> 20} MB", 0)
    start, size = 0, len(data)
    if data.startswith(WRAPPER_MAGIC) and len(data) >= 20:
        start, size = struct.unpack_from("<II", data, 8)
        if start < 20 or start % 4 or start + size > len(data):
            raise MalformedError("the bitcode wrapper points outside the file", 8)
    if not data.startswith(MAGIC, start, start + size):
        raise MalformedError("this is not LLVM bitcode", start)
    return start, start + size


class _Inherited(NamedTuple):
    """The abbreviations that BLOCKINFO gives each kind of block."""

    by_block: dict[int, list[Abbreviation]]
    source: bytes = b""
    """The bytes that defined them, or a digest of those. Where it is equal, blocks decode alike."""


class _Deferred:
    """Decodes a block that the reader passed over."""

    def __init__(self, reader: "_Reader", width: int, inherited: _Inherited) -> None:
        self.reader, self.width, self.inherited = reader, width, inherited
        self.paid = False
        """Whether the block's operands already count against the file's limit."""

    def decode(self, block: Block, unwanted: Container[int] | None) -> Block:
        reader, head = self.reader, unwanted is not None
        reader.unwanted = unwanted or ()
        reader.inherited, work_left = self.inherited, reader.work_left
        filled = Block(block.id, block.start, block.end, block.position)
        reader.fill(filled, self.width, 1, head=head)
        if self.paid or head:
            reader.work_left = work_left
        self.paid |= not head
        return filled

    def find(self, block: Block, block_id: int, after: int) -> list[Block]:
        """Looks at every place where such a sub-block could start. In doubt, it decodes them all.

        A sub-block follows a word that gives its length, and before that, at any bit, its header.
        """
        reader, work_left = self.reader, self.reader.work_left
        count = (block.end - after) // 4
        header = f"{block_id:08b}{_ENTER_BLOCK:0{self.width}b}"
        places = []
        for number, length in _possible_lengths(reader.data, after, count):
            start = after + 4 * number
            # From the last bit back: up to 31 of padding, 4 or 8 for the width, the header.
            bits = f"{int.from_bytes(reader.data[start - 12 : start], 'little'):096b}"
            if header in bits[4 : 39 + len(header)]:
                places.append((number, length, bits.lstrip("0")))
        if not places:
            return []
        # As LLVM writes it, the block comes last and its ids are 3 bits wide.
        number, length, bits = places[0]
        if length != count - 2 - number or not bits.startswith(f"11{header}"):
            return self.decode(block, None).find(block_id, after)
        outer = Block(block.id, block.start, block.end, block.position)
        reader.inherited, reader.unwanted = self.inherited, ()
        reader.enter(outer, 8 * (after + 4 * number - 12) + len(bits) - 10, 2)
        reader.work_left = work_left
        return outer.blocks

    def spelling(self, block: Block) -> object:
        content = self.reader.data[block.start : block.end]
        return block.id, self.width, self.inherited.source, content


def _possible_lengths(data: bytes, start: int, count: int) -> Iterator[tuple[int, int]]:
    """Which of `count` words could be the length of a block that ends before the last of them."""
    top, second = (
        int.from_bytes(data[start + at : start + 4 * count : 4], "little") for at in (3, 2)
    )
    # The high bytes of a length are zero, which rules out most words without a look at each.
    high = (top * (count < 1 << 24) | second * (count < 1 << 16)).to_bytes(count, "little")
    number = -1
    while (number := high.find(0, number + 1)) >= 0:
        at = start + 4 * number
        if 0 < (length := int.from_bytes(data[at : at + 4], "little")) <= count - 2 - number:
            yield number, length


class _Reader:
    def __init__(
        self, data: bytes, budget: Budget, skip: Container[int], defer: Container[int], seen: _Seen
    ) -> None:
        self.data = data
        self.seen = seen
        self.start, self.end = _extent(data)
        self.budget = budget
        self.skip, self.defer = skip, defer
        self.unwanted: Container[int] = ()
        self.window = BitWindow(data, self.end)
        self.inherited = _Inherited({})
        self.known: dict[tuple[Field, ...], Abbreviation] = {}
        self.fields_left = MAX_ABBREVIATED_FIELDS
        self.work_left = MAX_OPERANDS_PER_BYTE * (self.end - self.start) + _WORK_BETWEEN_CHECKS

    def read(self) -> Bitstream:
        top = Block(-1, self.start, self.end, 0)
        offset = self.start + len(MAGIC)
        # Archives pad their members, so what cannot be a block is left as trailing bytes.
        while self.end - offset > 8 and self.data[offset] & 3 == _ENTER_BLOCK:
            if top.blocks and top.blocks[-1].id != BLOCKINFO:
                self.inherited = _Inherited({})
            offset = self.enter(top, 8 * offset + 2, 0) // 8
        if not top.blocks:
            raise MalformedError("the bitcode holds no block", offset)
        # Deferred blocks keep the reader alive, which must not keep every record alive.
        self.seen = {}
        return Bitstream(self.data, self.start, offset, tuple(top.blocks))

    def enter(self, parent: Block, position: int, depth: int) -> int:
        """Reads the block whose header is at `position`, and gives the position after it."""
        if depth == MAX_DEPTH:
            raise LimitError(f"blocks are nested more than {MAX_DEPTH} deep", position // 8)
        (block_id, width), position = self.window.read(position, _header)
        start = aligned(position) // 8 + 4
        end = start + 4 * int.from_bytes(self.data[start - 4 : start], "little")
        if end > parent.end:
            raise MalformedError(f"block {block_id} is cut short or too long", start - 4)
        if not 2 <= width <= 32:
            raise MalformedError(f"block {block_id} has ids {width} bits wide", start - 4)
        deferred = depth == 1 and block_id in self.defer
        undecoded = _Deferred(self, width, self.inherited) if deferred else None
        block = Block(block_id, start, end, len(parent.records), undecoded=undecoded)
        if block_id == BLOCKINFO and block_id not in self.skip:
            self._inherit(block, width, depth)
        elif not deferred and block_id not in self.skip:
            self._decode_once(block, width, depth)
        parent.blocks.append(block)
        return 8 * end

    def _inherit(self, block: Block, width: int, depth: int) -> None:
        """Reads a BLOCKINFO block into the table of inherited abbreviations.

        The table is replaced, not changed: blocks that were deferred hold the earlier one.
        """
        by_block, source = self.inherited
        self._spend(sum(map(len, by_block.values())), 8 * block.start)
        source += b"%d,%d:%b" % (width, block.end - block.start, self.data[block.start : block.end])
        source = digest(source) if len(source) > _MAX_SOURCE else source
        self.inherited = _Inherited({key: known[:] for key, known in by_block.items()}, source)
        self.fill(block, width, depth)

    def _decode_once(self, block: Block, width: int, depth: int) -> None:
        inherited = self.inherited
        content = self.data[block.start : block.end] if depth == 1 else None
        key = (block.id, width, inherited.source, content)
        if twin := self.seen.get(key):
            block.records, block.blobs, block.blocks = twin.records, twin.blobs, twin.blocks
            return
        self.fill(block, width, depth)
        if content and inherited is self.inherited:
            self.seen[key] = block

    def fill(self, block: Block, width: int, depth: int, *, head: bool = False) -> None:
        records = block.records
        abbreviations = self.inherited.by_block.get(block.id, [])[:]
        position, limit = 8 * block.start, 8 * block.end
        self._spend(len(abbreviations) // 16, position)
        while position < limit:
            if head and len(records) > 1:
                return
            room = 1 if head else limit - position
            entry, position = self.window.read(
                position, self._run, room, width, abbreviations, records
            )
            if entry == _BLOB:
                position = self._blob(block, position)
                first = depth == 1 and len(records) == 1 and block.id not in self.defer
                state = (block.id, width, *abbreviations) if first else ()
                if state and (rest := self._rest(block, position // 8, state)):
                    records += rest
                    return
            elif entry == _ENTER_BLOCK:
                position = self.enter(block, position, depth + 1)
            elif entry == _DEFINE_ABBREVIATION:
                position = self._define(block, position, width, abbreviations)
            elif entry == _END_BLOCK:
                if aligned(position) == limit:
                    return
                break
        raise MalformedError(f"block {block.id} does not end where it says", position // 8)

    def _run(
        self,
        bits: bytearray,
        first: int,
        room: int,
        width: int,
        abbreviations: list[Abbreviation],
        records: list[Record],
    ) -> tuple[int, int]:
        """Decodes the records that start within `room` bits, and gives why and where it stopped."""
        position, limit, mask = first, first + room, (1 << width) - 1
        stopped, work = _PAUSE, 0
        try:
            while position < limit and work < _WORK_BETWEEN_CHECKS:
                entry = bits[position] & mask if width <= 6 else fixed(bits, position, width)
                if entry > _PLAIN_RECORD:
                    if entry - 4 >= len(abbreviations):
                        raise MalformedError(f"abbreviation {entry} is not defined", position // 8)
                    abbreviation = abbreviations[entry - 4]
                    code, operands, position = abbreviation.decode(bits, position + width)
                    if abbreviation.has_blob:
                        stopped, limit = _BLOB, 0
                elif entry < _PLAIN_RECORD:
                    stopped, position = entry, position + width
                    break
                # Nearly every plain record has a count of one chunk, and a code of one or two.
                elif (code := bits[at := position + width]) < 32 > (count := bits[at + 6]):
                    operands, position = vbr6_run(bits, at + 12, count)
                elif code >= 32 > (count := bits[at + 12]) and bits[at + 6] == 1:
                    operands, position = vbr6_run(bits, at + 18, count)
                else:
                    code, operands, position = plain_record(bits, at)
                records.append((code, operands))
                work += len(operands) + 2
        except IndexError:
            if position == first:
                raise
        self._spend(work, position)
        return stopped, position

    def _rest(self, block: Block, offset: int, state: tuple[object, ...]) -> list[Record]:
        """The records from `offset` on, if a block seen earlier has the same bytes there.

        Metadata starts with its strings. Where only they differ, the rest is decoded already.
        """
        twin = self.seen.setdefault((*state, self.data[offset : block.end]), block)
        return twin.records[1:] if not twin.blocks and len(twin.blobs) == 1 else []

    def _spend(self, work: int, position: int) -> None:
        self.budget.check(position // 8)
        self.work_left -= work
        if self.work_left < 0:
            message = f"the bitcode expands to over {MAX_OPERANDS_PER_BYTE} operands a byte"
            raise LimitError(message, position // 8)

    def _blob(self, block: Block, position: int) -> int:
        size, position = self.window.read(position, vbr, 6)
        start = aligned(position) // 8
        if start + size > block.end:
            raise MalformedError(f"a blob of {size} bytes cannot fit in its block", start)
        block.blobs[len(block.records) - 1] = self.data[start : start + size]
        return aligned(8 * (start + size))

    def _define(
        self, block: Block, position: int, width: int, abbreviations: list[Abbreviation]
    ) -> int:
        fields, position = self.window.read(position, read_definition)
        self._spend(len(fields), position)
        if fields not in self.known:
            self.fields_left -= len(fields)
            if self.fields_left < 0:
                raise LimitError("the bitcode defines too many abbreviations", position // 8)
            self.known[fields] = specialise(fields)
        if block.id == BLOCKINFO:
            code, operands = block.records[-1] if block.records else (None, [])
            if code != _SET_BLOCK_ID or not operands:
                raise MalformedError("an abbreviation is defined for no block", position // 8)
            abbreviations = self.inherited.by_block.setdefault(operands[0], [])
        abbreviations.append(self.known[fields])
        (encoding, code), *_ = fields
        if encoding is Encoding.LITERAL and code in self.unwanted and block.id != BLOCKINFO:
            kinds = {encoding for encoding, _ in fields}
            entry = len(abbreviations) + _PLAIN_RECORD
            if kinds.isdisjoint((Encoding.ARRAY, Encoding.BLOB)) and entry < 1 << width <= 64:
                abbreviations[-1] = skipper(fields, entry, width)
        return position


def _header(bits: bytearray, position: int) -> tuple[tuple[int, int], int]:
    """A block's id, and the width of the ids inside it."""
    block_id, position = vbr(bits, position, 8)
    width, position = vbr(bits, position, 4)
    return (block_id, width), position
