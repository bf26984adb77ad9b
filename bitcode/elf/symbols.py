"""Compares two symbol tables of ELF files."""

from collections.abc import Collection

from bitcode.alignment import moved
from bitcode.comparison import Impact, Kind, Row
from bitcode.elf.match import LabelledObject
from bitcode.elf.reader import FILE, FUNCTIONS, SECTION, ElfSection, ElfSymbol
from bitcode.hashed_names import without_hashes
from bitcode.pairing import Pairing
from bitcode.tally import Tally, changed_fields
from bitcode.wording import contrasted

_Table = tuple[LabelledObject, ElfSection]


def compare_symbols(
    a: _Table, b: _Table, pairing: Pairing, differing: Collection[int], tally: Tally
) -> None:
    """Adds the differences between two symbol tables to the tally.

    `differing` holds A's sections whose code differs, which explains their symbols' places.
    """
    (left, old), (right, new) = a, b
    part = old.name
    _tally_lone(a, pairing.only_a, Kind.REMOVED, tally)
    _tally_lone(b, pairing.only_b, Kind.ADDED, tally)
    ordered = []
    for i, j in pairing.pairs:
        x, y = old.symbols[i], new.symbols[j]
        is_debug = left.debug.has_symbol(old, i) and right.debug.has_symbol(new, j)
        impact = Impact.DEBUG if is_debug else Impact.CODE
        if not is_debug and x.type != SECTION:
            ordered.append((i, j))
        if x.name != y.name and not (_follows_section(left, x) and _follows_section(right, y)):
            _tally_renamed(x, y, impact, part, tally)
        before, after = left.symbol_fields(x), right.symbol_fields(y)
        fills_section = _fills_section(left, x) and _fills_section(right, y)
        if (x.value, x.size) != (y.value, y.size) and (x.section in differing or fills_section):
            lead = "the places and sizes of symbols follow from their sections, which differ"
            tally.add((Kind.DERIVED, Impact.ENCODING, part, "SYMBOL"), lead, "")
        else:
            before |= {"value": hex(x.value), "size": x.size}
            after |= {"value": hex(y.value), "size": y.size}
        if before != after:
            phrase = f"{x.name}: {changed_fields(before, after)}"
            impact = Impact.CODE if x.type == FILE else impact  # Only its name is provenance.
            tally.add((Kind.CHANGED, impact, part, "SYMBOL"), "changed", phrase, name=x.name)
    for i, j in moved(ordered):
        name, key = old.symbols[i].name, (Kind.PERMUTED, Impact.CODE, part, "SYMBOL")
        tally.add(key, "symbols in another order", name, Row(name, name, i, j), name=name)


def _follows_section(side: LabelledObject, symbol: ElfSymbol) -> bool:
    return symbol.type == SECTION and symbol.name == side.file.section(max(symbol.section, 0)).name


def _fills_section(side: LabelledObject, symbol: ElfSymbol) -> bool:
    size = len(side.file.section(max(symbol.section, 0)).data)
    return size > 0 and (symbol.value, symbol.size) == (0, size)


def _tally_lone(table: _Table, indexes: list[int], kind: Kind, tally: Tally) -> None:
    side, section = table
    for index in indexes:
        symbol = section.symbols[index]
        impact = Impact.DEBUG if side.debug.has_symbol(section, index) else Impact.CODE
        name = symbol.name or "(no name)"
        letter, row = ("A", Row(name, None)) if kind is Kind.REMOVED else ("B", Row(None, name))
        tally.add(
            (kind, impact, section.name, "SYMBOL"),
            f"symbols only in {letter}",
            name,
            row,
            name=symbol.name,
            is_function=symbol.type in FUNCTIONS,
        )


def _tally_renamed(x: ElfSymbol, y: ElfSymbol, impact: Impact, part: str, tally: Tally) -> None:
    row = Row(x.name, y.name)
    if x.type == FILE:
        key = Kind.CHANGED, impact, part, "SOURCE_FILENAME"
        tally.add(key, "the source file's name", contrasted(x.name, y.name), row)
    else:
        key, lead = (Kind.RENAMED, impact, part, "SYMBOL"), "symbols renamed, in a hash alone"
        tally.add(key, lead, without_hashes(x.name), row, name=x.name)
