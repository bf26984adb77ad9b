"""Reads an ELF file.

pyelftools reads the file's header and its segments, and names the numbers. The tables of sections,
symbols and relocations are unpacked here, because it drops some of their bits and takes fifty
times as long over them.
"""

import re
import struct
from collections.abc import Iterator, Mapping
from functools import cache, lru_cache, partial
from io import BytesIO
from typing import Any, NamedTuple

from elftools.common.exceptions import ELFError
from elftools.elf.constants import SH_FLAGS
from elftools.elf.descriptions import describe_reloc_type
from elftools.elf.elffile import ELFFile
from elftools.elf.enums import ENUM_ST_INFO_BIND, ENUM_ST_INFO_TYPE, ENUM_ST_VISIBILITY

from bitcode.budget import Budget
from bitcode.errors import MalformedError
from bitcode.objects.model import (
    Extents,
    Fields,
    NameTable,
    NumberReader,
    ObjectFile,
    ObjectSection,
    Purpose,
    Relocation,
    Stamp,
    StampType,
    Symbol,
    SymbolRole,
    check_section_count,
)
from bitcode.slices import Bytes

_RESERVED, _EXTENDED = 0xFF00, 0xFFFF
# STT_GNU_IFUNC shares its number, 10, with STT_AMDGPU_HSA_KERNEL.
_ROLES = {
    0: SymbolRole.LABEL,
    2: SymbolRole.FUNCTION,
    3: SymbolRole.SECTION,
    4: SymbolRole.FILE,
    10: SymbolRole.FUNCTION,
}
_NEWER_TYPES = {
    0x40000014: "SHT_CREL",
    0x6FFF4C03: "SHT_LLVM_ADDRSIG",
    0x6FFF4C09: "SHT_LLVM_CALL_GRAPH_PROFILE",
}
_RELOCATIONS = ("SHT_REL", "SHT_RELA", "SHT_CREL")
_TABLES = ("SHT_SYMTAB", "SHT_SYMTAB_SHNDX", "SHT_GROUP", *_RELOCATIONS)
_DEBUG_TYPES = ("SHT_PROGBITS", "SHT_NOBITS", "SHT_STRTAB", "SHT_MIPS_DWARF")

_DEBUG = re.compile(
    r"\.z?debug_.*|\.stab(str)?|\.gdb_index|\.gnu_debug(link|altlink|data)"
    r"|\.comment|\.GCC\.command\.line|\.llvmcmd"
)
# With -ffunction-sections and the like, a symbol's name follows one of these.
_FAMILY = re.compile(
    r"(\.crel|\.rela?)?\.(l?text|[ls]?rodata|l?data\.rel\.ro|[lst]?data|[lst]?bss"
    r"|gcc_except_table|(init|fini)_array|ARM\.ex(idx|tab)|gnu\.(linkonce|lto_))"
)
_FOLLOWERS = re.compile(
    r"\.(eh_frame(_hdr)?|sframe|(gnu\.)?hash|dyn(str|sym|amic)|gnu\.version(_r)?|rel[ar]?\.(dyn|plt))"
)
_BUILD_IDS = {".note.gnu.build-id": "the build id", ".note.go.buildid": "Go's build id"}
_NOTE_HEADER_SIZE = 16
_HOLD_A_FILE = (".llvmbc", ".llvm.lto", ".hip_fatbin")


class _SectionHeader(NamedTuple):
    sh_name: int
    sh_type: int
    sh_flags: int
    sh_addr: int
    sh_offset: int
    sh_size: int
    sh_link: int
    sh_info: int
    sh_addralign: int
    sh_entsize: int


def read_elf(data: Bytes, budget: Budget) -> ObjectFile:
    return _ElfReader(data, budget).read()


