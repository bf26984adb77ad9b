"""Lists what an ELF file holds."""

from bitcode.budget import MAX_INSPECTION_SECONDS, Budget
from bitcode.elf.reader import ElfObject, ElfSection
from bitcode.inspection import Inspection, LintFacts, Section


def inspect_object(data: bytes, path: str, *, records: bool = False) -> Inspection:
    """Lists the sections. `record_count` is that of the symbols and relocations."""
    file = ElfObject(data, Budget(MAX_INSPECTION_SECONDS))
    sections = tuple(_inspect_section(file, section, records) for section in file.sections[1:])
    total = sum(count for section in sections for _, count in section.record_counts)
    return Inspection(path, "elf", total, sections, LintFacts(path))


def _inspect_section(file: ElfObject, section: ElfSection, records: bool) -> Section:
    record = "SYMBOL"
    lines = [f"{y.name} at {y.value:#x}, {y.size:,} bytes" for y in section.symbols]
    if section.relocations:
        record, symbols = "RELOCATION", file.sections[section.header.sh_link].symbols
        lines = [
            f"{at:#x}: {file.relocation_name(kind)} {symbols[symbol].name}{addend or 0:+}"
            for at, kind, symbol, addend in section.relocations
        ]
    counts = ((record, len(lines)),) if lines else ()
    return Section(section.name, len(section.data), counts, records=tuple(lines) if records else ())
