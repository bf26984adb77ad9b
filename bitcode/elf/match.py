"""Pairs the sections and symbols of two object files, and describes each in terms both share.

Indexes shift whenever a section or symbol comes or goes, so each is replaced by a label that only
its partner also has. A poor pairing therefore shows as a difference, and never hides one.
"""

from collections.abc import Callable, Hashable, Iterator, Mapping
from hashlib import sha256
from typing import NamedTuple

from elftools.elf.constants import SH_FLAGS
from elftools.elf.enums import ENUM_ST_INFO_BIND, ENUM_ST_INFO_TYPE, ENUM_ST_VISIBILITY

from bitcode.elf.purpose import DebugInfo, is_table
from bitcode.elf.reader import FILE, FUNCTIONS, SECTION, ElfObject, ElfSection, ElfSymbol
from bitcode.errors import MalformedError
from bitcode.hashed_names import without_hashes
from bitcode.pairing import Pairing, pair_pieces

_ADDRESS_SIGNIFICANCE = str(0x6FFF4C03), "SHT_LLVM_ADDRSIG"
_SPECIAL_SECTIONS = {0: "undefined", -0xFFF1: "absolute", -0xFFF2: "common"}


class LabelledRelocation(NamedTuple):
    offset: int
    type: int
    target: str
    addend: int | None


class _PlacedSymbol(NamedTuple):
    symbol: ElfSymbol
    home: str
    contents: memoryview


class LabelledObject:
    """One side of a comparison."""

    def __init__(self, file: ElfObject) -> None:
        self.file = file
        self.debug = DebugInfo(file)
        self.section_labels: list[str] = []
        self.symbol_labels: dict[int, list[str]] = {}
        """For each symbol table, by its index."""
        self._relocated: dict[int, list[ElfSection]] = {}
        self._defined: dict[int, list[tuple[int, int]]] = {}
        self._orders: dict[int, str] = {}
        for section in file.sections:
            if section.relocations is not None:
                self._relocated.setdefault(section.header.sh_info, []).append(section)
            for index, symbol in enumerate(section.symbols):
                if symbol.size and symbol.type != SECTION:
                    self._defined.setdefault(symbol.section, []).append((section.index, index))

    def section_fields(self, section: ElfSection) -> dict[str, object]:
        """Its header, but for what only says where and how long its bytes are in the file."""
        header = section.header
        fields: dict[str, object] = {
            "type": section.type,
            "flags": hex(header.sh_flags),
            "alignment": header.sh_addralign,
            "row size": header.sh_entsize,
            "group": self.section_labels[section.group.index] if section.group else "none",
        }
        if section.type == "SHT_NOBITS":
            fields["size"] = header.sh_size
        if section.index:
            fields["link"] = self._section_label(header.sh_link) if header.sh_link else "none"
        if section.type == "SHT_GROUP":
            fields["signature"] = self.symbol_labels[header.sh_link][header.sh_info]
            fields["group flags"] = section.data[:4].hex()
        elif section.relocations is not None or header.sh_flags & SH_FLAGS.SHF_INFO_LINK:
            fields["applies to"] = self._section_label(header.sh_info)
        elif header.sh_info != _count_locals(section):
            fields["info"] = header.sh_info
        if header.sh_link in self.symbol_labels and not (is_table(section) or section.is_loaded):
            fields["symbols"] = self._symbols_named_by(section)
        return fields

    def contents(self, section: ElfSection) -> bytes:
        """Its bytes, unless they are indexes that its fields and labels already stand for."""
        is_listed = section.type in _ADDRESS_SIGNIFICANCE and not section.is_loaded
        if is_table(section) or (is_listed and section.header.sh_link in self.symbol_labels):
            return b""
        return section.data

    def symbol_fields(self, symbol: ElfSymbol) -> dict[str, object]:
        return {
            "type": _enumerator(ENUM_ST_INFO_TYPE, symbol.type),
            "binding": _enumerator(ENUM_ST_INFO_BIND, symbol.binding),
            "visibility": _enumerator(ENUM_ST_VISIBILITY, symbol.other),
            "section": self._section_label(symbol.section),
        }

    def relocations(self, section: ElfSection) -> list[LabelledRelocation]:
        """Those that apply to the section."""
        return [
            LabelledRelocation(at, kind, self.symbol_labels[table.header.sh_link][symbol], addend)
            for table in self._relocated.get(section.index, ())
            for at, kind, symbol, addend in table.relocations or ()
        ]

    def definitions(self, section: ElfSection) -> Iterator[tuple[str, ElfSymbol, range]]:
        """The label of each function and variable in the section, and where its bytes lie."""
        for table, index in self._defined.get(section.index, ()):
            symbol = self.file.sections[table].symbols[index]
            yield self.symbol_labels[table][index], symbol, self._extent(symbol)

    def placed(self, table: ElfSection) -> list[_PlacedSymbol]:
        found = []
        for symbol in table.symbols:
            extent, home = self._extent(symbol), self.file.sections[max(symbol.section, 0)]
            contents = memoryview(home.data)[extent.start : extent.stop][:4096]
            found.append(_PlacedSymbol(symbol, self._section_label(symbol.section), contents))
        return found

    def _extent(self, symbol: ElfSymbol) -> range:
        start = symbol.value - self.file.sections[max(symbol.section, 0)].header.sh_addr
        if self.file.header.e_machine == "EM_ARM" and symbol.type in FUNCTIONS:
            start &= ~1  # The low bit marks Thumb code.
        return range(start, start + symbol.size) if start >= 0 else range(0)

    def _section_label(self, index: int) -> str:
        if 0 < index < len(self.section_labels):
            return self.section_labels[index]
        return f"({_SPECIAL_SECTIONS.get(index, hex(abs(index)))})"

    def _symbols_named_by(self, section: ElfSection) -> object:
        """Stands for the symbols that a section names by index.

        A section that we cannot decode may hold any index of the table that it links to.
        """
        link = section.header.sh_link
        labels = self.symbol_labels[link]
        if section.type not in _ADDRESS_SIGNIFICANCE:
            if link not in self._orders:
                self._orders[link] = sha256(repr(labels).encode()).hexdigest()[:32]
            return f"in the order {self._orders[link]}"
        named, index, shift = [], 0, 0
        for byte in section.data:
            index, shift = index | (byte & 127) << shift, shift + 7
            if index >= len(labels) or shift > 35:
                break
            if byte < 128:
                named.append(labels[index])
                index = shift = 0
        if shift:
            raise MalformedError(f"{section.name} names no symbol", section.header.sh_offset)
        return named


