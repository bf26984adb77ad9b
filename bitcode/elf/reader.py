"""Reads an ELF file into sections, symbols and relocations, and keeps the bytes that are none.

pyelftools reads the headers. Symbols and relocations are unpacked here, because it drops some of
their bits and takes fifty times as long over them.
"""

import struct
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from io import BytesIO
from typing import Any, NamedTuple

from elftools.common.exceptions import ELFError
from elftools.elf.constants import SH_FLAGS
from elftools.elf.descriptions import describe_reloc_type
from elftools.elf.elffile import ELFFile

from bitcode.budget import Budget
from bitcode.errors import LimitError, MalformedError
from bitcode.view import View
from bitcode.wording import escaped

MAX_BYTES = 512 << 20
MAX_SECTIONS = 500_000
MAX_TABLE_ROWS = 4_000_000
"""Symbols and relocations, together."""

LOCAL = 0
SECTION, FILE = 3, 4
FUNCTIONS = (2, 10)
"""STT_FUNC, and the number that STT_GNU_IFUNC shares with STT_AMDGPU_HSA_KERNEL."""
SYMBOL_TABLES = ("SHT_SYMTAB", "SHT_DYNSYM")

_RESERVED, _EXTENDED = 0xFF00, 0xFFFF


class ElfSymbol(NamedTuple):
    name: str
    value: int
    size: int
    binding: int
    type: int
    other: int
    section: int
    """The index of its section. A reserved index, such as SHN_ABS, is negated."""


class Relocation(NamedTuple):
    offset: int
    type: int
    symbol: int
    addend: int | None


@dataclass(slots=True, eq=False)
class ElfSection:
    index: int
    header: Any
    """The fields of Elf_Shdr, by name."""
    type: str
    data: bytes
    name: str = ""
    symbols: list[ElfSymbol] = field(default_factory=list)
    relocations: list[Relocation] | None = None
    """Its own rows, if it is a table of relocations for the linker."""
    group: "ElfSection | None" = None
    signature: str = ""
    """The name of the symbol that identifies this group, or the group that it is in."""
    holds_names: bool = False

    @property
    def is_loaded(self) -> bool:
        return bool(self.header.sh_flags & SH_FLAGS.SHF_ALLOC)

    @property
    def is_executable(self) -> bool:
        return bool(self.header.sh_flags & SH_FLAGS.SHF_EXECINSTR)


