"""Pairs the sections and symbols of two object files, and tells which of them are debug info.

Indexes shift whenever a section or symbol comes or goes, so each is replaced by a label that only
its partner also has. A poor pairing therefore shows as a difference, and never hides one.
"""

import zlib
from collections import defaultdict
from collections.abc import Callable, Hashable
from hashlib import sha256
from typing import NamedTuple

from bitcode.alignment import Pairing, pair_pieces
from bitcode.hashed_names import without_hashes
from bitcode.objects.model import (
    ABSOLUTE,
    COMMON,
    UNDEFINED,
    Fields,
    ObjectFile,
    ObjectSection,
    Purpose,
    Symbol,
    SymbolRole,
)

_SPECIAL_SECTIONS = {UNDEFINED: "undefined", ABSOLUTE: "absolute", COMMON: "common"}
_NOT_FOR_THE_LINKER = (SymbolRole.FILE, SymbolRole.SECTION, SymbolRole.LABEL, SymbolRole.DEBUG)
_SAMPLE = 4096
"""How many bytes of a section or a symbol are looked at to choose among those of one name."""


class LabelledRelocation(NamedTuple):
    offset: int
    type: int
    target: str
    addend: int | None


class DebugInfo:
    """What is debug info by its name, unless anything else depends on it."""

    def __init__(self, file: ObjectFile) -> None:
        self._file = file
        sections = file.sections
        self.sections = {s.index for s in sections if s.purpose is Purpose.DEBUG}
        self.sections -= {y.section for s in sections for y in s.symbols if not y.is_local}
        self._used: set[tuple[int, int]] = set()
        tables: dict[int, list[ObjectSection]] = {}
        for table in sections:
            if table.applies_to:
                tables.setdefault(table.applies_to, []).append(table)
        pending = list(tables.keys() - self.sections)
        while pending:
            for table in tables.get(pending.pop(), ()):
                pending += self._use(table)
        self.sections |= {t.index for at in self.sections for t in tables.get(at, ())}
        with_code = {s.group for s in sections if s.index not in self.sections}
        self.sections |= {s.group for s in sections if s.group and s.group not in with_code}
        for section in sections:
            if section.index not in self.sections:
                for indexes in section.named_symbols.values():
                    self._used |= {(section.table, index) for index in indexes}

    def has_symbol(self, table: ObjectSection, index: int) -> bool:
        symbol = table.symbols[index]
        if not symbol.is_local or table.is_loaded or (table.index, index) in self._used:
            return False
        return symbol.role in _NOT_FOR_THE_LINKER or symbol.section in self.sections

    def _use(self, table: ObjectSection) -> set[int]:
        """Notes what code's relocations name, and gives the sections that thereby become code."""
        symbols = self._file.sections[table.table].symbols
        used = {row.target for row in table.relocations}
        self._used |= {(table.table, target) for target in used}
        reached = self.sections & {-n if n < 0 else symbols[n].section for n in used}
        self.sections -= reached
        return reached


