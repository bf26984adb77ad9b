"""Reads Windows' object files (COFF) and its programs and DLLs (PE), which build on them.

pefile gives the layout of each header. Its own walk through a file is not used: that mends and
skips what it finds odd, where we must account for every byte, and it does not read object files.
"""

import re
import struct
import zlib
from base64 import b64decode
from bisect import bisect_right
from collections.abc import Iterator
from functools import cache
from operator import itemgetter
from typing import Any
from uuid import UUID

import pefile  # type: ignore[import-untyped]

from bitcode.budget import Budget
from bitcode.errors import MalformedError
from bitcode.objects.model import (
    ABSOLUTE,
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
    date_stamp,
    with_sizes,
)
from bitcode.slices import chunks
from bitcode.wording import escaped

_PE = pefile.PE
_OPTIONAL_HEADERS = {
    b"\x0b\x01": _PE.__IMAGE_OPTIONAL_HEADER_format__,
    b"\x0b\x02": _PE.__IMAGE_OPTIONAL_HEADER64_format__,
}
# pefile lacks the two headers that start with a machine of 0: /bigobj's, and an import's.
_ANONYMOUS = ("I,Signature", "H,Version", "H,Machine", "I,TimeDateStamp")
_IMPORT_HEADER = "IMPORT_OBJECT_HEADER", (*_ANONYMOUS, "I,SizeOfData", "H,Hint", "H,Type")
_BIG_HEADER = (
    "ANON_OBJECT_HEADER_BIGOBJ",
    (
        *_ANONYMOUS,
        *("16s,ClassID", "16s,Unused"),
        *("I,NumberOfSections", "I,PointerToSymbolTable", "I,NumberOfSymbols"),
    ),
)

# Flags of sections.
_CODE, _INITIALIZED, _FOR_LINKER, _COMDAT = 0x20, 0x40, 0xA00, 0x1000
_MANY_RELOCATIONS, _DISCARDABLE, _EXECUTABLE = 0x1000000, 0x2000000, 0x20000000
# Storage classes of symbols.
_EXTERNAL, _STATIC, _LABEL, _FILE, _WEAK, _CLR_TOKEN = 2, 3, 6, 103, 105, 107
_CLASSES = {_EXTERNAL: "external", _STATIC: "static", _LABEL: "label", _FILE: "file", _WEAK: "weak"}
_ASSOCIATIVE = 5
# Data directories, and the types of entry in the debug directory.
_EXPORTS, _RESOURCES, _EXCEPTIONS, _CERTIFICATE, _DEBUG_DIRECTORY = 0, 2, 3, 4, 6
_CODEVIEW, _REPRO = 2, 16
_AMD64 = 0x8664

_DEBUG = re.compile(r"\.debug\$[STPH]|\.z?debug_.*|\.stab(str)?|\.gnu_debuglink|\.llvmcmd")
_FOLLOWERS = re.compile(r"\.([px]data|reloc|eh_frame|chks64)")
# Sections whose rows name symbols: the layout of a row, and how many of its fields are symbols.
_SYMBOL_LISTS = {
    **dict.fromkeys((".sxdata", ".gfids", ".giats", ".gljmp", ".gehcont"), ("<I", 1)),
    ".llvm.call-graph-profile": ("<IIQ", 2),
    ".hybmp": ("<III", 2),
}
_SIZES_AND_ADDRESSES = (
    *("SizeOfCode", "SizeOfInitializedData", "SizeOfUninitializedData", "SizeOfImage"),
    *("AddressOfEntryPoint", "BaseOfCode", "BaseOfData", "SizeOfHeaders"),
)


