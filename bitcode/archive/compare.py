"""Compares two archives: each member's contents, and apart from those, how they were packed."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import PureWindowsPath

from bitcode.alignment import moved
from bitcode.archive.offload import read_offload_bundle
from bitcode.archive.reader import Archive, ArchiveMember, read_archive
from bitcode.budget import Budget
from bitcode.comparison import (
    Comparison,
    Explain,
    Finding,
    Impact,
    Kind,
    Part,
    Row,
    conclude,
    part_status,
)
from bitcode.former import WHOLE_FILE
from bitcode.hashed_names import without_hashes
from bitcode.pairing import Pairing, pair_pieces
from bitcode.ranges import compare_unread, explained_or_by_bytes
from bitcode.tally import Tally, folded
from bitcode.wording import contrasted

_PACKING, _INDEX = "archive", "index"

_KEYS: list[Callable[[ArchiveMember], Hashable]] = [
    lambda member: (member.name, member.data),
    lambda member: member.name,
    lambda member: member.data,
    lambda member: without_hashes(member.name),
    lambda member: without_hashes(_base_name(member)),
]


def compare_archives(a: bytes, b: bytes, *, budget: Budget, explain: Explain) -> Comparison:
    return _compare(read_archive(a, budget), read_archive(b, budget), explain)


def compare_offload_bundles(a: bytes, b: bytes, *, budget: Budget, explain: Explain) -> Comparison:
    return _compare(read_offload_bundle(a), read_offload_bundle(b), explain)


def _compare(left: Archive, right: Archive, explain: Explain) -> Comparison:
    """Pairs the members, and compares their contents, their headers and the symbol index.

    A finding about a member keeps the part that it has there, and names the member.
    """
    pairing = pair_pieces(left.members, right.members, lambda member: member.name, _KEYS)
    pairs = [(left.members[i], right.members[j]) for i, j in pairing.pairs]
    contents = [found for x, y in pairs for found in _compare_contents(x, y, explain)]

    tally = Tally()
    _compare_lists(left, right, pairing, tally)
    for x, y in [*pairs, *_table_pairs(left, right)]:
        _compare_headers(x, y, tally)
    is_explained = Impact.CODE in tally.impacts or any(
        finding.impact.rank >= Impact.CODE.rank for finding in contents
    )
    _compare_indexes(left, right, pairing, is_explained, tally)
    packing = tally.findings()
    packing += compare_unread(left.unread, right.unread, _PACKING, "bytes that belong to no member")
    if not contents and not packing:
        summary = "the same members, with other padding or another layout of names"
        packing = [Finding(Kind.ENCODING, Impact.ENCODING, _PACKING, "LAYOUT", 1, summary)]

    sizes = (sum(len(member.data) for member in side.members) for side in (left, right))
    lone = [finding for finding in packing if finding.kind in (Kind.ADDED, Kind.REMOVED)]
    parts = [Part("members", part_status(contents + lone), next(sizes), next(sizes))]
    for name in (_PACKING, _INDEX) if left.indexes or right.indexes else (_PACKING,):
        parts.append(Part(name, part_status(f for f in packing if f.part == name)))
    findings = [*folded(contents, "member"), *packing]
    return conclude(parts, (replace(finding, formerly=(WHOLE_FILE,)) for finding in findings))


def _compare_contents(x: ArchiveMember, y: ArchiveMember, explain: Explain) -> Iterator[Finding]:
    if x.data == y.data:
        return
    inner = explained_or_by_bytes(
        lambda: explain(x.data, y.data).findings, x.data, y.data, part="file"
    )
    for finding in inner:
        yield replace(
            finding, summary=f"in {x.name}: {finding.summary}", names=(*finding.names, x.name)
        )


def _compare_lists(a: Archive, b: Archive, pairing: Pairing, tally: Tally) -> None:
    for name in (a.members[i].name for i in pairing.only_a):
        key = Kind.REMOVED, Impact.CODE, _PACKING, "MEMBER"
        tally.add(key, "members only in A", name, Row(name, None), name=name)
    for name in (b.members[j].name for j in pairing.only_b):
        key = Kind.ADDED, Impact.CODE, _PACKING, "MEMBER"
        tally.add(key, "members only in B", name, Row(None, name), name=name)
    for i, j in moved(pairing.pairs):
        name, key = a.members[i].name, (Kind.PERMUTED, Impact.CODE, _PACKING, "MEMBER")
        lead = "members in another order, which a linker follows"
        tally.add(key, lead, name, Row(name, b.members[j].name, i, j), name=name)


def _compare_headers(x: ArchiveMember, y: ArchiveMember, tally: Tally) -> None:
    if x.name != y.name:
        # Linker scripts and import libraries go by a member's name, but not by its folder.
        impact = Impact.DEBUG if _base_name(x) == _base_name(y) else Impact.CODE
        lead, phrase = "members renamed", contrasted(x.name, y.name)
        if without_hashes(x.name) == without_hashes(y.name):
            lead, phrase = "members renamed, in a hash alone", without_hashes(x.name)
        key = Kind.RENAMED, impact, _PACKING, "MEMBER"
        tally.add(key, lead, phrase, Row(x.name, y.name), name=x.name)
    name = x.name
    for record, what, old, new in (
        ("DATE", "timestamps", _date(x.date), _date(y.date)),
        ("OWNER", "owners", x.owner, y.owner),
        ("MODE", "permissions", x.mode, y.mode),
    ):
        if old != new:
            tally.add(
                (Kind.CHANGED, Impact.DEBUG, _PACKING, record),
                f"the members' {what} differ (`ar D` leaves them out)",
                f"{name} {old} → {new}",
                Row(f"{name}: {old}", f"{name}: {new}"),
                name=name,
            )


def _compare_indexes(
    a: Archive, b: Archive, pairing: Pairing, is_explained: bool, tally: Tally
) -> None:
    old, new = (
        [(name, labels[position]) for index in side.indexes for name, position in index.symbols]
        for side, labels in zip((a, b), pairing.labels, strict=True)
    )
    kinds = [[index.member.name for index in side.indexes] for side in (a, b)]
    key = Kind.CHANGED, Impact.CODE, _INDEX, "SYMBOL_INDEX"
    if bool(a.indexes) != bool(b.indexes):
        lead = f"only {'A' if a.indexes else 'B'} has the symbol table that linkers search"
        tally.add(key, lead, "")
    elif kinds[0] != kinds[1]:
        tally.add(key, "the symbol table has another format", f"{kinds[0]} → {kinds[1]}")
    elif old != new and is_explained:
        lead = "the symbol table follows from the members, which differ"
        tally.add((Kind.DERIVED, Impact.ENCODING, *key[2:]), lead, "")
    elif old != new and Counter(old) == Counter(new):
        tally.add((Kind.PERMUTED, *key[1:]), "the symbol table is in another order", "")
    else:
        for letter, ours, theirs in (("A", old, new), ("B", new, old)):
            for name, member in Counter(ours) - Counter(theirs):
                phrase = f"only {letter} finds {name} in {member}"
                tally.add(key, "the symbol table differs", phrase, name=name)


def _table_pairs(a: Archive, b: Archive) -> Iterator[tuple[ArchiveMember, ArchiveMember]]:
    """The members that the archiver made itself, which have dates too."""
    indexes = ((x.member, y.member) for x, y in zip(a.indexes, b.indexes, strict=False))
    names = zip(a.name_tables, b.name_tables, strict=False)
    for name, pairs in (("the symbol table", indexes), ("the table of names", names)):
        yield from ((replace(x, name=name), replace(y, name=name)) for x, y in pairs)


def _base_name(member: ArchiveMember) -> str:
    return PureWindowsPath(member.name).name


def _date(field: str) -> str:
    if not (field.isascii() and field.isdigit() and 0 < int(field) < 1 << 36):
        return field or "none"
    return f"{datetime.fromtimestamp(int(field), UTC):%Y-%m-%d %H:%M:%S} UTC"
