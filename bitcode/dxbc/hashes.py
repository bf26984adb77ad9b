"""Recomputes the digest that signs a container, its shader hash, and the names that follow.

One is called derived only if it recomputes on both sides or, where the file lacks what it was
computed from, if its inputs are reported to differ.
"""

import math
import struct
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from bitcode.comparison import Finding, Impact, Kind, Row
from bitcode.dxbc.container import Container, read_container
from bitcode.dxbc.pdb import ID_FIELD, INFO_STREAM, Pdb
from bitcode.errors import BitcodeError

try:  # hashlib loads OpenSSL, which would add a twentieth to the time of `diff` on one shader.
    from _md5 import md5  # type: ignore[import-not-found]
except ImportError:
    from hashlib import md5

_OF_CODE, _OF_SOURCE = b"\0\0\0\0", b"\1\0\0\0"
_WRONG = "signed with a wrong digest"


class DerivationFacts(NamedTuple):
    a: Container
    b: Container
    findings: Sequence[Finding]
    in_pdb: bool


def reconsider(finding: Finding, evidence: DerivationFacts) -> Finding:
    """Makes a finding about HASH or ILDN `derived`, if the other parts account for it."""
    sides = evidence.a, evidence.b
    if (finding.part, finding.record) == ("HASH", "SHADER_HASH"):
        return _reconsider_hash(finding, evidence)
    if (finding.part, finding.record) == ("ILDN", "PDB_NAME") and all(map(_named_by_hash, sides)):
        return _derived(finding, "the PDB is named after the shader hash")
    return finding


def compare_digests(a: Container, b: Container) -> Iterator[Finding]:
    if a.digest == b.digest:
        return
    old, new = _signature(a), _signature(b)
    row = Row(a.digest.hex(), b.digest.hex())
    summary = f"A is {old} and B is {new}"
    finding = Finding(Kind.CHANGED, Impact.CODE, "header", "DIGEST", 1, summary, rows=(row,))
    if _WRONG in (old, new):
        yield replace(finding, kind=Kind.UNEXPLAINED, impact=Impact.UNKNOWN)
    elif old == new:
        yield _derived(finding, "the container's digest follows from its contents (recomputed)")
    else:
        summary += ", which decides whether Direct3D loads it"
        yield replace(finding, summary=summary, rows=(Row(old, new), row))


def compare_pdb_ids(a: Pdb, b: Pdb) -> Finding:
    old, new = (side.streams[INFO_STREAM][ID_FIELD] for side in (a, b))
    summary = f"the PDB's id is not its shader hash: {old.hex()} → {new.hex()}"
    row = Row(old.hex(), new.hex())
    finding = Finding(Kind.CHANGED, Impact.DEBUG, "PDB", "PDB_ID", 1, summary, rows=(row,))
    if (old, new) == tuple(_hash(read_container(side.container))[1] for side in (a, b)):
        return _derived(finding, "the PDB's id is the shader hash")
    return finding


def _reconsider_hash(finding: Finding, evidence: DerivationFacts) -> Finding:
    sides = evidence.a, evidence.b
    checks = [_check_hash(side, evidence.in_pdb) for side in sides]
    covered = {_hash(side)[0] for side in sides}
    if False not in checks:
        return _follow_hash(finding, evidence, recomputed=all(checks))
    summary = f"{finding.summary}; {'AB'[checks.index(False)]}'s does not match its bitcode"
    if covered != {_OF_SOURCE}:
        return replace(finding, kind=Kind.UNEXPLAINED, impact=Impact.UNKNOWN, summary=summary)
    # A -Zss hash covers the root signature, and stripping that leaves no trace of it.
    if True in checks:
        return replace(finding, summary=f"{summary}, as when a root signature is stripped")
    return _follow_hash(finding, evidence, recomputed=False)


def _follow_hash(finding: Finding, evidence: DerivationFacts, *, recomputed: bool) -> Finding:
    """A finding about a hash that is not known to be wrong, with its cause if there is one."""
    covered = {_hash(side)[0] for side in (evidence.a, evidence.b)}
    if recomputed:
        source = "DXIL" if covered == {_OF_CODE} else "ILDB" if len(covered) == 1 else "the bitcode"
        return _derived(finding, f"the shader hash is the MD5 of {source} (recomputed)")

    # A change of debug info alone cannot explain a hash of the code.
    least = Impact.CODE if covered == {_OF_CODE} else Impact.ENCODING
    inputs = ("DXIL", "ILDB", "SRCI", "RTS0", "RDAT", "STAT", "PRIV")
    for other in evidence.findings:
        if other.part in inputs and other.impact.rank >= least.rank:
            return _derived(finding, f"the shader hash follows from {other.part}, which differs")
    if covered == {_OF_CODE}:
        summary = (
            f"the hash of the code differs, so these describe different code; {finding.summary}"
        )
        return replace(finding, impact=Impact.CODE, summary=summary)
    cause = "it covers the debug info (-Zss), so compare the PDBs"
    return replace(finding, summary=f"{finding.summary}; {cause}")