def read_coff(data: bytes, budget: Budget) -> ObjectFile:
    if data.startswith(b"\0\0\xff\xff\0\0"):
        return _read_import(Extents(data, budget))
    reader = _CoffReader(Extents(data, budget))
    is_big = data.startswith(b"\0\0\xff\xff")
    header = reader.header(_BIG_HEADER if is_big else _PE.__IMAGE_FILE_HEADER_format__)
    stamp = date_stamp("the time of compiling", header.pop("TimeDateStamp"))
    file = reader.read(header, is_big=is_big)
    file.stamps.append(stamp)
    file.gaps = reader.extents.gaps()
    return file


def read_pe(data: bytes, budget: Budget) -> ObjectFile:
    return _PeReader(Extents(data, budget)).read_program()


def _read_import(extents: Extents) -> ObjectFile:
    """A member of an import library: a header, then the names of a symbol and its DLL."""
    reader = _CoffReader(extents)
    header = reader.header(_IMPORT_HEADER)
    data = extents.take(reader.at, header.pop("SizeOfData"))
    names = ObjectSection(1, "names", "names", data=data, size=len(data), holds_strings=True)
    stamps = [date_stamp("the link time", header.pop("TimeDateStamp"))]
    sections = [*reader.sections, names]
    return ObjectFile(
        "coff", extents.data, _shown(header), reader.at, sections, extents.gaps(), stamps=stamps
    )


