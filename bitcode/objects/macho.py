"""Reads Apple's object files and programs (Mach-O), and the universal files that hold several.

macholib decodes each header and load command. Its own walk through a file is not used: that opens
a path, and refuses the load commands that it does not know.
"""

import re
import struct
from collections import Counter
from collections.abc import Iterator
from functools import cache
from hashlib import sha1, sha256
from typing import Any
from uuid import UUID

from macholib import mach_o  # type: ignore[import-untyped]
from macholib.ptypes import sizeof  # type: ignore[import-untyped]

from bitcode.budget import Budget
from bitcode.errors import MalformedError
from bitcode.objects.model import (
    ABSOLUTE,
    UNDEFINED,
    Extents,
    NameTable,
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
from bitcode.wording import escaped

_OBJECT, _DSYM = 1, 10
_X86_64, _ARM64 = 0x1000007, 0x100000C
_ARCHITECTURES = {7: "i386", 12: "arm", _X86_64: "x86_64", _ARM64: "arm64"}
# Types and attributes of sections.
_ZERO_FILLED, _C_STRINGS, _INSTRUCTIONS = (1, 12, 18), 2, 0x80000400
# The fields of a symbol's type, and the two debug symbols that name a source and an object file.
_STAB, _KIND, _EXTERNAL = 0xE0, 0x0E, 0x01
_ABSOLUTE, _INDIRECT, _IN_SECTION = 0x02, 0x0A, 0x0E
_SOURCE_FILE, _OBJECT_FILE = 0x64, 0x66
_NO_SYMBOL = 0xC0000000
"""The bits that mark an entry of the indirect symbol table as local or absolute."""
_SCATTERED, _ARM64_ADDEND, _IMPLICIT = 0x80000000, 10, -1

_FOLLOWERS = ("__eh_frame", "__compact_unwind", "__unwind_info")
_HOLD_A_FILE = ("__LLVM,__bitcode", "__LLVM,__lto")
_OLD_TABLES = {
    "tocoff": ("ntoc", 8),
    "modtaboff": ("nmodtab", 56),
    "extrefsymoff": ("nextrefsyms", 4),
    "extreloff": ("nextrel", 8),
    "locreloff": ("nlocrel", 8),
}
# A CIE as LLVM writes it, whose FDEs count their function and any exception table from themselves.
_PLAIN_CIE = re.compile(rb"\0{4}\x01z(R\0...\x01|PLR\0...\x07\x9b....\x10)\x10", re.DOTALL)
_SIGNATURE_HASHES = {1: sha1, 2: sha256}


def read_macho(data: bytes, budget: Budget) -> ObjectFile:
    return _MachOReader(Extents(data, budget)).read()


def read_universal(data: bytes, budget: Budget) -> ObjectFile:
    """Each architecture's file becomes a section."""
    extents = Extents(data, budget)
    header = _unpacked(mach_o.fat_header, extents.take(0, 8)[:], ">")
    layout = mach_o.fat_arch64 if header["magic"] & 1 else mach_o.fat_arch
    check_section_count(header["nfat_arch"])
    sections, stride = [ObjectSection(0, "", "header")], sizeof(layout)
    for at in range(8, 8 + header["nfat_arch"] * stride, stride):
        fields = _unpacked(layout, extents.take(at, stride)[:], ">")
        offset, size = fields.pop("offset"), fields.pop("size")
        name = _ARCHITECTURES.get(fields["cputype"], f"CPU {fields['cputype']}")
        section = ObjectSection(len(sections), name, name, offset=offset, size=size, fields=fields)
        section.data, section.holds_file = extents.take(offset, size), True
        sections.append(section)
    return ObjectFile("mach-o", data, {"magic": hex(header["magic"])}, 8, sections, extents.gaps())


class _MachOReader:
    def __init__(self, extents: Extents) -> None:
        self._extents = extents
        self._is_64_bit = extents.data[:1] == b"\xcf"
        layout = mach_o.mach_header_64 if self._is_64_bit else mach_o.mach_header
        self._start = sizeof(layout)
        self._header = _unpacked(layout, extents.take(0, self._start)[:])
        self._is_object = self._header["filetype"] == _OBJECT
        self._sections = [ObjectSection(0, "", "header")]
        self._section_headers: list[dict[str, Any]] = [{}]
        self._file = ObjectFile("mach-o", extents.data, {}, self._start, self._sections, [])
        self._file.is_linked, self._file.relocation_name = not self._is_object, _relocation_name
        self._table = ObjectSection(0, "symbols", "symbols", Purpose.TABLE)
        self._kinds: list[int] = []
        """The type of each symbol, as the file has it."""

    def read(self) -> ObjectFile:
        file, commands = self._file, list(self._commands())
        file.header |= {name: hex(value) for name, value in self._header.items()}
        file.header["load commands"] = " ".join(name for name, _, _ in commands)
        # Symbols name sections by their order, and the other tables name symbols.
        first = (mach_o.segment_command, mach_o.segment_command_64), (mach_o.symtab_command,)
        commands.sort(key=lambda command: [command[1] not in layouts for layouts in first])
        for name, layout, body in commands:
            if rest := self._read_command(name, layout, body).rstrip(b"\0"):
                file.header[name] = re.sub(
                    r"[\0-\x1f]", lambda c: f"\\{ord(c[0]):03o}", escaped(rest)
                )
        pinned = {
            index for number in range(1, len(self._section_headers)) for index in self._link(number)
        }
        for section, header in zip(self._sections[1:], self._section_headers[1:], strict=False):
            if not self._is_object:
                is_mapped = section.purpose is not Purpose.DEBUG
                section.place = (header["addr"], header["offset"]) if is_mapped else (0, 0)
            elif section.is_executable or not pinned.isdisjoint((0, section.index)):
                section.place = header["addr"], 0
        file.gaps = self._extents.gaps()
        return file

    def _commands(self) -> Iterator[tuple[str, Any, bytes]]:
        """Each load command's name, which no other has, its layout if known, and its body."""
        count, size = self._header.pop("ncmds"), self._header.pop("sizeofcmds")
        check_section_count(count)
        data, at = self._extents.take(self._start, size)[:], 0
        self._file.header_size += size
        seen: Counter[str] = Counter()
        for _ in range(count):
            head = _unpacked(mach_o.load_command, data[at : at + 8])
            if not 8 <= head["cmdsize"] <= size - at:
                raise MalformedError("a load command is cut short", self._start + at)
            name = mach_o.LC_NAMES.get(head["cmd"], f"command {head['cmd']:#x}")
            seen[name] += 1
            name += f" ({seen[name]})" * (seen[name] > 1)
            yield name, mach_o.LC_REGISTRY.get(head["cmd"]), data[at + 8 : at + head["cmdsize"]]
            at += head["cmdsize"]
        if at != size:
            raise MalformedError("the load commands leave bytes over", self._start + at)

    def _read_command(self, name: str, layout: Any, body: bytes) -> bytes:
        """Reads a command that says where things lie. Gives the bytes that it has not explained."""
        if layout in (mach_o.segment_command, mach_o.segment_command_64):
            return self._read_segment(name, layout, body)
        if layout is mach_o.uuid_command and len(body) == 16:
            self._file.stamps.append(Stamp(StampType.BUILD_ID, "the UUID", str(UUID(bytes=body))))
        elif layout is mach_o.symtab_command and not self._table.index:
            self._read_symbols(_unpacked(layout, body))
        elif layout is mach_o.dysymtab_command:
            self._read_dynamic_tables(name, _unpacked(layout, body))
        elif layout is mach_o.linkedit_data_command:
            blob = self._blob(name, *_unpacked(layout, body).values())
            if name == "LC_CODE_SIGNATURE":
                self._read_signature(blob)
        elif layout is mach_o.dyld_info_command:
            fields = _unpacked(layout, body)
            for what in ("rebase", "bind", "weak_bind", "lazy_bind", "export"):
                self._blob(f"{name} {what}", fields[f"{what}_off"], fields[f"{what}_size"])
        else:
            return body
        return body[sizeof(layout) :]

    def _blob(self, name: str, offset: int, size: int) -> ObjectSection:
        data, index = self._extents.take(offset, size), len(self._sections)
        self._sections.append(
            ObjectSection(index, name, name, Purpose.FOLLOWER, data, offset, size)
        )
        return self._sections[-1]

    def _read_segment(self, command: str, layout: Any, body: bytes) -> bytes:
        segment = _unpacked(layout, body)
        rows = mach_o.section_64 if layout is mach_o.segment_command_64 else mach_o.section
        start, stride = sizeof(layout), sizeof(rows)
        end = start + stride * segment.pop("nsects")
        headers = [_unpacked(rows, body[at : at + stride]) for at in range(start, end, stride)]
        check_section_count(len(self._sections) + len(headers))
        name, first = segment.pop("segname"), len(self._sections)
        for header in headers:
            self._add_section(header, command if self._is_object else name)
        added = self._sections[first:]
        stored = [section for section in added if section.offset]
        recomputed: dict[str, int] = {}
        if self._is_object and stored:
            recomputed = {
                "vmsize": max(header["addr"] + header["size"] for header in headers),
                "fileoff": (offset := min(section.offset for section in stored)),
                "filesize": max(section.offset + section.size for section in stored) - offset,
            }
        elif name == "__LINKEDIT" and not headers:
            size = len(self._extents.data) - segment["fileoff"]
            fits = size <= segment["vmsize"] < size + 0x8000
            recomputed = {"filesize": size, "vmsize": segment["vmsize"] if fits else size}
        elif name == "__DWARF" and self._header["filetype"] == _DSYM:
            recomputed = segment  # Nothing loads a dSYM.
        else:
            offset = segment["fileoff"]
            self._file.mapped.append(range(offset, offset + segment["filesize"]))
        self._file.header[f"{command} name"] = name
        self._file.layout |= {
            f"{command} {key}": hex(n) for key, n in segment.items() if recomputed.get(key) != n
        }
        return body[end:]

    def _add_section(self, header: dict[str, Any], segment: str) -> None:
        name, flags = f"{header['segname']},{header['sectname']}", header["flags"]
        section = ObjectSection(len(self._sections), name, name)
        shown = ("align", "flags", "reserved1", "reserved2", "reserved3")
        section.fields = {"segment": segment} | {key: hex(header.get(key, 0)) for key in shown}
        if flags & 0xFF in _ZERO_FILLED or not header["offset"]:
            section.fields |= {"size": header["size"], "offset": header["offset"]}
        else:
            section.offset, section.size = header["offset"], header["size"]
            section.data = self._extents.take(section.offset, section.size)
        section.is_executable = bool(flags & _INSTRUCTIONS)
        section.holds_strings = flags & 0xFF == _C_STRINGS or name.endswith("_str")
        section.holds_file = name in _HOLD_A_FILE
        is_debug = header["segname"] == "__DWARF" or name == "__LLVM,__cmdline"
        if is_debug and (self._is_object or segment == "__DWARF") and not section.is_executable:
            section.purpose = Purpose.DEBUG
        elif header["sectname"] in _FOLLOWERS:
            section.purpose = Purpose.FOLLOWER
        section.is_loaded = section.purpose is not Purpose.DEBUG
        self._sections.append(section)
        self._section_headers.append(header)

    def _read_symbols(self, command: dict[str, int]) -> None:
        table, start = self._table, command["stroff"]
        names = NameTable(self._extents.take(start, command["strsize"])[:], start)
        layout = "<IBBHQ" if self._is_64_bit else "<IBBHI"
        rows = self._extents.table(layout, command["symoff"], command["nsyms"])
        texts = names.names([row[0] for row in rows])
        table.index, table.size = len(self._sections), len(rows) * struct.calcsize(layout)
        self._kinds = [row[1] for row in rows]
        symbols = [self._symbol(text, row, names) for text, row in zip(texts, rows, strict=True)]
        table.symbols = with_sizes(symbols, self._sections)
        self._sections.append(table)
        # Apple's linker starts the table with a space, and so does LLVM's.
        self._file.unused_names = [text for text in names.unused() if text.strip(b"\0") != b" "]

    def _symbol(self, name: str, row: tuple[int, ...], names: NameTable) -> Symbol:
        """Its value counts from the start of its section, as debug info can shift the sections."""
        _, kind, index, flags, value = row
        has_home = 0 < index < len(self._section_headers)
        is_stab, role = kind & _STAB, SymbolRole.DATA
        traits = _traits(kind, flags)
        if kind == _OBJECT_FILE:
            self._file.stamps.append(
                date_stamp("the date of an object file", value, self._table.index)
            )
            value, has_home = 0, False
        if has_home and (is_stab or kind & _KIND == _IN_SECTION):
            home = self._sections[index]
            value -= self._section_headers[index]["addr"]
            role = SymbolRole.FUNCTION if home.is_executable else role
            # For arm64 the assembler numbers a label for the start of each section.
            if not value and kind == _IN_SECTION and re.fullmatch(r"ltmp\d+", name) and not flags:
                name, role = home.name, SymbolRole.SECTION
        else:
            traits += (("section number", index),) * bool(index)
            index = ABSOLUTE if kind & _KIND == _ABSOLUTE else UNDEFINED
            if not is_stab and kind & _KIND == _INDIRECT:
                traits, value = (*traits, ("stands for", names.name(value))), 0
        if is_stab:
            is_file = kind in (_SOURCE_FILE, _OBJECT_FILE)
            role = SymbolRole.FILE if is_file else SymbolRole.DEBUG
        return Symbol(name, value, 0, index, role, bool(is_stab or not kind & _EXTERNAL), traits)

    def _read_dynamic_tables(self, name: str, command: dict[str, int]) -> None:
        external = [kind for kind in self._kinds if kind & _EXTERNAL and not kind & _STAB]
        locals_, undefined = len(self._kinds) - len(external), sum(not k & _KIND for k in external)
        defined = len(external) - undefined
        ranges = list(command.values())[:6]
        if ranges != [0, locals_, locals_, defined, locals_ + defined, undefined]:
            self._file.header[f"{name} ranges"] = ranges
        for key, (count, stride) in _OLD_TABLES.items():
            if command[count]:
                blob = self._blob(f"{name} {key}", command[key], command[count] * stride)
                blob.table, blob.is_undecoded = self._table.index, key != "locreloff"
        if command["nindirectsyms"]:
            blob = self._blob(
                "indirect symbols", command["indirectsymoff"], 4 * command["nindirectsyms"]
            )
            words = [word for (word,) in self._extents.rows("<I", blob.data, blob.offset)]
            blob.table = self._table.index
            blob.named_symbols["symbols"] = [self._checked(n) for n in words if not n & _NO_SYMBOL]
            blob.data = struct.pack(f"<{len(words)}I", *(n * bool(n & _NO_SYMBOL) for n in words))

    def _checked(self, symbol: int) -> int:
        if symbol >= len(self._table.symbols):
            raise MalformedError(f"the object file refers to symbol {symbol}, which it lacks", 0)
        return symbol

    def _link(self, index: int) -> set[int]:
        """Reads a section's relocations. Gives the sections whose addresses its bytes may hold.

        In that set, 0 means that they may hold the address of any section.
        """
        section, header = self._sections[index], self._section_headers[index]
        section.table, section.applies_to = self._table.index, index
        is_modern, pinned = self._header["cputype"] in (_X86_64, _ARM64), set()
        rows = (
            self._extents.table("<II", header["reloff"], header["nreloc"])
            if header["nreloc"]
            else []
        )
        for offset, word in rows:
            number, kind = word & 0xFFFFFF, word >> 24
            is_addend = self._header["cputype"] == _ARM64 and kind >> 4 == _ARM64_ADDEND
            if kind & 8 and not offset & _SCATTERED:
                row = Relocation(offset, kind, self._checked(number), None)
            elif 0 < number < len(self._section_headers) and not (offset & _SCATTERED or is_addend):
                row = Relocation(offset, kind, -number, None)
                pinned |= {number, index} if kind & 1 else {number}
            else:
                row = Relocation(offset, kind, -index, number)
                pinned |= set() if is_addend else {0}
            section.relocations.append(row)
        if self._is_object and header["sectname"] == "__eh_frame":
            is_plain = is_modern and self._make_pointers_explicit(section)
            pinned |= set() if is_plain else {0}
        return set() if section.purpose is Purpose.DEBUG else pinned

    def _make_pointers_explicit(self, frames: ObjectSection) -> bool:
        """Turns each pointer that the assembler worked out into a relocation, if we know them all.

        In an object file __eh_frame follows the debug info, and points back over it at the code.
        """
        data, at = bytearray(frames.data[:]), 0
        relocated = {row.offset for row in frames.relocations}
        own, found = self._section_headers[frames.index]["addr"], []
        while at < len(data):
            end = at + 4 + int.from_bytes(data[at : at + 4], "little")
            if not any(data[at + 4 : at + 8]):
                if not _PLAIN_CIE.match(data, at + 4):
                    return False
            elif end > len(data) or end < at + 25:
                return False
            else:
                for field in {at + 8, at + 25 if data[at + 24] == 8 else at + 8} - relocated:
                    self._extents.budget.check(frames.offset)
                    address = (
                        own + field + int.from_bytes(data[field : field + 8], "little", signed=True)
                    )
                    if field + 8 > end or not (target := self._containing(address)):
                        return False
                    addend = address - self._section_headers[target]["addr"]
                    found.append(Relocation(field, _IMPLICIT, -target, addend))
                    data[field : field + 8] = bytes(8)
            at = end
        frames.data = bytes(data)
        frames.relocations += sorted(found)
        return True

    def _containing(self, address: int) -> int:
        headers = enumerate(self._section_headers[1:256], 1)
        return next((n for n, h in headers if 0 <= address - h["addr"] < h["size"]), 0)

    def _read_signature(self, blob: ObjectSection) -> None:
        """Recomputes the signature that a linker adds: one code directory of the pages' hashes."""
        data, file = blob.data[:], self._extents.data[:]
        at = int.from_bytes(data[16:20])
        if data[:4] + data[8:16] != bytes.fromhex("fade0cc0 00000001 00000000") or at + 40 > len(
            data
        ):
            return
        length, _, _, start, _, _, count, limit, size, kind, _, shift = struct.unpack_from(
            ">8I4B", data, at + 4
        )
        if kind not in _SIGNATURE_HASHES or limit != blob.offset or not 12 <= shift <= 16:
            return
        pages = (file[n : min(n + (1 << shift), limit)] for n in range(0, limit, 1 << shift))
        hashes = b"".join(_SIGNATURE_HASHES[kind](page).digest() for page in pages)
        end = at + start + len(hashes)
        is_whole = (length, count * size) == (end - at, len(hashes)) and start >= 40
        is_padded = end <= int.from_bytes(data[4:8]) <= len(data) and not data[end:].strip(b"\0")
        if is_whole and is_padded and data[at + start : end] == hashes:
            # Without the lengths and counts, which have just been checked.
            blob.data = data[16 : at + 4] + data[at + 8 : at + 28] + data[at + 36 : at + start]
            value = sha256(hashes).hexdigest()[:16]
            self._file.stamps.append(Stamp(StampType.CHECKSUM, "the signature", value, blob.index))


def _unpacked(layout: Any, data: bytes, order: str = "<") -> dict[str, Any]:
    size = sizeof(layout)
    if len(data) < size:
        raise MalformedError("a load command is cut short", 0)
    structure = layout.from_str(data[:size], _endian_=order)
    values = ((name, getattr(structure, name)) for name, _ in layout._fields_)
    return {
        name: escaped(x.rstrip(b"\0")) if isinstance(x, bytes) else int(x) for name, x in values
    }


@cache
def _traits(kind: int, flags: int) -> tuple[tuple[str, object], ...]:
    return ("type", hex(kind)), ("flags", hex(flags))


def _relocation_name(kind: int) -> str:
    if kind == _IMPLICIT:
        return "implicit"
    return f"type {kind >> 4}, {1 << (kind >> 1 & 3)} bytes" + ", relative" * (kind & 1)