def _check_hash(container: Container, in_pdb: bool) -> bool | None:
    """Whether HASH is right; None if the container lacks what it was computed from."""
    covers, digest = _hash(container)
    if covers not in (_OF_CODE, _OF_SOURCE):
        return False
    actual = _md5(container, "DXIL" if covers == _OF_CODE else "ILDB")
    if actual == digest:
        return True
    # ILDB is written again after hashing, without its root signature, subobjects or sources.
    rewritten = in_pdb or container.find("RTS0") or container.find("RDAT")
    return None if actual is None or (covers == _OF_SOURCE and rewritten) else False


def _hash(container: Container) -> tuple[bytes, bytes]:
    part = container.find("HASH")
    return (part.data[:4], part.data[4:20]) if part else (b"", b"")


def _hashed(data: bytes) -> bytes:
    return bytes(md5(data, usedforsecurity=False).digest())


def _md5(container: Container, name: str) -> bytes | None:
    part = container.find(name)
    try:
        bitcode = part.bitcode if part else None
    except BitcodeError:
        return b""
    return None if bitcode is None else _hashed(bitcode)


def _named_by_hash(container: Container) -> bool:
    part = container.find("ILDN")
    digest = _hash(container)[1]
    return part is not None and part.data[2:40] == b"\x24\0" + f"{digest.hex()}.pdb".encode()


def _signature(container: Container) -> str:
    signed, digest = container.data[20:], container.digest
    if digest in _UNSIGNED:
        return _UNSIGNED[digest]
    if not digest:
        return _WRONG
    if is_signed(signed, digest):
        return "signed"
    return "signed for debugging" if is_signed(signed, digest, for_debugging=True) else _WRONG


def _derived(finding: Finding, summary: str) -> Finding:
    return replace(finding, kind=Kind.DERIVED, impact=Impact.ENCODING, summary=summary, names=())


# The digest is MD5's state after a padding of DXBC's own, and a library always adds MD5's padding
# as one more block. So we run the claimed state through that last block, and compare the results.

_UNSIGNED = {
    bytes(16): "unsigned",
    b"\1" * 16: "marked BYPASS",
    b"\2" * 16: "marked PREVIEW_BYPASS",
}

_MASK = 0xFFFFFFFF
# For each of RFC 1321's four rounds: its first word, the stride between words, and its shifts.
_SCHEDULE = (
    (0, 1, (7, 12, 17, 22)),
    (1, 5, (5, 9, 14, 20)),
    (5, 3, (4, 11, 16, 23)),
    (0, 7, (6, 10, 15, 21)),
)
_STEPS = [
    (turn, (first + stride * i) % 16, int(abs(math.sin(16 * turn + i + 1)) * 2**32), shifts[i % 4])
    for turn, (first, stride, shifts) in enumerate(_SCHEDULE)
    for i in range(16)
]


def is_signed(signed: bytes, digest: bytes, *, for_debugging: bool = False) -> bool:
    """Whether `digest` is that of `signed`, which is a container from its byte 20 on."""
    message = padded(signed, for_debugging=for_debugging)
    last_block = b"\x80".ljust(56, b"\0") + struct.pack("<Q", 8 * len(message))
    return compress(digest, last_block) == _hashed(message)


def padded(signed: bytes, *, for_debugging: bool = False) -> bytes:
    size = len(signed)
    marks = (
        (size << 4 | 0xF, size << 2 | 0x10000000) if for_debugging else (size << 3, size << 1 | 1)
    )
    first, last = (struct.pack("<I", mark & _MASK) for mark in marks)
    whole = size - size % 64
    tail = signed[whole:] + b"\x80"
    head = first + tail if len(tail) <= 56 else tail.ljust(64, b"\0") + first
    return signed[:whole] + head + bytes(-(len(head) + 4) % 64) + last


def compress(state: bytes, block: bytes) -> bytes:
    """MD5's state after one more block of 64 bytes."""
    words, before = struct.unpack("<16I", block), struct.unpack("<4I", state)
    a, b, c, d = before
    for turn, index, constant, shift in _STEPS:
        if turn < 2:
            mixed = c ^ (d & (b ^ c)) if turn else d ^ (b & (c ^ d))
        else:
            mixed = b ^ c ^ d if turn == 2 else c ^ (b | ~d)
        total = (a + mixed + constant + words[index]) & _MASK
        a, d, c, b = d, c, b, (b + (total << shift | total >> (32 - shift))) & _MASK
    return struct.pack("<4I", *((x + y) & _MASK for x, y in zip(before, (a, b, c, d), strict=True)))