class _CoffReader:
    def __init__(self, extents: Extents) -> None:
        self.extents = extents
        self.at = 0
        """Where the next header starts."""
        self.sections = [ObjectSection(0, "", "header")]
        self.headers: list[dict[str, Any]] = [{}]
        self.is_linked = False
        self._names = NameTable(b"", 0)
        self._numbers: dict[int, int] = {}
        """Each symbol's position in our list, by its index in the file, which counts extra rows."""

    def header(self, layout: Any) -> dict[str, Any]:
        """Takes the next header."""
        start, size = self.at, _structure(layout).sizeof()
        self.at += size
        return _unpacked(layout, self.extents.take(start, size)[:])

    def read(self, header: dict[str, Any], *, is_big: bool = False) -> ObjectFile:
        """Reads from the headers of the sections on, and takes their counts out of `header`."""
        if header.pop("SizeOfOptionalHeader", 0):
            raise MalformedError("the optional header is not of the size that it declares", self.at)
        size, count = self.at, header.pop("NumberOfSections")
        check_section_count(count)
        self.headers += (self.header(_PE.__IMAGE_SECTION_HEADER_format__) for _ in range(count))
        start, stride = header.pop("PointerToSymbolTable"), 20 if is_big else 18
        rows = self.extents.take(start, stride * header.pop("NumberOfSymbols"))[:]
        if start:
            end = start + len(rows)
            length = max(4, int.from_bytes(self.extents.data[end : end + 4], "little"))
            self._names = NameTable(self.extents.take(end, length)[:], end, header_size=4)
        self.sections += map(self._section, range(1, count + 1))
        table = ObjectSection(count + 1, "symbols", "symbols", Purpose.TABLE, size=len(rows))
        table.offset = start
        self.extents.count_rows(len(rows) // stride, start)
        table.symbols = with_sizes(self._symbols(rows, stride, table), self.sections)
        for section in self.sections[1:]:
            section.table, section.applies_to = table.index if rows else 0, section.index
            self._read_references(section)
        self._name_comdats(table)
        self.sections += [table] * bool(rows)
        unused = self._names.unused()
        data = self.extents.data
        return ObjectFile(
            "coff", data, _shown(header), size, self.sections, [], unused_names=unused
        )

    def _section(self, index: int) -> ObjectSection:
        header = self.headers[index]
        name, flags = self._section_name(header["Name"]), header["Characteristics"]
        start, size, extent = header["PointerToRawData"], header["SizeOfRawData"], header["Misc"]
        # The linker joins the sections whose names agree up to the dollar sign.
        part = name if name.startswith(".debug$") else name.partition("$")[0] or "header"
        section = ObjectSection(index, name, part, offset=start)
        section.fields = {"flags": hex(flags & ~_MANY_RELOCATIONS)}
        section.is_executable = bool(flags & (_CODE | _EXECUTABLE))
        section.holds_strings = name in (".drectve", ".debug_str", ".debug_line_str")
        section.holds_file = name in (".llvmbc", ".llvm.lto", ".hip_fat", ".hip_fatbin")
        is_debug = flags & _DISCARDABLE or (name == ".llvmcmd" and not self.is_linked)
        if _DEBUG.fullmatch(name) and is_debug and not section.is_executable:
            section.purpose = Purpose.DEBUG
        elif _FOLLOWERS.fullmatch(part):
            section.purpose = Purpose.FOLLOWER
        section.is_loaded = section.purpose is not Purpose.DEBUG
        section.place = header["VirtualAddress"], 0
        if not start:
            section.fields["size"], size = size, 0
        if self.is_linked and 0 < extent <= size:
            # A program's sections are filled up to whole blocks of the file.
            filling = self.extents.data[start + extent : start + size]
            if len(filling) == size - extent and len(set(filling)) == 1:
                self.extents.take(start + extent, len(filling))
                section.fields |= (
                    {"filling": filling[:1].hex()} if filling[0] not in b"\0\xcc" else {}
                )
                size = extent
        if extent != (size if self.is_linked else 0):
            section.fields["size in memory"] = extent
        section.data, section.size = self.extents.take(start, size), size
        if count := header["NumberOfLinenumbers"]:
            lines = self.extents.take(header["PointerToLinenumbers"], 6 * count)
            section.fields["line numbers"] = lines[:].hex()
        return section

    def _section_name(self, raw: bytes) -> str:
        """A long name stands in the table of names, at an offset in decimal or in base 64."""
        name = raw.rstrip(b"\0")
        if not name.startswith(b"/"):
            return escaped(name)
        if re.fullmatch(rb"/\d+", name):
            return self._names.name(int(name[1:]))
        if re.fullmatch(rb"//[A-Za-z0-9+/]{6}", name):
            return self._names.name(int.from_bytes(b64decode(b"AA" + name[2:])))
        return escaped(name)

    def _symbols(self, rows: bytes, stride: int, table: ObjectSection) -> list[Symbol]:
        layout = struct.Struct("<8sIHHBB" if stride == 18 else "<8sIiHBB")
        symbols: list[Symbol] = []
        at = 0
        while at < len(rows):
            self.extents.budget.check(table.offset + at)
            self._numbers[at // stride] = len(symbols)
            raw, value, index, kind, storage, count = layout.unpack_from(rows, at)
            extra = rows[at + stride : at + stride * (1 + count)]
            at += stride * (1 + count)
            if stride == 18 and index >= 0xFF00:
                index -= 0x10000
            if at > len(rows) or index >= len(self.sections):
                raise MalformedError("a symbol is cut short, or lies in no section", table.offset)
            home = self.sections[max(index, 0)]
            role = SymbolRole.FUNCTION if kind == 0x20 or home.is_executable else SymbolRole.DATA
            role = SymbolRole.LABEL if storage == _LABEL else role
            is_local = storage not in (_EXTERNAL, _WEAK)
            index = ABSOLUTE if index == -1 else index
            symbol = Symbol(
                self._name(raw), value, 0, index, role, is_local, _traits(kind, storage)
            )
            table.is_undecoded |= storage == _CLR_TOKEN
            symbols.append(self._with_extra_rows(symbol, storage, extra) if extra else symbol)
        table.table = table.index
        return [
            y if y.fallback is None else y._replace(fallback=self._number(y.fallback))
            for y in symbols
        ]

    def _name(self, raw: bytes) -> str:
        if raw.startswith(bytes(4)) and any(raw):
            return self._names.name(int.from_bytes(raw[4:], "little"))
        return escaped(raw.rstrip(b"\0"))

    def _number(self, index: int) -> int:
        if index not in self._numbers:
            raise MalformedError(f"the object file refers to symbol {index}, which it lacks", 0)
        return self._numbers[index]

    def _with_extra_rows(self, symbol: Symbol, storage: int, extra: bytes) -> Symbol:
        """Decodes the auxiliary rows that follow a symbol. What is left of them becomes a trait."""
        is_section = storage == _STATIC and not symbol.value and symbol.section > 0
        if storage == _FILE and symbol.name == ".file":
            # GNU's assembler puts a long name in the table of names, and LLVM in more rows.
            name = self._name(extra[:8]) if extra.startswith(bytes(4)) else ""
            extra, name = (extra[8:], name) if name else (b"", escaped(extra.rstrip(b"\0")))
            symbol = symbol._replace(name=name, role=SymbolRole.FILE)
        elif storage == _WEAK:
            symbol = symbol._replace(fallback=int.from_bytes(extra[:4], "little"))
            extra = extra[4:]
        elif is_section and symbol.name == self.sections[symbol.section].name:
            symbol = symbol._replace(role=SymbolRole.SECTION)
            if "selection" not in self.sections[symbol.section].fields and not self.is_linked:
                extra = self._define_section(self.sections[symbol.section], extra)
        rest = extra.rstrip(b"\0").hex()
        return symbol._replace(traits=(*symbol.traits, ("extra rows", rest))) if rest else symbol

    def _define_section(self, section: ObjectSection, extra: bytes) -> bytes:
        """Moves what a section's own symbol says of it into its fields, and gives the rest."""
        header, fields = self.headers[section.index], section.fields
        *counts, checksum, low, selection, unused, high = struct.unpack_from("<IHHIHBBH", extra)
        names = "SizeOfRawData", "NumberOfRelocations", "NumberOfLinenumbers"
        if counts != [header[name] for name in names]:
            fields["counts in its symbol"] = counts
        # A CRC-32 that starts at zero and is not inverted at the end.
        if checksum != zlib.crc32(section.data[:], 0xFFFFFFFF) ^ 0xFFFFFFFF:
            fields["checksum"] = hex(checksum)
        fields["selection"], number = selection, high << 16 | low
        if selection == _ASSOCIATIVE:
            section.links["kept with"] = number
        elif number not in (0, section.index):
            fields["number"] = number
        return bytes([unused]) + extra[18:]

    def _name_comdats(self, table: ObjectSection) -> None:
        """The first symbol in a COMDAT section after its own is the one that it goes by."""
        for number, symbol in enumerate(table.symbols):
            if symbol.section > 0 and symbol.role is not SymbolRole.SECTION:
                section = self.sections[symbol.section]
                is_comdat = self.headers[section.index]["Characteristics"] & _COMDAT
                if is_comdat and not section.links and "signature" not in section.named_symbols:
                    section.signature, section.named_symbols["signature"] = symbol.name, [number]
        for section in self.sections:
            if (leader := section.links.get("kept with", 0)) < len(self.sections) and leader:
                section.signature = self.sections[leader].signature

    def _read_references(self, section: ObjectSection) -> None:
        header = self.headers[section.index]
        start, count = header["PointerToRelocations"], header["NumberOfRelocations"]
        if count == 0xFFFF and header["Characteristics"] & _MANY_RELOCATIONS:
            # Then the first row holds their number, and counts itself.
            ((count, *rest),) = self.extents.table("<IIH", start, 1)
            section.fields |= {"first relocation": rest} if any(rest) else {}
            start, count = start + 10, count - 1
        elif header["Characteristics"] & _MANY_RELOCATIONS:
            section.fields["flags"] = hex(header["Characteristics"])
        section.relocations = [
            Relocation(offset, kind, self._number(symbol), None)
            for offset, symbol, kind in (self.extents.table("<IIH", start, count) if count else ())
        ]
        if self.is_linked:
            return
        if section.name == ".llvm_addrsig":
            self.extents.count_rows(section.size, section.offset)
            indexes = NumberReader(section.data[:], section.offset).numbers()
            section.named_symbols["symbols"], section.data = [*map(self._number, indexes)], b""
        elif section.part in _SYMBOL_LISTS and not section.relocations:
            layout, width = _SYMBOL_LISTS[section.part]
            rows = self.extents.rows(layout, section.data, section.offset)
            section.named_symbols["symbols"] = [self._number(n) for r in rows for n in r[:width]]
            section.fields["values"], section.data = [n for r in rows for n in r[width:]], b""
        elif section.purpose is Purpose.PROGRAM and header["Characteristics"] & _FOR_LINKER:
            section.is_undecoded = section.name != ".drectve" and not section.holds_file


class _PeReader(_CoffReader):
    def __init__(self, extents: Extents) -> None:
        super().__init__(extents)
        self.is_linked = True
        self._by_address: list[ObjectSection] = []

    def read_program(self) -> ObjectFile:
        dos = self.header(_PE.__IMAGE_DOS_HEADER_format__)
        stub_at, self.at = self.at, dos.pop("e_lfanew")
        stub, tools = _without_rich_header(self.extents.take(stub_at, self.at - stub_at)[:])
        header = self.header(_PE.__IMAGE_NT_HEADERS_format__)
        header |= self.header(_PE.__IMAGE_FILE_HEADER_format__)
        start, seconds = self.at, header.pop("TimeDateStamp")
        layout = _OPTIONAL_HEADERS.get(self.extents.data[start : start + 2])
        if not layout:
            raise MalformedError("the program's header is of an unknown kind", start)
        header |= self.header(layout)
        directories = self.extents.table("<II", self.at, header["NumberOfRvaAndSizes"])
        self.at += 8 * len(directories)
        header["SizeOfOptionalHeader"] -= self.at - start
        sizes = {name: header.pop(name) for name in _SIZES_AND_ADDRESSES if name in header}
        checksum = header.pop("CheckSum")
        file = self.read(header)
        file.format, file.is_linked = "pe", True
        file.header |= _shown(dos) | {"DOS program": stub.hex()}
        self._by_address = sorted(self.sections[1 : len(self.headers)], key=lambda s: s.place)
        found = dict(enumerate(directories))
        file.layout = self._layout(sizes, found, header["SectionAlignment"])
        file.stamps += self._stamps(seconds, found)
        if tools:
            file.stamps.append(Stamp(StampType.PRODUCER, "the Rich header's list of tools", tools))
        if checksum and checksum == _checksum(file.data[:], start + 64):
            file.stamps.append(Stamp(StampType.CHECKSUM, "the checksum", hex(checksum)))
            file.header["CheckSum"] = "right"
        else:
            file.header["CheckSum"] = hex(checksum)
        self._add_exports(found, is_amd64=header["Machine"] == _AMD64)
        offset, size = found.get(_CERTIFICATE, (0, 0))
        if size:
            data = self.extents.take(offset, size)
            name, index = "certificate", len(self.sections)
            self.sections.append(
                ObjectSection(index, name, name, Purpose.FOLLOWER, data, offset, size)
            )
        file.gaps = self.extents.gaps()
        return file

    def _layout(self, sizes: dict[str, int], directories: dict[int, Any], alignment: int) -> Fields:
        """The sizes and addresses in the header, but for those that debug info adds to."""
        headers = self.headers[1:]
        end = max((h["VirtualAddress"] + h["Misc"] for h in headers), default=0)
        recomputed = {
            "SizeOfImage": end + -end % max(alignment, 1),
            "SizeOfInitializedData": sum(
                h["SizeOfRawData"] for h in headers if h["Characteristics"] & _INITIALIZED
            ),
        }
        layout = _shown({name: n for name, n in sizes.items() if recomputed.get(name) != n})
        addresses = [sizes["AddressOfEntryPoint"]]
        for number, (address, size) in directories.items():
            if number != _CERTIFICATE or not size:  # Its address is an offset in the file.
                name = pefile.DIRECTORY_ENTRY.get(number, f"directory {number}")
                layout[name] = f"{size:,} bytes at {address:#x}"
                addresses.append(address)
        for section in (self._locate(address, 1)[0] for address in addresses):
            if section.purpose is Purpose.DEBUG:
                section.purpose, section.is_loaded = Purpose.PROGRAM, True
        # Debug info that follows the whole program can grow without moving any of it.
        for section in reversed(self._by_address):
            if section.purpose is not Purpose.DEBUG:
                break
            section.place = 0, 0
            self._by_address.pop()
        return layout

    def _locate(self, address: int, size: int) -> tuple[ObjectSection, int]:
        """The section that holds those bytes, and where. The null section if none does."""
        number = bisect_right(self._by_address, address, key=lambda section: section.place[0])
        if number and address:
            section = self._by_address[number - 1]
            if address + size <= section.place[0] + len(section.data):
                return section, address - section.place[0]
        return self.sections[0], 0

    def _bytes(self, address: int, size: int) -> bytes:
        section, at = self._locate(address, size)
        return section.data[at : at + size]

    def _span(self, address: int, size: int) -> tuple[int, range]:
        """Where a stamp lies. No byte among instructions is ever left out of a comparison."""
        section, at = self._locate(address, size)
        return section.index, range(0) if section.is_executable else range(at, at + size)

    def _stamps(self, seconds: int, directories: dict[int, Any]) -> Iterator[Stamp]:
        address, size = directories.get(_DEBUG_DIRECTORY, (0, 0))
        raw = self._bytes(address, min(size, 64 * 28))
        entries = {
            address + at: _unpacked(_PE.__IMAGE_DEBUG_DIRECTORY_format__, raw[at : at + 28])
            for at in range(0, len(raw) - 27, 28)
        }
        # /Brepro puts a hash of the program wherever the time would be, and adds this entry.
        is_hash = any(entry["Type"] == _REPRO for entry in entries.values())

        def stamp(value: int, *place: Any) -> Stamp:
            if is_hash:
                return Stamp(StampType.BUILD_ID, "the hash of /Brepro", hex(value), *place)
            return date_stamp("the link time", value, *place)

        yield stamp(seconds)
        # Each of these tables has the time as its second word.
        tables = [directories.get(number, (0, 0))[0] for number in (_EXPORTS, _RESOURCES)]
        for start in (*filter(None, tables), *entries):
            if word := self._bytes(start + 4, 4):
                yield stamp(int.from_bytes(word, "little"), *self._span(start + 4, 4))
        for entry in entries.values():
            start = entry["AddressOfRawData"]
            record = self._bytes(start, min(entry["SizeOfData"], 4096))
            if entry["Type"] == _CODEVIEW and record.startswith(b"RSDS") and len(record) > 24:
                value = (
                    f"{UUID(bytes_le=record[4:20])}, age {int.from_bytes(record[20:24], 'little')}"
                )
                yield Stamp(StampType.BUILD_ID, "the PDB's id", value, *self._span(start + 4, 20))
                name = record[24:].partition(b"\0")[0]
                place = self._span(start + 24, len(name))
                yield Stamp(StampType.PDB_NAME, "the PDB's path", escaped(name), *place)
            elif entry["Type"] == _REPRO and record[:4] == b"\x20\0\0\0" and len(record) == 36:
                place = self._span(start + 4, 32)
                yield Stamp(StampType.BUILD_ID, "the hash of /Brepro", record[4:].hex(), *place)

    def _add_exports(self, directories: dict[int, Any], *, is_amd64: bool) -> None:
        """Makes a symbol table of the exports. Their bytes are still compared, in their section."""
        start, size = directories.get(_EXPORTS, (0, 0))
        if not (raw := self._bytes(start, 40)):
            return
        header = _unpacked(_PE.__IMAGE_EXPORT_DIRECTORY_format__, raw)

        def column(code: str, field: str, count: int) -> list[int]:
            data = self._bytes(header[field], count * struct.calcsize(code))
            return [value for (value,) in self.extents.rows(f"<{code}", data, 0)]

        addresses = column("I", "AddressOfFunctions", header["NumberOfFunctions"])
        starts = column("I", "AddressOfNames", header["NumberOfNames"])
        ordinals = column("H", "AddressOfNameOrdinals", header["NumberOfNames"])
        texts = self._bytes(start, size)
        last = start + texts.rfind(0)
        rows = [
            (at - start, addresses[n])
            for at, n in zip(starts, ordinals, strict=False)
            if n < len(addresses) and start <= at <= last
        ]
        # On x64, the table for unwinding says where each function that makes calls ends.
        unwinding = self._bytes(*directories.get(_EXCEPTIONS, (0, 0))) if is_amd64 else b""
        functions = self.extents.rows("<III", unwinding[: len(unwinding) // 12 * 12], 0)
        sizes = {first: max(0, end - first) for first, end, _ in functions}
        # Nameless symbols mark where other things start, and so where an export must end.
        others = [*sizes, *(address for address, _ in directories.values())]
        names = NameTable(texts, 0).names([at for at, _ in rows]) + [""] * len(others)
        symbols = []
        for name, address in zip(names, [*(row[1] for row in rows), *others], strict=True):
            home, at = self._locate(address, 1)
            role = SymbolRole.FUNCTION if home.is_executable else SymbolRole.DATA
            symbols.append(Symbol(name, at, sizes.get(address, 0), home.index, role, False, ()))
        table = ObjectSection(len(self.sections), "exports", "exports", Purpose.TABLE, size=size)
        table.symbols = with_sizes(symbols, self.sections)[: len(rows)]
        self.sections.append(table)


@cache
def _structure(layout: Any) -> Any:
    return pefile.Structure(layout)


def _unpacked(layout: Any, data: bytes) -> dict[str, Any]:
    structure = _structure(layout)
    values = struct.unpack_from(structure.__get_format__(), data)
    return dict(zip(map(itemgetter(0), structure.__keys__), values, strict=True))


def _shown(header: dict[str, Any]) -> Fields:
    return {name: hex(x) if isinstance(x, int) else x.hex() for name, x in header.items()}


@cache
def _traits(kind: int, storage: int) -> tuple[tuple[str, object], ...]:
    return ("type", hex(kind)), ("class", _CLASSES.get(storage, storage))


def _without_rich_header(stub: bytes) -> tuple[bytes, str]:
    """Splits the DOS program from the list of tools that Microsoft's linker puts after it.

    The list runs from `DanS` to `Rich`, and its words are XORed with the key that follows.
    """
    end = stub.rfind(b"Rich", 0, 4096)
    key = int.from_bytes(stub[end + 4 : end + 8], "little")
    start = stub.find((int.from_bytes(b"DanS", "little") ^ key).to_bytes(4, "little"), 0, end)
    if end < 0 or start < 0 or (end - start) % 8 or stub[end + 8 :].strip(b"\0"):
        return stub, ""
    rows = [(x ^ key, n ^ key) for x, n in struct.iter_unpack("<II", stub[start + 8 : end])]
    tools = (f"{n} by tool {x >> 16} of build {x & 0xFFFF}" for x, n in rows if x or n)
    return stub[:start], f"{', '.join(tools)} (key {key:#x})"


def _checksum(data: bytes, at: int) -> int:
    """The sum of the file's 16-bit words with the carries added back in, plus its length.

    That sum is the file, read as one number, modulo 0xFFFF. The checksum's own field counts as 0.
    """
    total = sum(int.from_bytes(chunk, "little") % 0xFFFF for chunk in chunks(data))
    total -= int.from_bytes(data[at : at + 4], "little") << 8 * (at % 2)
    return (total % 0xFFFF or 0xFFFF) + len(data)
