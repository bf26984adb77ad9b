"""Compares two archives: each member's contents, and apart from those, how they were packed."""

import posixpath
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from itertools import zip_longest
from pathlib import PureWindowsPath

from bitcode.alignment import Pair, Pairing, moved, pair_pieces
from bitcode.archive.members import Archive, ArchiveMember, HeaderField
from bitcode.budget import Budget, collector_paused
from bitcode.comparison import (
    Clue,
    Comparison,
    Explain,
    Finding,
    Impact,
    Kind,
    Part,
    Pending,
    Row,
    conclude,
    part_status,
    ready,
)
from bitcode.errors import BitcodeError, MalformedError
from bitcode.hashed_names import without_hashes
from bitcode.ranges import compare_bytes, compare_unread
from bitcode.slices import Bytes, digest, equal
from bitcode.tally import Tally, compare_members
from bitcode.wording import clipped, contrasted, link_contents

_LINKED = "archive"
"""The part for the packing of what a linker reads. Those of other archives are `zip` and `tar`."""
_INDEX = "index"
_FIELDS = tuple(HeaderField)
_MAX_LINK_BYTES = 4096
"""No link on Linux has a longer target."""


@collector_paused()
def _read(data: Bytes, budget: Budget) -> tuple[Archive, str]:
    """The archive, and the name of its kind. A reader is imported only if it is needed."""
    if data[257:265] in (b"ustar\x0000", b"ustar  \0"):
        from bitcode.archive.tar import read_tar

        return read_tar(data, budget), "tar"
    if data[:2] in (b"PK", b"#!"):
        from bitcode.archive.zip import read_zip

        return read_zip(data, budget), "zip"
    from bitcode.archive.ar import read_ar, read_offload_bundle

    return (read_ar if data[:1] == b"!" else read_offload_bundle)(data, budget), _LINKED


def archive_members(data: Bytes, budget: Budget) -> Iterator[tuple[str, Bytes]]:
    archive, _ = _read(data, budget)
    for member in archive.members:
        kinds = member.fields.get(HeaderField.FILE_TYPE, ())
        if member.size or "folder" not in kinds:
            contents = member.link_target or member.open()
            if member.link_target or ("link" in kinds and len(contents) <= _MAX_LINK_BYTES):
                contents = link_contents(contents[:])
            yield member.name or "a member with no name", contents
    if any(stretch.strip(b"\0") for stretch in archive.unread):
        raise MalformedError("some bytes of the archive belong to no member", 0)


def compare_archives(a: Bytes, b: Bytes, *, budget: Budget, explain: Explain) -> Comparison:
    """Pairs the members, and compares their contents, their headers and the symbol index.

    A finding about a member keeps the part that it has there, and names the member.
    """
    with collector_paused():
        (left, part), (right, _) = _read(a, budget), _read(b, budget)
        pairing = _pair(left, right)
    tally = Tally()

    def start(pair: Pair) -> Pending:
        return _compare_contents(left.members[pair[0]], right.members[pair[1]], explain, tally)

    differing = [
        (i, j) for i, j in pairing.pairs if not left.members[i].is_stored_like(right.members[j])
    ]
    contents = compare_members(differing, start, budget, part)
    _compare_lists(left, right, pairing, part, tally)
    pairs = [(left.members[i], right.members[j]) for i, j in pairing.pairs]
    for x, y in [*pairs, *_table_pairs(left, right)]:
        _compare_headers(x, y, part, tally)
    if left.comment != right.comment:
        key, change = (Kind.CHANGED, Impact.DEBUG, part, "COMMENT"), (left.comment, right.comment)
        tally.add(key, "the archive's comment differs", contrasted(*change), Row(*change))
    is_explained = Impact.CODE in tally.impacts or any(
        finding.impact.rank >= Impact.CODE.rank for finding in contents
    )
    _compare_indexes(left, right, pairing, is_explained, tally)
    packing = tally.findings()
    packing += compare_unread(left.unread, right.unread, part, "bytes that belong to no member")
    if not contents and not packing:
        summary = "the same members, with other padding or another layout of headers"
        packing = [Finding(Kind.ENCODING, Impact.ENCODING, part, "LAYOUT", 1, summary)]

    sizes = (sum(member.size for member in side.members) for side in (left, right))
    lone = [finding for finding in packing if finding.kind in (Kind.ADDED, Kind.REMOVED)]
    parts = [Part("members", part_status(contents + lone), next(sizes), next(sizes))]
    for name in (part, _INDEX) if left.indexes or right.indexes else (part,):
        parts.append(Part(name, part_status(f for f in packing if f.part == name)))
    return conclude(parts, [*contents, *packing])


