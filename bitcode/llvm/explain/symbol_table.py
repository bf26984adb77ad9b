"""Reads and compares SYMTAB, the list of symbols that a linker takes in place of the module."""

import struct
from typing import NamedTuple

from bitcode.alignment import Pair, moved, pair_equal
from bitcode.bitstream.blocks import Block
from bitcode.comparison import Finding, Impact, Kind, Row
from bitcode.errors import MalformedError
from bitcode.llvm.explain.groups import Groups, Remark, finding, with_context
from bitcode.llvm.file import BitcodeFile, StringTable
from bitcode.llvm.roles import DEBUG_INTRINSICS
from bitcode.llvm.spelling import clip, joined

# A string is an offset and a size in STRTAB; an array is an offset and a count in this blob.
_HEADER = struct.Struct("<I2I2I2I2I2I2I2I2I2I")
_MODULE, _SYMBOL, _UNCOMMON, _STRING = (struct.Struct(f"<{n}I") for n in (3, 6, 6, 2))
_COMDATS = {2: struct.Struct("<2I"), 3: struct.Struct("<3I"), 4: struct.Struct("<3I")}
"""By the table's version."""
_NO_COMDAT = 0xFFFFFFFF
_HAS_UNCOMMON = 1 << 2

PART = "SYMTAB"


class LinkerSymbol(NamedTuple):
    name: str
    ir_name: str
    flags: int
    module: int
    comdat: tuple[object, ...]
    uncommon: tuple[object, ...]
    """The size and alignment of a common symbol, the COFF fallback name and the section."""


class SymbolTable(NamedTuple):
    symbols: tuple[LinkerSymbol, ...]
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
    found: list[LinkerSymbol] = []
    for module, (first, last, extra) in enumerate(array(_MODULE, *modules)):
        if first != len(found):
            raise IndexError(first)
        for *places, comdat, flags in rows[first:last]:
            group = () if comdat == _NO_COMDAT else groups[comdat]
            uncommon = extras[extra] if flags & _HAS_UNCOMMON else ()
            extra += bool(uncommon)
            found.append(
                LinkerSymbol(name(*places[:2]), name(*places[2:]), flags, module, group, uncommon)
            )
    return SymbolTable(
        tuple(
            symbol for symbol in found if not _is_debug(symbol) and symbol.ir_name not in ignored
        ),
        (name(*triple), name(*options), *(name(*row) for row in array(_STRING, *libraries))),
        (f"version {version}", name(*producer), name(*source)),
    )


def _is_debug(symbol: LinkerSymbol) -> bool:
    # Mach-O puts an underscore before each name.
    return symbol.name.removeprefix("_") in DEBUG_INTRINSICS


def compare_symbol_tables(
    a: BitcodeFile, b: BitcodeFile, modules: Impact, ignored: set[str]
) -> list[Finding]:
    """Reports what differs between the files' symbol tables, unless their code does.

    `modules` is the worst difference between the modules that the tables were made from.
    `ignored` names the declarations that only debug info uses.
    """
    if modules.rank >= Impact.CODE.rank:
        return []
    groups = Groups(PART)
    if len(a.symbol_tables) != len(b.symbol_tables):
        sentence = "the sides have different numbers of symbol tables; a linker makes what it lacks"
        groups.say(Kind.ENCODING, Impact.ENCODING, "SYMTAB", sentence)
        return groups.findings()
    findings = []
    for ours, theirs in zip(a.symbol_tables, b.symbol_tables, strict=True):
        if (ours[0].blobs, ours[1].data) == (theirs[0].blobs, theirs[1].data):
            continue
        try:
            old, new = read_symbols(*ours, ignored), read_symbols(*theirs, ignored)
            findings += _compare(old, new, modules)
        except MalformedError as error:
            groups.say(Kind.UNEXPLAINED, Impact.UNKNOWN, "SYMTAB", str(error))
    return findings + groups.findings()


def _compare(a: SymbolTable, b: SymbolTable, modules: Impact) -> list[Finding]:
    groups = Groups(PART)
    pairs = pair_equal([symbol.name for symbol in a.symbols], [symbol.name for symbol in b.symbols])
    in_a, in_b = {i for i, _ in pairs}, {j for _, j in pairs}
    for i, symbol in enumerate(a.symbols):
        if i not in in_a:
            sentence = f"only A lists the symbol {clip(symbol.name)}"
            groups.say(Kind.REMOVED, Impact.CODE, "SYMBOL", sentence, Row(_line(symbol), None))
    for j, symbol in enumerate(b.symbols):
        if j not in in_b:
            sentence = f"only B lists the symbol {clip(symbol.name)}"
            groups.say(Kind.ADDED, Impact.CODE, "SYMBOL", sentence, Row(None, _line(symbol)))
    for i, j in pairs:
        if a.symbols[i] != b.symbols[j]:
            row = Row(_line(a.symbols[i]), _line(b.symbols[j]))
            groups.say(Kind.CHANGED, Impact.CODE, "SYMBOL", f"symbol {row.a} → {row.b}", row)
    headers = [(a.target, b.target, Impact.CODE)]
    if modules.rank < Impact.DEBUG.rank:
        headers.append((a.provenance, b.provenance, Impact.DEBUG))
    for ours, theirs, impact in headers:
        if ours != theirs:
            row = Row(joined(ours, clip), joined(theirs, clip))
            sentence = f"the symbol table's header: {row.a} → {row.b}"
            groups.say(Kind.CHANGED, impact, "SYMTAB_HEADER", sentence, row)
    return _permuted(a, b, pairs) + groups.findings()


def _permuted(a: SymbolTable, b: SymbolTable, pairs: list[Pair]) -> list[Finding]:
    out_of_place = moved(pairs)
    if not out_of_place:
        return []
    notes = []
    for i, j, stayed in with_context(pairs, out_of_place):
        row = Row(_line(a.symbols[i]), _line(b.symbols[j]), i, j, stayed)
        notes.append(Remark("", (row,), () if stayed else (a.symbols[i].name,)))
    names = joined([a.symbols[i].name for i, _ in out_of_place], clip, 4)
    summary = f"the linker's symbols are in another order: {names} moved"
    return [finding(Kind.PERMUTED, Impact.CODE, PART, "SYMBOL", len(out_of_place), summary, notes)]


def _line(symbol: LinkerSymbol) -> str:
    details = [f"flags {symbol.flags:#x}", *map(str, symbol.comdat + symbol.uncommon)]
    if symbol.ir_name not in ("", symbol.name):
        details.append(f"for @{symbol.ir_name}")
    return f"{clip(symbol.name)} ({joined(details, clip)})"
