"""Splits a bitcode file into its modules and the tables that they share."""

from typing import NamedTuple

from bitcode.bitstream.blocks import Bitstream, Block
from bitcode.errors import LimitError, MalformedError
from bitcode.llvm.graph import text
from bitcode.llvm.roles import BlockId

MAX_READS_OF_A_STRING_TABLE = 16
"""Names may overlap, so a small table could stand for a huge amount of text."""


class StringTable:
    """The blob of a STRTAB block."""

    def __init__(self, block: Block | None) -> None:
        self._offset = block.start if block else 0
        self.data = block.blobs.get(0, b"") if block else b""
        self._allowance = MAX_READS_OF_A_STRING_TABLE * len(self.data) + (1 << 20)

    def name(self, start: int, size: int) -> str:
        if not size:
            return ""
        if start + size > len(self.data):
            raise MalformedError("a name lies outside the string table", self._offset)
        self._allowance -= size
        if self._allowance < 0:
            raise LimitError("the names in the string table overlap too much", self._offset)
        return text(self.data[start : start + size])


class ModuleBlocks(NamedTuple):
    block: Block
    identification: Block | None
    strings: StringTable
    data: bytes
    """The whole file."""


class BitcodeFile(NamedTuple):
    stream: Bitstream
    modules: tuple[ModuleBlocks, ...]
    symbol_tables: tuple[tuple[Block, StringTable], ...]
    strays: tuple[Block, ...]
    """The top-level blocks that are none of the above."""


def split(stream: Bitstream) -> BitcodeFile:
    """Sorts the top-level blocks into modules, symbol tables and strays.

    A module or symbol table takes its names from the first string table after it.
    """
    modules, symbol_tables, strays = [], [], []
    strings = StringTable(None)
    pending = list(stream.blocks)
    while pending:
        block = pending.pop()
        one_blob = block.records == [(1, [])] and block.blobs and not block.blocks
        if block.id == BlockId.MODULE:
            identified = pending and pending[-1].id == BlockId.IDENTIFICATION
            identification = pending.pop() if identified else None
            modules.append(ModuleBlocks(block, identification, strings, stream.data))
        elif block.id == BlockId.STRTAB and one_blob:
            strings = StringTable(block)
        elif block.id == BlockId.SYMTAB and one_blob:
            symbol_tables.append((block, strings))
        else:
            strays.append(block)
    return BitcodeFile(
        stream,
        tuple(reversed(modules)),
        tuple(reversed(symbol_tables)),
        tuple(reversed(strays)),
    )
