"""Decodes a bitstream into blocks and records."""

import struct
from collections.abc import Container
from dataclasses import replace
from hashlib import blake2b

from bitcode.bitstream.abbreviations import (
    Abbreviation,
    Field,
    plain_record,
    read_definition,
    specialise,
)
from bitcode.bitstream.bits import aligned, fixed, spread, vbr
from bitcode.bitstream.blocks import BLOCKINFO, Bitstream, Block, Record
from bitcode.budget import Budget
from bitcode.errors import LimitError, MalformedError

MAGIC = b"BC\xc0\xde"
WRAPPER_MAGIC = b"\xde\xc0\x17\x0b"

MAX_BYTES = 256 << 20
MAX_DEPTH = 32
MAX_ABBREVIATED_FIELDS = 20_000
"""Counted over the different abbreviations of a file. Compilers write a few hundred."""
MAX_OPERANDS_PER_BYTE = 4
"""Literals take no bits, so a small file could stand for a huge one. Real files stay under 1.5."""

_END_BLOCK, _ENTER_BLOCK, _DEFINE_ABBREVIATION, _PLAIN_RECORD = range(4)
_SET_BLOCK_ID = 1
_WORK_BETWEEN_CHECKS = 1 << 16

_Seen = dict[tuple[object, ...], Block]
"""The blocks of modules, by all that decides how their bytes decode."""


def read_bitstream(data: bytes, budget: Budget, *, skip: Container[int] = ()) -> Bitstream:
    """Decodes raw or wrapped bitcode. Blocks whose id is in `skip` are left empty."""
    return _Reader(data, budget, skip, {}).read()


def read_pair(a: bytes, b: bytes, budget: Budget) -> tuple[Bitstream, Bitstream]:
    """Decodes two streams. What is byte-equal is decoded once, and its records are shared."""
    seen: _Seen = {}
    return _Reader(a, budget, (), seen).read(), _Reader(b, budget, (), seen).read()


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