class _ElfReader:
    def __init__(self, data: Bytes, budget: Budget) -> None:
        self._extents = Extents(data, budget)
        try:
            self._elf = _dialect(data[:20] + bytes(44) if len(data) >= 64 else data[:])
        except ELFError as error:
            raise MalformedError(f"the ELF header cannot be read: {error}", 0) from error
        structs = self._elf.structs
        self._is_64_bit = self._elf.elfclass == 64
        self._order = "<" if self._elf.little_endian else ">"
        self._header: Any = structs.Elf_Ehdr.parse(
            self._extents.take(0, structs.Elf_Ehdr.sizeof())[:]
        )
        self._headers = list(self._section_headers())
        self._types = [_type_name(self._elf, h.sh_type) for h in self._headers]
        start, stride, count = self._header.e_phoff, self._header.e_phentsize, self._header.e_phnum
        rows = self._header_rows(structs.Elf_Phdr.sizeof(), start, stride, range(count))
        self._segments: list[Any] = [*map(structs.Elf_Phdr.parse, rows)]
        self._sections = [self._section(index) for index in range(len(self._headers))]
        self._names: dict[int, NameTable] = {}

    def read(self) -> ObjectFile:
        gaps, sections = self._extents.gaps(), self._sections
        names = self._header.e_shstrndx
        if sections and names == _EXTENDED:
            names = self._headers[0].sh_link
        if starts := [header.sh_name for header in self._headers[1:]]:
            for section, name in zip(
                sections[1:], self._name_table(names).names(starts), strict=True
            ):
                section.name = name
        extensions = {
            header.sh_link: section
            for section, header, kind in zip(sections, self._headers, self._types, strict=True)
            if kind == "SHT_SYMTAB_SHNDX"
        }
        for section, kind in zip(sections, self._types, strict=True):
            if kind in ("SHT_SYMTAB", "SHT_DYNSYM"):
                section.symbols = self._symbols(section, extensions.get(section.index))
        for section in sections:
            self._classify(section)
        for section in sections:
            self._resolve(section)
        return ObjectFile(
            "elf",
            self._extents.data,
            self._header_fields(),
            self._elf.structs.Elf_Ehdr.sizeof(),
            sections or [ObjectSection(0, "", "header")],
            gaps,
            cache(partial(_relocation_name, self._elf)),
            [
                stretch
                for index, table in self._names.items()
                if not sections[index].is_loaded
                for stretch in table.unused()
            ],
            {
                f"{n}: {key}": value
                for n, p in enumerate(self._segments)
                for key, value in p.items()
            },
            [range(p.p_offset, p.p_offset + p.p_filesz) for p in self._segments],
            list(self._stamps()),
            is_linked=bool(self._segments),
            has_sizes=True,
        )

    def _header_fields(self) -> Fields:
        header = self._header
        return {
            "identification": self._extents.data[4:16].hex(),
            "type": header.e_type,
            "machine": header.e_machine,
            "version": header.e_version,
            "entry point": hex(header.e_entry),
            "flags": hex(header.e_flags),
            "header size": header.e_ehsize,
            "program headers": f"of {header.e_phentsize} bytes at {header.e_phoff:#x}",
        }

    def _header_rows(self, size: int, start: int, stride: int, numbers: range) -> Iterator[bytes]:
        check_section_count(numbers.stop)
        if numbers and stride != size:
            raise MalformedError(f"the object file has headers of {stride} bytes", 0)
        return (self._extents.take(start + number * stride, stride)[:] for number in numbers)

    def _section_headers(self) -> Iterator[_SectionHeader]:
        if self._header.e_shoff:
            layout = struct.Struct(self._order + ("2I4Q2I2Q" if self._is_64_bit else "10I"))
            table = layout.size, self._header.e_shoff, self._header.e_shentsize
            yield (first := _SectionHeader(*layout.unpack(*self._header_rows(*table, range(1)))))
            others = self._header_rows(*table, range(1, self._header.e_shnum or first.sh_size))
            yield from map(_SectionHeader._make, map(layout.unpack, others))

    def _section(self, index: int) -> ObjectSection:
        header, kind = self._headers[index], self._types[index]
        flags = header.sh_flags
        section = ObjectSection(index, "", "", offset=header.sh_offset, base=header.sh_addr)
        section.fields = {
            "type": kind,
            "flags": hex(flags),
            "alignment": header.sh_addralign,
            "row size": header.sh_entsize,
        }
        if kind == "SHT_NOBITS":
            section.fields["size"] = header.sh_size
        elif index:
            section.data = self._extents.take(header.sh_offset, header.sh_size)
            section.size = header.sh_size
        section.is_loaded = bool(flags & SH_FLAGS.SHF_ALLOC)
        section.is_executable = bool(flags & SH_FLAGS.SHF_EXECINSTR)
        section.holds_strings = bool(flags & SH_FLAGS.SHF_STRINGS)
        if flags & SH_FLAGS.SHF_COMPRESSED:
            section.packed_from = 24 if self._is_64_bit else 12
        is_mapped = section.is_loaded and self._segments
        section.place = header.sh_addr, header.sh_offset if is_mapped else 0
        return section

    def _at(self, index: int) -> ObjectSection:
        if index >= len(self._sections):
            raise MalformedError(f"the object file refers to section {index}, which it lacks", 0)
        return self._sections[index]

    def _name_table(self, index: int) -> NameTable:
        if index not in self._names:
            table = self._at(index)
            if self._types[index] != "SHT_STRTAB":
                raise MalformedError(f"section {index} is not a table of names", 0)
            self._names[index] = NameTable(table.data[:], table.offset)
        return self._names[index]

    def _rows(self, section: ObjectSection, layout: str) -> list[tuple[Any, ...]]:
        return self._extents.rows(self._order + layout, section.data, section.offset)

    def _symbols(self, table: ObjectSection, extension: ObjectSection | None) -> list[Symbol]:
        if self._is_64_bit:
            rows = self._rows(table, "IBBHQQ")
        else:
            rows = [(row[0], *row[3:], *row[1:3]) for row in self._rows(table, "IIIBBH")]
        if not rows:
            return []
        indexes = self._rows(extension, "I") if extension else []
        names = self._name_table(self._headers[table.index].sh_link).names([r[0] for r in rows])
        is_arm, count = self._header.e_machine == "EM_ARM", len(self._sections)
        symbols: list[Symbol] = []
        for name, (_, info, other, index, value, size) in zip(names, rows, strict=True):
            if index == _EXTENDED and len(symbols) < len(indexes):
                (index,) = indexes[len(symbols)]
            elif index >= _RESERVED:
                index = -index
            if index >= count:
                self._at(index)
            role, traits = _described(info, other)
            if role is SymbolRole.SECTION:
                name = name or self._sections[max(index, 0)].name
            elif role is SymbolRole.LABEL and name[:2] not in ("", ".L"):
                role = SymbolRole.DATA
            elif is_arm and role is SymbolRole.FUNCTION and value & 1:
                value, traits = value - 1, (*traits, ("instructions", "Thumb"))
            symbols.append(Symbol(name, value, size, index, role, info < 16, traits))
        return symbols

    def _classify(self, section: ObjectSection) -> None:
        kind, name = self._types[section.index], section.name
        family = _FAMILY.match(name)
        section.part = family[0] if family else name or "header"
        # A linker applies an object's relocations whatever their flags say.
        is_for_linker = kind in _RELOCATIONS and not self._segments
        if section.index in self._names and not section.is_loaded:
            section.purpose = Purpose.NAMES
        elif kind in _TABLES and (is_for_linker or not section.is_loaded):
            section.purpose = Purpose.TABLE
        elif _FOLLOWERS.fullmatch(name) or name in _BUILD_IDS:
            section.purpose = Purpose.FOLLOWER
        elif _DEBUG.fullmatch(name) and kind in _DEBUG_TYPES and not section.is_loaded:
            section.purpose = Purpose.DEBUG
        section.holds_file = name in _HOLD_A_FILE or not section.is_loaded

    def _resolve(self, section: ObjectSection) -> None:
        """Turns the indexes in a section's header and bytes into references."""
        header, kind = self._headers[section.index], self._types[section.index]
        is_table = section.purpose is Purpose.TABLE
        if section.index and header.sh_link:
            section.links["link"] = header.sh_link
        if kind == "SHT_GROUP":
            self._read_group(section)
        elif is_table and kind in _RELOCATIONS:
            self._read_relocations(section)
        elif header.sh_flags & SH_FLAGS.SHF_INFO_LINK:
            section.links["applies to"] = header.sh_info
        elif header.sh_info != _count_locals(section):
            section.fields["info"] = header.sh_info
        linked = self._sections[header.sh_link] if header.sh_link < len(self._sections) else None
        if is_table or section.purpose is Purpose.NAMES:
            section.data = b""
        elif section.index and linked and linked.symbols and not linked.is_loaded:
            section.table = linked.index
            if kind == "SHT_LLVM_ADDRSIG" and not section.is_loaded:
                self._read_significant_addresses(section)
            else:
                # A call graph holds only weights, and a loader has no use for .symtab.
                is_known = kind == "SHT_LLVM_CALL_GRAPH_PROFILE"
                section.is_undecoded = not is_known and not (section.is_loaded and self._segments)

    def _read_significant_addresses(self, section: ObjectSection) -> None:
        self._extents.count_rows(len(section.data), section.offset)
        indexes = list(NumberReader(section.data[:], section.offset).numbers())
        if max(indexes, default=0) >= len(self._sections[section.table].symbols):
            raise MalformedError(f"{section.name} names no symbol", section.offset)
        section.named_symbols["symbols"], section.data = indexes, b""

    def _read_relocations(self, table: ObjectSection) -> None:
        header, kind = self._headers[table.index], self._types[table.index]
        table.table, table.applies_to = header.sh_link, header.sh_info
        table.links["applies to"] = header.sh_info
        table.part = self._at(header.sh_info).part
        count = len(self._at(header.sh_link).symbols)
        rows = self._compact(table) if kind == "SHT_CREL" else self._plain(table, kind)
        table.relocations = list(rows)
        if any(row.target >= count for row in table.relocations):
            raise MalformedError(f"{table.name} names no symbol", table.offset)

    def _plain(self, table: ObjectSection, kind: str) -> Iterator[Relocation]:
        word, shift = ("Q", 32) if self._is_64_bit else ("I", 8)
        is_swapped = (self._header.e_machine, self._order, word) == ("EM_MIPS", "<", "Q")
        for offset, info, *addend in self._rows(
            table, 2 * word + word.lower() * (kind == "SHT_RELA")
        ):
            symbol, number = info >> shift, info & ((1 << shift) - 1)
            if is_swapped:
                symbol, number = number, symbol
            yield Relocation(offset, number, symbol, addend[0] if addend else None)

    def _compact(self, table: ObjectSection) -> Iterator[Relocation]:
        """Decodes CREL, in which each row gives only what differs from the row before.

        A row's first number holds the step in the offset, above one flag for each other field.
        """
        reader = NumberReader(table.data[:], table.offset)
        head = reader.number()
        count, has_addends, shift = head >> 3, bool(head & 4), head & 3
        self._extents.count_rows(count, table.offset)
        wrap = 1 << self._elf.elfclass
        offset = symbol = number = addend = 0
        for _ in range(count):
            first = reader.number()
            offset += first >> (2 + has_addends)
            symbol += reader.number(signed=True) if first & 1 else 0
            number += reader.number(signed=True) if first & 2 else 0
            addend += reader.number(signed=True) if first & 4 and has_addends else 0
            signed = (addend + wrap // 2) % wrap - wrap // 2 if has_addends else None
            yield Relocation((offset << shift) % wrap, number % 2**32, symbol % 2**32, signed)
        if reader.at != len(reader.data):
            raise MalformedError(f"{table.name} goes on after its last row", table.offset)

    def _read_group(self, group: ObjectSection) -> None:
        header = self._headers[group.index]
        symbols = self._at(header.sh_link).symbols
        if header.sh_info >= len(symbols):
            raise MalformedError("a group of sections has no name", group.offset)
        group.table, group.named_symbols["signature"] = header.sh_link, [header.sh_info]
        group.signature = symbols[header.sh_info].name
        group.fields["group flags"] = group.data[:4].hex()
        for (index,) in self._rows(group, "I")[1:]:
            member = self._at(index)
            if member.group:
                raise MalformedError(f"{member.name} is in two groups", group.offset)
            member.group, member.signature = group.index, group.signature

    def _stamps(self) -> Iterator[Stamp]:
        for section in self._sections:
            if section.name in _BUILD_IDS and not section.is_executable:
                byte_order: Any = "little" if self._elf.little_endian else "big"
                size = int.from_bytes(section.data[4:8], byte_order)
                span = range(_NOTE_HEADER_SIZE, min(_NOTE_HEADER_SIZE + size, len(section.data)))
                value, title = section.data[span.start : span.stop].hex(), _BUILD_IDS[section.name]
                yield Stamp(StampType.BUILD_ID, title, value, section.index, span)


@lru_cache(maxsize=16)
def _dialect(header: bytes) -> ELFFile:
    """The layouts and names for one class, byte order and machine, which are slow to build."""
    return ELFFile(BytesIO(header))


@lru_cache(maxsize=256)
def _type_name(dialect: ELFFile, number: int) -> str:
    layout = dialect.structs.Elf_Shdr
    row = bytes(4) + number.to_bytes(4, "little" if dialect.little_endian else "big")
    kind = layout.parse(row.ljust(layout.sizeof(), b"\0")).sh_type
    return _NEWER_TYPES.get(kind, str(kind))


def _relocation_name(elf: ELFFile, number: int) -> str:
    name = describe_reloc_type(number, elf)
    return name if name.startswith("R_") else f"type {number}"


@cache
def _described(info: int, other: int) -> tuple[SymbolRole, tuple[tuple[str, object], ...]]:
    return _ROLES.get(info & 15, SymbolRole.DATA), (
        ("type", _enumerator(ENUM_ST_INFO_TYPE, info & 15)),
        ("binding", _enumerator(ENUM_ST_INFO_BIND, info >> 4)),
        ("visibility", _enumerator(ENUM_ST_VISIBILITY, other)),
    )


def _enumerator(enumeration: Mapping[str, Any], value: int) -> str:
    names = (name for name, number in enumeration.items() if number == value)
    return next(names, f"_{value}").partition("_")[2].lower()


def _count_locals(section: ObjectSection) -> int:
    """What a symbol table's sh_info should be; 0 for any other section."""
    others = (index for index, symbol in enumerate(section.symbols) if not symbol.is_local)
    return next(others, len(section.symbols))
