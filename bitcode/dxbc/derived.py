"""Recomputes the hashes, digests and names that follow from other bytes.

One is called derived only if it recomputes on both sides or, where the file lacks what it was
computed from, if its inputs are reported to differ.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from hashlib import md5
from typing import NamedTuple

from bitcode.comparison import Finding, Impact, Kind, Row
from bitcode.dxbc.container import Container, read_container
from bitcode.dxbc.digest import UNSIGNED, is_signed
from bitcode.dxbc.pdb import ID_FIELD, INFO_STREAM, Pdb
from bitcode.errors import BitcodeError

_OF_CODE, _OF_SOURCE = b"\0\0\0\0", b"\1\0\0\0"
_WRONG = "signed with a wrong digest"


class DerivationFacts(NamedTuple):
    a: Container
    b: Container
    findings: Sequence[Finding]
    in_pdb: bool


def reconsider(finding: Finding, evidence: DerivationFacts) -> Finding:
    """A finding about a part, in the light of the other parts."""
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


def _md5(container: Container, name: str) -> bytes | None:
    part = container.find(name)
    try:
        bitcode = part.bitcode if part else None
    except BitcodeError:
        return b""
    return None if bitcode is None else md5(bitcode, usedforsecurity=False).digest()


def _named_by_hash(container: Container) -> bool:
    part = container.find("ILDN")
    digest = _hash(container)[1]
    return part is not None and part.data[2:40] == b"\x24\0" + f"{digest.hex()}.pdb".encode()


def _signature(container: Container) -> str:
    signed, digest = container.data[20:], container.digest
    if digest in UNSIGNED:
        return UNSIGNED[digest]
    if not digest:
        return _WRONG
    if is_signed(signed, digest):
        return "signed"
    return "signed for debugging" if is_signed(signed, digest, for_debugging=True) else _WRONG


def _derived(finding: Finding, summary: str) -> Finding:
    return replace(finding, kind=Kind.DERIVED, impact=Impact.ENCODING, summary=summary, names=())
