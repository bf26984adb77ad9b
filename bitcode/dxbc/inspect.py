"""Lists what a container or a PDB holds."""

from collections import Counter
from dataclasses import replace

from bitcode.dxbc.container import ContainerPart, read_container
from bitcode.dxbc.parts import decode_part
from bitcode.dxbc.pdb import MAGIC, read_pdb
from bitcode.inspection import Inspection, LintFacts, Section
from bitcode.llvm.inspect import inspect_bitcode
from bitcode.llvm.lints import lint_facts

_DEBUG_PARTS = frozenset({"ILDB", "SRCI", "SDBG", "SPDB"})


def inspect_container(data: bytes, path: str, *, records: bool = False) -> Inspection:
    """Lists a container's parts. `record_count` is that of the bitcode in all the parts."""
    container = read_container(data)
    parts = [_inspect_part(part, records) for part in container.parts]
    is_dxil = any(part.is_program for part in container.parts)
    return Inspection(
        path,
        "dxil" if is_dxil else "dxbc",
        sum(count for _, count in parts),
        tuple(section for section, _ in parts),
        container_lint_facts(data, path),
    )


def inspect_pdb(data: bytes, path: str, *, records: bool = False) -> Inspection:
    return replace(inspect_container(read_pdb(data).container, path, records=records), format="pdb")


def container_lint_facts(data: bytes, path: str) -> LintFacts:
    """The facts of one module: the others in a container are copies of it."""
    container = read_container(data)
    part = container.find("DXIL") or container.find("ILDB") or container.find("STAT")
    bitcode = part.bitcode if part else None
    return lint_facts(bitcode, path) if bitcode else LintFacts(path)


def pdb_lint_facts(data: bytes, path: str) -> LintFacts:
    return container_lint_facts(read_pdb(data).container, path)


def container_has_debug_info(data: bytes) -> bool:
    parts = read_container(data).parts
    return any(part.name in _DEBUG_PARTS or part.data.startswith(MAGIC) for part in parts)


def pdb_has_debug_info(data: bytes) -> bool:
    return container_has_debug_info(read_pdb(data).container)


def _inspect_part(part: ContainerPart, records: bool) -> tuple[Section, int]:
    entries, _ = decode_part(part)
    section = Section(
        part.name,
        len(part.data),
        tuple(Counter(entry.record for entry in entries).items()),
        records=tuple(map(str, entries)) if records else (),
    )
    if part.bitcode is None:
        return section, 0
    module = inspect_bitcode(part.bitcode, "", records=records)
    return replace(section, sections=module.sections), module.record_count
