"""Compares two containers, or the two that a pair of PDBs hold, so that no byte is left out."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import zip_longest

from bitcode.budget import Budget
from bitcode.comparison import (
    Comparison,
    Finding,
    Impact,
    Kind,
    Part,
    PartStatus,
    Row,
    conclude,
    part_status,
)
from bitcode.dxbc import hashes
from bitcode.dxbc.container import Container, ContainerPart, read_container
from bitcode.dxbc.entries import compare_entries, keyed
from bitcode.dxbc.parts import decode_part, lone_impact, part_type
from bitcode.dxbc.pdb import CONTAINER_STREAM, ID_FIELD, INFO_STREAM, MAGIC, Pdb, read_pdb
from bitcode.llvm.compare import compare_bitcode
from bitcode.ranges import compare_bytes, compare_unread, explained_or_by_bytes


def compare_containers(a: bytes, b: bytes, *, budget: Budget, in_pdb: bool = False) -> Comparison:
    left, right = read_container(a), read_container(b)
    old, new = (keyed(side.parts, lambda part: part.name) for side in (left, right))
    pairs = [(old.get(key), new.get(key), key[0]) for key in {**old, **new}]
    found = [_compare_part(x, y, budget, in_pdb) for x, y, _ in pairs]
    evidence = hashes.DerivationFacts(left, right, [f for each in found for f in each], in_pdb)

    parts: list[Part] = []
    findings: list[Finding] = []
    for (x, y, name), each in zip(pairs, found, strict=True):
        # If several parts share a name, hashes are checked only against the first.
        if x in (None, left.find(name)) and y in (None, right.find(name)):
            each = [hashes.reconsider(finding, evidence) for finding in each]
        findings += each
        status = part_status(each) if x and y else PartStatus.ADDED if y else PartStatus.REMOVED
        parts.append(Part(name, status, len(x.data) if x else None, len(y.data) if y else None))
    findings += _compare_layout(left, right)
    findings += hashes.compare_digests(left, right)
    return conclude(parts, findings)


def compare_pdbs(a: bytes, b: bytes, *, budget: Budget) -> Comparison:
    """Compares two PDBs: the containers that they hold, and their other streams.

    A slim PDB holds no code, so no difference in what it holds can be called harmless.
    """
    left, right = read_pdb(a), read_pdb(b)
    comparison = _compare_pdbs(left, right, budget)
    slim = [name for name, pdb in (("A", left), ("B", right)) if _is_slim(pdb)]
    if not slim or comparison.impact is not Impact.DEBUG:
        return comparison
    which = "these are slim PDBs (-Zs)" if len(slim) == 2 else f"{slim[0]} is a slim PDB (-Zs)"
    summary = f"{which}, with no code to compare: compare the shaders to see whether it differs"
    doubt = Finding(Kind.UNEXPLAINED, Impact.UNKNOWN, "PDB", "NO_CODE", 1, summary)
    return conclude(comparison.parts, [*comparison.findings, doubt])


def _is_slim(pdb: Pdb) -> bool:
    container = read_container(pdb.container)
    return not (container.find("ILDB") or container.find("DXIL"))


def _compare_pdbs(left: Pdb, right: Pdb, budget: Budget) -> Comparison:
    inner = compare_containers(left.container, right.container, budget=budget, in_pdb=True)
    return conclude(inner.parts, [*inner.findings, *_compare_streams(left, right)])


def _compare_part(
    x: ContainerPart | None, y: ContainerPart | None, budget: Budget, in_pdb: bool
) -> list[Finding]:
    if x is None or y is None:
        return [_lone(x, y, in_pdb)]
    if x.data == y.data:
        return []
    return explained_or_by_bytes(
        lambda: _explain_part(x, y, budget, in_pdb), x.data, y.data, part=x.name
    )


def _explain_part(
    x: ContainerPart, y: ContainerPart, budget: Budget, in_pdb: bool
) -> list[Finding]:
    budget.check(x.offset)
    if x.name == "PRIV" and not in_pdb and x.data.startswith(MAGIC) and y.data.startswith(MAGIC):
        inner = _compare_pdbs(read_pdb(x.data), read_pdb(y.data), budget).findings
        return [replace(f, part="PRIV", summary=f"in its {f.part}: {f.summary}") for f in inner]
    return _compare_decoded(x, y, budget)


def _lone(x: ContainerPart | None, y: ContainerPart | None, in_pdb: bool) -> Finding:
    part = x or y
    assert part is not None
    what = f"{part.name} ({part_type(part).holds}, {len(part.data):,} bytes)"
    kind, side, row = (
        (Kind.REMOVED, "A", Row(what, None)) if x else (Kind.ADDED, "B", Row(None, what))
    )
    return Finding(
        kind,
        lone_impact(part, in_pdb),
        part.name,
        "PART",
        1,
        f"only {side} has {what}",
        rows=(row,),
    )


def _compare_decoded(x: ContainerPart, y: ContainerPart, budget: Budget) -> list[Finding]:
    name, kind = x.name, part_type(x)
    if kind.decode is None or kind is not part_type(y):
        reason = f"{kind.holds}, which we do not decode"
        return [compare_bytes(x.data, y.data, part=name, impact=kind.impact, reason=reason)]
    (old, old_unread), (new, new_unread) = decode_part(x), decode_part(y)
    findings = compare_entries(old, new, part=name, impact=kind.impact)
    findings += compare_unread(old_unread, new_unread, name, "bytes that no field accounts for")
    left, right = x.bitcode, y.bitcode
    if left is not None and right is not None and left != right:
        findings += compare_bitcode(left, right, part=name, budget=budget).findings
    summary = f"{kind.holds} is the same, with other offsets, padding or compression"
    return findings or [Finding(Kind.ENCODING, Impact.ENCODING, name, "LAYOUT", 1, summary)]


def _compare_layout(left: Container, right: Container) -> Iterator[Finding]:
    """Everything outside the parts but the digest. Offsets and sizes follow from the rest."""

    def finding(kind: Kind, impact: Impact, record: str, what: str, a: str, b: str) -> Finding:
        return Finding(kind, impact, "header", record, 1, f"{what}: {a} → {b}", rows=(Row(a, b),))

    if left.version != right.version:
        versions = left.version, right.version
        yield finding(Kind.CHANGED, Impact.CODE, "VERSION", "container version", *versions)

    for parts_a, parts_b in ((left.parts, right.parts), (left.stored, right.stored)):
        old, new = (keyed(side, lambda part: part.name) for side in (parts_a, parts_b))
        if [key for key in old if key in new] != [key for key in new if key in old]:
            orders = (" ".join(name for name, _ in side) for side in (old, new))
            yield finding(Kind.PERMUTED, Impact.ENCODING, "PART", "parts in another order", *orders)
            break

    if left.gaps != right.gaps:
        a, b = ([data for _, data in side.gaps] for side in (left, right))
        sizes = (
            ", ".join(f"{len(data)} bytes after {name}" for name, data in side.gaps) or "none"
            for side in (left, right)
        )
        yield from compare_unread(a, b, "header", "bytes that belong to no part") or [
            finding(Kind.ENCODING, Impact.ENCODING, "PADDING", "padding", *sizes)
        ]


def _compare_streams(left: Pdb, right: Pdb) -> Iterator[Finding]:
    """Everything in a PDB but its container."""
    for number, (a, b) in enumerate(zip_longest(left.streams, right.streams, fillvalue=b"")):
        if number == INFO_STREAM and a[ID_FIELD] != b[ID_FIELD]:
            yield hashes.compare_pdb_ids(left, right)
            a, b = (data[: ID_FIELD.start] + data[ID_FIELD.stop :] for data in (a, b))
        if a != b and number != CONTAINER_STREAM:
            reason = f"stream {number}, which we do not decode"
            yield compare_bytes(a, b, part="PDB", impact=Impact.UNKNOWN, reason=reason)
    unread = compare_unread(left.unread, right.unread, "PDB", "bytes that belong to no stream")
    yield from unread
    # Streams of other sizes move the blocks, and those sizes are reported with the streams.
    same_sizes = [*map(len, left.streams)] == [*map(len, right.streams)]
    moved = (left.layout, left.unread) != (right.layout, right.unread)
    if not unread and moved and (same_sizes or left.container == right.container):
        summary = "the streams lie in other blocks, or with other padding"
        yield Finding(Kind.ENCODING, Impact.ENCODING, "PDB", "LAYOUT", 1, summary)
