"""Reads SYMTAB, the list of symbols that a linker takes in place of the module."""

import struct
from typing import NamedTuple

from bitcode.bitstream.blocks import Block
from bitcode.errors import MalformedError
from bitcode.llvm.file import StringTable
from bitcode.llvm.roles.instructions import DEBUG_INTRINSICS

# A string is an offset and a size in STRTAB; an array is an offset and a count in this blob.
_HEADER = struct.Struct("<I2I2I2I2I2I2I2I2I2I")
_MODULE, _SYMBOL, _UNCOMMON, _STRING = (struct.Struct(f"<{n}I") for n in (3, 6, 6, 2))
_COMDATS = {2: struct.Struct("<2I"), 3: struct.Struct("<3I"), 4: struct.Struct("<3I")}
"""By the table's version."""
_NO_COMDAT = 0xFFFFFFFF
_HAS_UNCOMMON = 1 << 2


class Symbol(NamedTuple):
    name: str
    ir_name: str
    flags: int
    module: int
    comdat: tuple[object, ...]
    uncommon: tuple[object, ...]
    """The size and alignment of a common symbol, the COFF fallback name and the section."""


class SymbolTable(NamedTuple):
    symbols: tuple[Symbol, ...]
    """Without the debug intrinsics, which the linker ignores."""
    target: tuple[str, ...]
    """The triple, the COFF linker options and the dependent libraries."""
    provenance: tuple[str, ...]
    """The table's version, its producer and the source file's name."""


def read_symbols(block: Block, strings: StringTable, ignored: set[str]) -> SymbolTable:
    """`ignored` holds the names, as the IR has them, of symbols to leave out."""
    try:
        return _read(block.blobs[0], strings, ignored)
    except (struct.error, KeyError, IndexError):
        raise MalformedError(
            "the symbol table is broken or of a new version", block.start
        ) from None


def _read(blob: bytes, strings: StringTable, ignored: set[str]) -> SymbolTable:
    version, *words = _HEADER.unpack_from(blob)
    producer, modules, comdats, symbols, uncommons, triple, source, options, libraries = zip(
        words[::2], words[1::2], strict=True
    )

    def array(row: struct.Struct, start: int, count: int) -> list[tuple[int, ...]]:
        return [row.unpack_from(blob, start + n * row.size) for n in range(count)]

    name = strings.name
    groups = [(name(*row[:2]), *row[2:]) for row in array(_COMDATS[version], *comdats)]
    extras = [(*row[:2], name(*row[2:4]), name(*row[4:])) for row in array(_UNCOMMON, *uncommons)]
    rows = array(_SYMBOL, *symbols)
    found: list[Symbol] = []
    for module, (first, last, extra) in enumerate(array(_MODULE, *modules)):
        if first != len(found):
            raise IndexError(first)
        for *places, comdat, flags in rows[first:last]:
            group = () if comdat == _NO_COMDAT else groups[comdat]
            uncommon = extras[extra] if flags & _HAS_UNCOMMON else ()
            extra += bool(uncommon)
            found.append(
                Symbol(name(*places[:2]), name(*places[2:]), flags, module, group, uncommon)
            )
    return SymbolTable(
        tuple(
            symbol for symbol in found if not _is_debug(symbol) and symbol.ir_name not in ignored
        ),
        (name(*triple), name(*options), *(name(*row) for row in array(_STRING, *libraries))),
        (f"version {version}", name(*producer), name(*source)),
    )


def _is_debug(symbol: Symbol) -> bool:
    # Mach-O puts an underscore before each name.
    return symbol.name.removeprefix("_") in DEBUG_INTRINSICS