class _Reader:
    def __init__(self, data: bytes, budget: Budget, skip: Container[int], seen: _Seen) -> None:
        self.data = data
        self.seen = seen
        self.blockinfo = b""
        """A digest of the bytes that defined `inherited`."""
        self.start, self.end = _extent(data)
        self.budget = budget
        self.skip = skip
        self.bits = bytearray(8 * self.end)
        self.inherited: dict[int, list[Abbreviation]] = {}
        self.known: dict[tuple[Field, ...], Abbreviation] = {}
        self.fields_left = MAX_ABBREVIATED_FIELDS
        self.work_left = MAX_OPERANDS_PER_BYTE * (self.end - self.start) + _WORK_BETWEEN_CHECKS

    def read(self) -> Bitstream:
        spread(self.data, self.start, self.end, self.bits)
        top = Block(-1, self.start, self.end, 0)
        offset = self.start + len(MAGIC)
        # Archives pad their members, so what cannot be a block is left as trailing bytes.
        while self.end - offset > 8 and self.data[offset] & 3 == _ENTER_BLOCK:
            if top.blocks and top.blocks[-1].id != BLOCKINFO:
                self.inherited, self.blockinfo = {}, b""
            offset = self._enter(top, 8 * offset + 2, 0) // 8
        if not top.blocks:
            raise MalformedError("the bitcode holds no block", offset)
        return Bitstream(self.data, self.start, offset, tuple(top.blocks))

    def _enter(self, parent: Block, position: int, depth: int) -> int:
        """Reads the block whose header is at `position`, and gives the position after it."""
        if depth == MAX_DEPTH:
            raise LimitError(f"blocks are nested more than {MAX_DEPTH} deep", position // 8)
        try:
            block_id, position = vbr(self.bits, position, 8)
            width, position = vbr(self.bits, position, 4)
        except IndexError:
            raise MalformedError("the bitcode ends inside a block's header", self.end) from None
        start = aligned(position) // 8 + 4
        end = start + 4 * int.from_bytes(self.data[start - 4 : start], "little")
        if end > parent.end:
            raise MalformedError(f"block {block_id} is cut short or too long", start - 4)
        if not 2 <= width <= 32:
            raise MalformedError(f"block {block_id} has ids {width} bits wide", start - 4)
        block = Block(block_id, start, end, len(parent.records))
        key = (block_id, width, self.blockinfo, self.data[start:end]) if depth == 1 else ()
        if twin := self.seen.get(key):
            block = replace(twin, start=start, end=end, position=block.position)
        elif block_id not in self.skip:
            blockinfo = self.blockinfo
            try:
                self._fill(block, width, depth)
            except IndexError:
                raise MalformedError("the bitcode ends inside a record", self.end) from None
            if block_id == BLOCKINFO:
                self.blockinfo = blake2b(blockinfo + bytes([width]) + self.data[start:end]).digest()
            elif key and blockinfo is self.blockinfo:
                self.seen[key] = block
        parent.blocks.append(block)
        return 8 * end

    def _fill(self, block: Block, width: int, depth: int) -> None:
        bits, records = self.bits, block.records
        abbreviations = self.inherited.get(block.id, [])[:]
        position, limit, mask = 8 * block.start, 8 * block.end, (1 << width) - 1
        work = len(abbreviations) // 16
        while position < limit:
            entry = bits[position] & mask if width <= 6 else fixed(bits, position, width)
            position += width
            if entry == _PLAIN_RECORD:
                code, operands, position = plain_record(bits, position)
            elif entry > _PLAIN_RECORD:
                if entry - 4 >= len(abbreviations):
                    raise MalformedError(f"abbreviation {entry} is not defined", position // 8)
                decode, has_blob = abbreviations[entry - 4]
                code, operands, position = decode(bits, position)
                if has_blob:
                    position = self._blob(block, position)
                    state = (block.id, width, *abbreviations) if depth == 1 and not records else ()
                    if state and (rest := self._rest(block, position // 8, state)):
                        records += [(code, operands), *rest]
                        return
            elif entry == _ENTER_BLOCK:
                position = self._enter(block, position, depth + 1)
                continue
            elif entry == _DEFINE_ABBREVIATION:
                position = self._define(block, position, abbreviations)
                continue
            elif aligned(position) == limit:
                self._spend(work, position)
                return
            else:
                break
            records.append((code, operands))
            work += len(operands) + 2
            if work > _WORK_BETWEEN_CHECKS:
                self._spend(work, position)
                work = 0
        raise MalformedError(f"block {block.id} does not end where it says", position // 8)

    def _rest(self, block: Block, offset: int, state: tuple[object, ...]) -> list[Record]:
        """Metadata starts with its strings. Where only they differ, the rest is decoded already."""
        twin = self.seen.setdefault((*state, self.data[offset : block.end]), block)
        return twin.records[1:] if not twin.blocks and len(twin.blobs) == 1 else []

    def _spend(self, work: int, position: int) -> None:
        self.budget.check(position // 8)
        self.work_left -= work
        if self.work_left < 0:
            message = f"the bitcode expands to over {MAX_OPERANDS_PER_BYTE} operands a byte"
            raise LimitError(message, position // 8)

    def _blob(self, block: Block, position: int) -> int:
        size, position = vbr(self.bits, position, 6)
        start = aligned(position) // 8
        if start + size > block.end:
            raise MalformedError(f"a blob of {size} bytes cannot fit in its block", start)
        block.blobs[len(block.records)] = self.data[start : start + size]
        return aligned(8 * (start + size))

    def _define(self, block: Block, position: int, abbreviations: list[Abbreviation]) -> int:
        fields, position = read_definition(self.bits, position)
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
            abbreviations = self.inherited.setdefault(operands[0], [])
        abbreviations.append(self.known[fields])
        return position
