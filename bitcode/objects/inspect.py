"""Opens an object file or a program of any format, and lists what it holds."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from typing import TYPE_CHECKING

from bitcode.budget import MAX_INSPECTION_SECONDS, Budget
from bitcode.comparison import NameAt
from bitcode.errors import MalformedError
from bitcode.objects.model import ObjectFile, ObjectSection, Purpose, Symbol, SymbolRole
from bitcode.slices import Bytes, Window, whole

if TYPE_CHECKING:
    from bitcode.inspection import Inspection, Section

_MAX_HELD = 16 << 20
"""A larger ELF file is read a section at a time, and is never in memory whole."""


def read_object(source: Bytes, budget: Budget) -> ObjectFile:
    """Each reader is imported when it is needed, since it brings a library with it."""
    if source[:4] == b"\x7fELF":
        from bitcode.objects.elf import read_elf

        return read_elf(source if len(source) > _MAX_HELD else source[:], budget)
    data = whole(source)
    if data[1:4] == b"\xfa\xed\xfe" or data.startswith(b"\xca\xfe\xba"):
        from bitcode.objects.macho import read_macho, read_universal

        return (read_universal if data[0] == 0xCA else read_macho)(data, budget)
    from bitcode.objects.coff import read_coff, read_pe

    return (read_pe if data.startswith(b"MZ") else read_coff)(data, budget)


def is_pe(data: Bytes) -> bool:
    """Whether a file that starts as a DOS program does goes on as a Windows program."""
    at = int.from_bytes(data[60:64], "little")
    return data[at : at + 4] == b"PE\0\0"


def inspect_object(data: Bytes, path: str, *, records: bool = False) -> "Inspection":
    """Lists the sections. `record_count` is that of the symbols and relocations."""
    from bitcode.inspection import Inspection, LintFacts, Section

    file = read_object(data, Budget(MAX_INSPECTION_SECONDS))
    sections = [_inspect_section(file, section, records) for section in file.sections[1:]]
    total = sum(count for section in sections for _, count in section.record_counts)
    if stamps := tuple(dict.fromkeys(f"{stamp.title}: {stamp.value}" for stamp in file.stamps)):
        counts = (("STAMP", len(stamps)),)
        sections.insert(0, Section("header", file.header_size, counts, records=stamps * records))
    return Inspection(path, file.format, total, tuple(sections), LintFacts(path))


def _inspect_section(file: ObjectFile, section: ObjectSection, records: bool) -> "Section":
    from bitcode.inspection import Section

    counts = ("SYMBOL", len(section.symbols)), ("RELOCATION", len(section.relocations))
    lines = tuple(_records(file, section)) if records else ()
    return Section(section.name, section.size, tuple(c for c in counts if c[1]), records=lines)


def _records(file: ObjectFile, section: ObjectSection) -> Iterator[str]:
    yield from (f"{y.name} at {y.value:#x}, {y.size:,} bytes" for y in section.symbols)
    for at, kind, target, addend in section.relocations:
        named = (
            file.sections[section.table].symbols[target] if target >= 0 else file.sections[-target]
        )
        yield f"{at:#x}: {file.relocation_name(kind)} {named.name}{addend or 0:+}"


def object_members(data: Bytes, budget: Budget) -> Iterator[tuple[str, Bytes]]:
    """The shaders in the file, each named after its symbol or else its section."""
    from bitcode.packs import find_shaders, shader_label

    shaders = find_shaders(data, budget)
    names = [""] * len(shaders)
    with suppress(MalformedError):  # The shaders are still there.
        if shaders:
            name_at = _names_by_offset(read_object(data, budget))
            names = [name_at(shader.start) for shader in shaders]
    counts = Counter(names)
    for number, (name, shader) in enumerate(zip(names, shaders, strict=True)):
        if not name or counts[name] > 1:
            name = f"{name} {shader_label(number, shader)}".lstrip()
        yield name, Window(data, *shader)


def universal_members(data: Bytes, budget: Budget) -> Iterator[tuple[str, Bytes]]:
    return ((section.name, section.data) for section in read_object(data, budget).sections[1:])


def _names_by_offset(file: ObjectFile) -> NameAt:
    sections = [s for s in file.sections if s.size and s.purpose is not Purpose.TABLE]
    in_section = _finder((s.offset, s.size, s.name) for s in sections)
    in_symbol = _finder(
        (home.offset + y.value - home.base, y.size, y.name)
        for table in file.sections
        for y in table.symbols
        if y.role is SymbolRole.DATA and (home := file.sections[max(y.section, 0)]).size
    )
    return lambda at: in_symbol(at) or in_section(at)


def symbol_finder(section: ObjectSection, symbols: Iterable[Symbol]) -> NameAt:
    """Gives the name of the symbol that holds a byte of the section."""
    return _finder((y.value - section.base, y.size, y.name) for y in symbols)


def _finder(extents: Iterable[tuple[int, int, str]]) -> NameAt:
    # Few sections hold a shader, so the sorting waits until a name is asked for.
    in_order = cache(lambda: sorted(extent for extent in extents if extent[1]))

    def name_at(offset: int) -> str:
        ordered = in_order()
        if not (number := bisect_right(ordered, offset, key=lambda extent: extent[0])):
            return ""
        start, size, name = ordered[number - 1]
        return name if offset < start + size else ""

    return name_at