class LabelledObject:
    """One side of a comparison."""

    def __init__(self, file: ObjectFile) -> None:
        self.file = file
        self.debug = DebugInfo(file)
        self.section_labels: list[str] = []
        self.symbol_labels: dict[int, list[str]] = {}
        """For each symbol table, by its index."""
        self._orders: dict[int, str] = {}
        self._relocated: dict[int, list[ObjectSection]] = {}
        self._defined: defaultdict[int, dict[int, list[int]]] = defaultdict(dict)
        """For each section, the symbols in it: their indexes by table."""
        self._stamped: dict[int, list[range]] = {}
        for section in file.sections:
            if section.relocations:
                self._relocated.setdefault(section.applies_to, []).append(section)
            for index, symbol in enumerate(section.symbols):
                if symbol.size and symbol.role is not SymbolRole.SECTION:
                    self._defined[symbol.section].setdefault(section.index, []).append(index)
        for stamp in file.stamps:
            if stamp.span:
                self._stamped.setdefault(stamp.section, []).append(stamp.span)

    def section_fields(self, section: ObjectSection) -> Fields:
        """Its header, but for what only says where and how long its bytes are in the file."""
        fields = section.fields | {name: self._label(n) for name, n in section.links.items()}
        if section.group:
            fields["group"] = self.section_labels[section.group]
        for name, indexes in section.named_symbols.items():
            fields[name] = [self.symbol_labels[section.table][index] for index in indexes]
        if section.is_undecoded:
            fields["symbols"] = f"in the order {self._symbol_order(section.table)}"
        return fields

    def contents(self, section: ObjectSection) -> bytes:
        """Its bytes, with zeros for any stamp."""
        if section.index not in self._stamped:
            return section.data[:]
        data = bytearray(section.data[:])
        for span in self._stamped[section.index]:
            data[span.start : span.stop] = bytes(len(span))
        return bytes(data)

    def symbol_fields(self, table: ObjectSection, symbol: Symbol) -> Fields:
        fields: Fields = {**dict(symbol.traits), "section": self._label(symbol.section)}
        if symbol.fallback is not None:
            fields["fallback"] = self.symbol_labels[table.index][symbol.fallback]
        return fields

    def relocations(self, section: ObjectSection) -> list[LabelledRelocation]:
        """Those that apply to the section."""
        return [
            LabelledRelocation(
                at,
                kind,
                self.symbol_labels[table.table][n] if n >= 0 else f"section {self._label(-n)}",
                addend,
            )
            for table in self._relocated.get(section.index, ())
            for at, kind, n, addend in table.relocations
        ]

    def definitions(self, section: ObjectSection) -> dict[str, Symbol]:
        """The functions and variables in the section, by label."""
        sections = self.file.sections
        return {
            self.symbol_labels[table][index]: symbol
            for table, indexes in self._defined[section.index].items()
            for index in indexes
            if (symbol := sections[table].symbols[index]).value >= section.base
        }

    def _label(self, index: int) -> str:
        if 0 < index < len(self.section_labels):
            return self.section_labels[index]
        return f"({_SPECIAL_SECTIONS.get(index, hex(abs(index)))})"

    def _symbol_order(self, table: int) -> str:
        if table not in self._orders:
            labels = repr(self.symbol_labels.get(table))
            self._orders[table] = sha256(labels.encode()).hexdigest()[:32]
        return self._orders[table]


class _PlacedSymbol(NamedTuple):
    symbol: Symbol
    side: LabelledObject

    @property
    def home(self) -> str | int:
        index = self.symbol.section
        return self.side.section_labels[index] if index > 0 else index

    @property
    def sample(self) -> int:
        section = self.side.file.sections[max(self.symbol.section, 0)]
        start = self.symbol.value - section.base
        return zlib.crc32(section.data[start : start + min(self.symbol.size, _SAMPLE)])


_SECTION_KEYS: list[Callable[[ObjectSection], Hashable]] = [
    lambda s: (s.index == 0, s.name, s.signature, len(s.data), zlib.crc32(s.data[:_SAMPLE])),
    lambda s: (s.name, s.signature),
    lambda s: (without_hashes(s.name), without_hashes(s.signature), zlib.crc32(s.data[:_SAMPLE])),
    lambda s: (without_hashes(s.name), without_hashes(s.signature)),
]
_SYMBOL_KEYS: list[Callable[[_PlacedSymbol], Hashable]] = [
    lambda s: (s.symbol.name, s.symbol.traits, s.home, s.symbol.value),
    lambda s: (s.symbol.name, s.symbol.traits, s.home),
    lambda s: s.symbol.name,
    lambda s: (without_hashes(s.symbol.name), s.home, s.sample),
    lambda s: (without_hashes(s.symbol.name), s.sample),
    lambda s: (without_hashes(s.symbol.name), s.home),
    lambda s: s.symbol.role is SymbolRole.FILE or without_hashes(s.symbol.name),
]


def match(a: LabelledObject, b: LabelledObject) -> tuple[Pairing, dict[int, Pairing]]:
    """Labels both sides. Gives the pairing of sections, and of each of A's paired symbol tables."""
    sections = pair_pieces(a.file.sections, b.file.sections, _section_name, _SECTION_KEYS)
    a.section_labels, b.section_labels = sections.labels
    for side in (a, b):
        tables = (section for section in side.file.sections if section.symbols)
        side.symbol_labels = {t.index: [symbol.name for symbol in t.symbols] for t in tables}
    symbols = {}
    for i, j in sections.pairs:
        old = [_PlacedSymbol(symbol, a) for symbol in a.file.sections[i].symbols]
        new = [_PlacedSymbol(symbol, b) for symbol in b.file.sections[j].symbols]
        if old or new:
            symbols[i] = pair_pieces(old, new, lambda placed: placed.symbol.name, _SYMBOL_KEYS)
            a.symbol_labels[i], b.symbol_labels[j] = symbols[i].labels
    return sections, symbols


def _section_name(section: ObjectSection) -> str:
    if "signature" not in section.named_symbols:
        return section.name
    is_group = section.purpose is Purpose.TABLE
    return (
        f"the group {section.signature}" if is_group else f"{section.name} of {section.signature}"
    )
