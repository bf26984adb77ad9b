"""Compares two SPIR-V modules: match, verify, explain."""

from collections.abc import Iterator, Sequence

from bitcode.budget import Budget
from bitcode.comparison import Comparison, Finding, Impact, Kind, Part, PartStatus, Row, conclude
from bitcode.spirv.explain import Explainer
from bitcode.spirv.match import match
from bitcode.spirv.module import SECTIONS, SpirvModule, consumed, read_module
from bitcode.spirv.reader import SpirvHeader
from bitcode.spirv.verify import Mismatch, differences, id_pairs


def compare_spirv(a: bytes, b: bytes, *, budget: Budget) -> Comparison:
    left, right = read_module(a, budget), read_module(b, budget)
    partners, found = _match(left, right, budget)
    findings = _findings(left, right, partners, _with_consumers(left, right, found))
    return conclude(_parts(_sections(left, a), _sections(right, b), findings), findings)


def _match(a: SpirvModule, b: SpirvModule, budget: Budget) -> tuple[dict[int, int], list[Mismatch]]:
    partners = match(a, b, budget, use_names=True)
    found = list(differences(a, b, partners))
    if _touches_code(found) and (a.names or b.names):
        # Names mislead where they are what changed.
        nameless = match(a, b, budget, use_names=False)
        milder = list(differences(a, b, nameless))
        if not _touches_code(milder):
            return nameless, milder
    return partners, found


def _with_consumers(a: SpirvModule, b: SpirvModule, found: list[Mismatch]) -> list[Mismatch]:
    """Raises to `code` each change of debug info that a host or a driver reads."""
    read_in_a, read_in_b = consumed(a, b), consumed(b, a)
    return [
        each._replace(impact=Impact.CODE)
        if each.impact is Impact.DEBUG
        and each.kind is not Kind.PERMUTED
        and (each.a in read_in_a or each.b in read_in_b)
        else each
        for each in found
    ]


def _findings(
    a: SpirvModule, b: SpirvModule, partners: dict[int, int], found: list[Mismatch]
) -> list[Finding]:
    explainer = Explainer(a, b, partners)
    findings = [*explainer.findings(found), *explainer.renumbered(id_pairs(a, b, partners))]
    return [*findings, *_compare_headers(a.header, b.header, explained=bool(findings))]


def _touches_code(found: Sequence[Mismatch]) -> bool:
    return any(each.impact.rank >= Impact.CODE.rank for each in found)


def _compare_headers(a: SpirvHeader, b: SpirvHeader, *, explained: bool) -> Iterator[Finding]:
    def fields(header: SpirvHeader) -> tuple[str, ...]:
        version = header.version
        usual = f"{version >> 16}.{version >> 8 & 255}"
        return (
            hex(version) if version & 255 else usual,
            f"tool {header.generator >> 16}, version {header.generator & 0xFFFF}",
            str(header.bound),
            str(header.schema),
            "big-endian" if header.big_endian else "little-endian",
        )

    meanings = (
        ("VERSION", "SPIR-V version", Kind.CHANGED, Impact.CODE),
        ("GENERATOR", "generator", Kind.CHANGED, Impact.DEBUG),
        ("BOUND", "id bound", Kind.DERIVED if explained else Kind.ENCODING, Impact.ENCODING),
        ("SCHEMA", "schema", Kind.CHANGED, Impact.CODE),
        ("BYTE_ORDER", "byte order", Kind.ENCODING, Impact.ENCODING),
    )
    for (record, name, kind, impact), old, new in zip(meanings, fields(a), fields(b), strict=True):
        if old != new:
            summary = f"{name} {old} → {new}"
            yield Finding(kind, impact, "header", record, 1, summary, rows=(Row(old, new),))


def _sections(module: SpirvModule, data: bytes) -> dict[str, bytearray]:
    sections = {"header": bytearray(data[:20])} | {name: bytearray() for name in SECTIONS}
    for position, each in enumerate(module.instructions):
        sections[module.section(position)] += data[each.offset : each.offset + each.size]
    return sections


def _parts(
    a: dict[str, bytearray], b: dict[str, bytearray], findings: Sequence[Finding]
) -> Iterator[Part]:
    """A section that differs only through its ids is derived."""
    blamed = {finding.part for finding in findings if finding.kind is not Kind.DERIVED}
    for name, old in a.items():
        new = b[name]
        if not old and not new:
            continue
        if not old or not new:
            status = PartStatus.ADDED if new else PartStatus.REMOVED
        elif name in blamed:
            status = PartStatus.DIFFERENT
        else:
            status = PartStatus.IDENTICAL if old == new else PartStatus.DERIVED
        yield Part(name, status, len(old) or None, len(new) or None)