def _pair(a: Archive, b: Archive) -> Pairing:
    counts = (Counter(member.name for member in side.members) for side in (a, b))
    repeated = {name for side in counts for name, count in side.items() if count > 1}

    def contents(member: ArchiveMember) -> Hashable:
        return (member.size, member.packing.checksum) if member.packing else digest(member.stored)

    keys: list[Callable[[ArchiveMember], Hashable]] = [
        lambda member: (member.name, member.name in repeated and contents(member)),
        lambda member: member.name,
        contents,
        lambda member: without_hashes(member.name),
        lambda member: without_hashes(_base_name(member)),
    ]
    return pair_pieces(a.members, b.members, lambda member: member.name, keys)


def _compare_contents(
    x: ArchiveMember, y: ArchiveMember, explain: Explain, tally: Tally
) -> Pending:
    old, new = x.open(), y.open()
    try:
        old[:1], new[:1]  # Only now is a packed member unpacked and checked.
    except BitcodeError as error:
        reason = f"cannot be unpacked: {error.message}"
        if equal(x.stored, y.stored):
            finding = Finding(Kind.UNEXPLAINED, Impact.UNKNOWN, "file", "BYTES", 1, reason)
        else:
            finding = compare_bytes(
                x.stored, y.stored, part="file", impact=Impact.UNKNOWN, reason=reason
            )
        return ready([finding.inside(x.name)])
    if x.packing and y.packing and (x.packing.method != y.packing.method or equal(old, new)):
        before, after = (
            f"{m.packing.method}, {len(m.stored):,} bytes" for m in (x, y) if m.packing
        )
        tally.add(
            (Kind.ENCODING, Impact.ENCODING, "zip", "COMPRESSION"),
            "members that are compressed differently",
            f"{x.name} {before} → {after}",
            Row(f"{x.name}: {before}", f"{x.name}: {after}"),
            name=x.name,
            clue=Clue.COMPRESSION,
        )
    return explain.start(x.name, old, new)


def _compare_lists(a: Archive, b: Archive, pairing: Pairing, part: str, tally: Tally) -> None:
    for name in (a.members[i].name for i in pairing.only_a):
        key = Kind.REMOVED, Impact.CODE, part, "MEMBER"
        tally.add(key, "members only in A", name, Row(name, None), name=name)
    for name in (b.members[j].name for j in pairing.only_b):
        key = Kind.ADDED, Impact.CODE, part, "MEMBER"
        tally.add(key, "members only in B", name, Row(None, name), name=name)
    if not (moves := moved(pairing.pairs)):
        return
    lead, impact = "members in another order", Impact.ENCODING
    if part == _LINKED:
        lead, impact = f"{lead}, which a linker follows", Impact.CODE
    elif _has_rival_names(a) or _has_rival_names(b):
        lead, impact = f"{lead}, which decides between those of one name", Impact.CODE
    for i, j in moves:
        name, key = a.members[i].name, (Kind.PERMUTED, impact, part, "MEMBER")
        tally.add(key, lead, name, Row(name, b.members[j].name, i, j), name=name, clue=Clue.ORDER)


def _has_rival_names(archive: Archive) -> bool:
    """Whether two members would be unpacked to the same file on some system."""
    names = (member.name.replace("\\", "/").casefold() for member in archive.members)
    return len({posixpath.normpath(name).lstrip("/") for name in names}) < len(archive.members)


def _compare_headers(x: ArchiveMember, y: ArchiveMember, part: str, tally: Tally) -> None:
    name = x.name
    if name != y.name:
        # Linker scripts and import libraries go by a member's name, but not by its folder.
        is_harmless = part == _LINKED and _base_name(x) == _base_name(y)
        lead, phrase = "members renamed", contrasted(name, y.name)
        if without_hashes(name) == without_hashes(y.name):
            lead, phrase = "members renamed, in a hash alone", without_hashes(name)
        key = Kind.RENAMED, Impact.DEBUG if is_harmless else Impact.CODE, part, "MEMBER"
        tally.add(key, lead, phrase, Row(name, y.name), name=name)
    for field in _FIELDS if x.fields != y.fields else ():
        if x.fields.get(field) == y.fields.get(field):
            continue
        if field is HeaderField.MODE and _access(x) != _access(y):
            continue  # The finding about access has said so.
        values = zip_longest(x.fields.get(field, ()), y.fields.get(field, ()), fillvalue="")
        if change := next(((old, new) for old, new in values if old != new), None):
            old, new = (value or "none" for value in change)
            kind = Kind.UNEXPLAINED if field.impact is Impact.UNKNOWN else Kind.CHANGED
            remedy = " (`ar D` leaves them out)" if part == _LINKED else ""
            tally.add(
                (kind, field.impact, part, field.name),
                f"the members' {field.noun} differ{remedy}",
                f"{name} {contrasted(old, new)}",
                Row(f"{name}: {clipped(old, 400)}", f"{name}: {clipped(new, 400)}"),
                name=name,
                clue=field.clue,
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
        yield from ((x._replace(name=name), y._replace(name=name)) for x, y in pairs)


def _access(member: ArchiveMember) -> object:
    return member.fields.get(HeaderField.ACCESS)


def _base_name(member: ArchiveMember) -> str:
    return PureWindowsPath(member.name).name
