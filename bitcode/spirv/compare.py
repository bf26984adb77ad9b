"""Compares two SPIR-V modules: match, verify, explain."""

from collections.abc import Iterator, Sequence

from bitcode.budget import Budget
from bitcode.comparison import Comparison, Finding, Impact, Kind, Part, PartStatus, Row, conclude
from bitcode.spirv.explain import Explainer
from bitcode.spirv.match import match
from bitcode.spirv.module import SECTIONS, SpirvModule, read_module
from bitcode.spirv.reader import SpirvHeader
from bitcode.spirv.verify import Mismatch, differences, id_pairs


def compare_spirv(a: bytes, b: bytes, *, budget: Budget) -> Comparison:
    left, right = read_module(a, budget), read_module(b, budget)
    partners = match(left, right, budget, use_names=True)
    found = list(differences(left, right, partners))
    if _touches_code(found) and (left.names or right.names):
        # Names are debug info, and mislead where they are what changed.
        nameless = match(left, right, budget, use_names=False)
        milder = list(differences(left, right, nameless))
        if not _touches_code(milder):
            partners, found = nameless, milder

    explainer = Explainer(left, right, partners)
    findings = [*explainer.findings(found), *explainer.renumbered(id_pairs(left, right, partners))]
    findings += _compare_headers(left.header, right.header, explained=bool(findings))
    return conclude(_parts(_sections(left, a), _sections(right, b), findings), findings)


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