class ElfObject:
    """One file. Every byte is in a header, a section, `gaps` or `unused_names`."""

    def __init__(self, data: bytes, budget: Budget) -> None:
        if len(data) > MAX_BYTES:
            raise LimitError("the object file passes the limit of 512 MiB", MAX_BYTES)
        self.data = data
        self._budget = budget
        self._extents: list[tuple[int, int]] = []
        self._tables: dict[int, View] = {}
        self._rows = 0
        try:
            self._elf = ELFFile(BytesIO(data))
        except ELFError as error:
            raise MalformedError(f"the ELF header cannot be read: {error}", 0) from error
        self.header = self._elf.header
        self.header_size = self._elf.structs.Elf_Ehdr.sizeof()
        self.is_64_bit = self._elf.elfclass == 64
        self.order = "<" if self._elf.little_endian else ">"
        self.relocation_name = cache(self._relocation_name)
        self._take(0, self.header_size)
        self.sections = list(self._read_sections())
        self.segments = list(self._read_segments())
        self.gaps = list(self._find_gaps())
        self._resolve()
        self.unused_names = [
            stretch
            for index, table in self._tables.items()
            if not self.sections[index].is_loaded
            for stretch in table.unread()
        ]

    def section(self, index: int) -> ElfSection:
        if index >= len(self.sections):
            raise MalformedError(f"the object file refers to section {index}, which it lacks", 0)
        return self.sections[index]

    def _relocation_name(self, number: int) -> str:
        name = describe_reloc_type(number, self._elf)
        return name if name.startswith("R_") else f"type {number}"

    def _take(self, start: int, size: int) -> bytes:
        if start + size > len(self.data):
            message = "the object file is cut short, or points outside itself"
            raise MalformedError(message, min(start, len(self.data)))
        if size:
            self._extents.append((start, start + size))
        return self.data[start : start + size]

    def _headers(self, layout: Any, start: int, stride: int, numbers: range) -> Iterator[Any]:
        if numbers.stop > MAX_SECTIONS:
            raise LimitError(f"the object file has more than {MAX_SECTIONS:,} sections", 0)
        if numbers and stride != layout.sizeof():
            raise MalformedError(f"the object file has headers of {stride} bytes", 0)
        for number in numbers:
            self._budget.check(start)
            yield layout.parse(self._take(start + number * stride, stride))

    def _read_sections(self) -> Iterator[ElfSection]:
        if not self.header.e_shoff:
            return
        table = self._elf.structs.Elf_Shdr, self.header.e_shoff, self.header.e_shentsize
        (first,) = self._headers(*table, range(1))
        yield ElfSection(0, first, str(first.sh_type), b"")
        total = 0
        rest = self._headers(*table, range(1, self.header.e_shnum or first.sh_size))
        for index, header in enumerate(rest, 1):
            data = b""
            if header.sh_type != "SHT_NOBITS":
                data = self._take(header.sh_offset, header.sh_size)
            if (total := total + len(data)) > len(self.data):
                raise MalformedError("the object file has sections that overlap", header.sh_offset)
            yield ElfSection(index, header, str(header.sh_type), data)

    def _read_segments(self) -> Iterator[Any]:
        start, stride, count = self.header.e_phoff, self.header.e_phentsize, self.header.e_phnum
        return self._headers(self._elf.structs.Elf_Phdr, start, stride, range(count))

    def _find_gaps(self) -> Iterator[bytes]:
        at = 0
        for start, end in [*sorted(self._extents), (len(self.data), len(self.data))]:
            if start < at:
                raise MalformedError("the object file has sections that overlap", start)
            if start > at:
                yield self.data[at:start]
            at = end

    def _resolve(self) -> None:
        names = self.header.e_shstrndx
        if self.sections and names == _EXTENDED:
            names = self.sections[0].header.sh_link
        for section in self.sections[1:]:
            section.name = self._string(names, section.header.sh_name)
        extensions = {s.header.sh_link: s for s in self.sections if s.type == "SHT_SYMTAB_SHNDX"}
        for section in self.sections:
            if section.type in SYMBOL_TABLES:
                section.symbols = list(self._read_symbols(section, extensions.get(section.index)))
        for section in self.sections:
            if section.type in ("SHT_REL", "SHT_RELA") and not section.is_loaded:
                section.relocations = list(self._read_relocations(section))
            elif section.type == "SHT_GROUP":
                self._read_group(section)

    def _string(self, index: int, offset: int) -> str:
        if index not in self._tables:
            table = self.section(index)
            if table.type != "SHT_STRTAB":
                raise MalformedError(f"section {index} is not a table of names", 0)
            table.holds_names = True
            self._tables[index] = View(table.data, "a table of names", table.header.sh_offset)
        return escaped(self._tables[index].terminated(offset))

    def _unpack(self, section: ElfSection, layout: str) -> Iterator[tuple[int, ...]]:
        count, rest = divmod(len(section.data), struct.calcsize(self.order + layout))
        at = section.header.sh_offset
        if rest:
            raise MalformedError(f"{section.name} ends in the middle of a row", at)
        self._rows += count
        if self._rows > MAX_TABLE_ROWS:
            message = f"the object file has more than {MAX_TABLE_ROWS:,} symbols and relocations"
            raise LimitError(message, at)
        for number, row in enumerate(struct.iter_unpack(self.order + layout, section.data)):
            if not number % 4096:
                self._budget.check(at)
            yield row

    def _read_symbols(self, table: ElfSection, extension: ElfSection | None) -> Iterator[ElfSymbol]:
        indexes = dict(enumerate(self._unpack(extension, "I"))) if extension else {}
        for number, row in enumerate(self._unpack(table, "IBBHQQ" if self.is_64_bit else "IIIBBH")):
            if self.is_64_bit:
                name_at, info, other, index, value, size = row
            else:
                name_at, value, size, info, other, index = row
            if index == _EXTENDED and number in indexes:
                (index,) = indexes[number]
            elif index >= _RESERVED:
                index = -index
            name = self._string(table.header.sh_link, name_at)
            home = self.section(max(index, 0))
            if info & 15 == SECTION and not name:
                name = home.name
            yield ElfSymbol(name, value, size, info >> 4, info & 15, other, index)

    def _read_relocations(self, table: ElfSection) -> Iterator[Relocation]:
        word, shift = ("Q", 32) if self.is_64_bit else ("I", 8)
        self.section(table.header.sh_info)
        symbols = self.section(table.header.sh_link).symbols
        is_swapped = (self.header.e_machine, self.order, word) == ("EM_MIPS", "<", "Q")
        layout = 2 * word + word.lower() * (table.type == "SHT_RELA")
        for offset, info, *addend in self._unpack(table, layout):
            symbol, kind = info >> shift, info & ((1 << shift) - 1)
            if is_swapped:
                symbol, kind = kind, symbol
            if symbol >= len(symbols):
                raise MalformedError(f"{table.name} names no symbol", table.header.sh_offset)
            yield Relocation(offset, kind, symbol, addend[0] if addend else None)

    def _read_group(self, group: ElfSection) -> None:
        symbols = self.section(group.header.sh_link).symbols
        if group.header.sh_info >= len(symbols):
            raise MalformedError("a group of sections has no name", group.header.sh_offset)
        group.signature = symbols[group.header.sh_info].name
        for (index,) in list(self._unpack(group, "I"))[1:]:
            member = self.section(index)
            if member.group:
                raise MalformedError(f"{member.name} is in two groups", group.header.sh_offset)
            member.group, member.signature = group, group.signature