def match(a: LabelledObject, b: LabelledObject) -> tuple[Pairing, dict[int, Pairing]]:
    """Labels both sides. Gives the pairing of sections, and of each of A's paired symbol tables."""
    keys: list[Callable[[ElfSection], Hashable]] = [
        lambda s: (s.index == 0, s.name, s.signature, s.data),
        lambda s: (s.name, s.signature),
        lambda s: (without_hashes(s.name), without_hashes(s.signature), s.data),
        lambda s: (without_hashes(s.name), without_hashes(s.signature)),
    ]
    sections = pair_pieces(a.file.sections, b.file.sections, _section_name, keys)
    a.section_labels, b.section_labels = sections.labels
    for side in (a, b):
        tables = (section for section in side.file.sections if section.symbols)
        side.symbol_labels = {t.index: [symbol.name for symbol in t.symbols] for t in tables}
    symbols = {}
    for i, j in sections.pairs:
        old, new = a.file.sections[i], b.file.sections[j]
        if old.symbols or new.symbols:
            symbols[i] = pair_pieces(a.placed(old), b.placed(new), _symbol_name, _SYMBOL_KEYS)
            a.symbol_labels[i], b.symbol_labels[j] = symbols[i].labels
    return sections, symbols


_SYMBOL_KEYS: list[Callable[[_PlacedSymbol], Hashable]] = [
    lambda s: (s.symbol.name, s.symbol.type, s.home, s.symbol.value),
    lambda s: (s.symbol.name, s.symbol.type, s.home),
    lambda s: s.symbol.name,
    lambda s: (without_hashes(s.symbol.name), s.home, bytes(s.contents)),
    lambda s: (without_hashes(s.symbol.name), bytes(s.contents)),
    lambda s: (without_hashes(s.symbol.name), s.home),
    lambda s: s.symbol.type == FILE or without_hashes(s.symbol.name),
]


def _section_name(section: ElfSection) -> str:
    return f"the group {section.signature}" if section.type == "SHT_GROUP" else section.name


def _symbol_name(placed: _PlacedSymbol) -> str:
    return placed.symbol.name


def _count_locals(section: ElfSection) -> int:
    """What a symbol table's sh_info should be; 0 for any other section."""
    others = (index for index, symbol in enumerate(section.symbols) if symbol.binding)
    return next(others, len(section.symbols))


def _enumerator(enumeration: Mapping[str, int], value: int) -> str:
    names = (name for name, number in enumeration.items() if number == value)
    return next(names, f"_{value}").partition("_")[2].lower()
