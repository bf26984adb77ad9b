"""Compares two containers part by part."""

from bitcode.budget import Budget
from bitcode.comparison import Comparison, Finding, Impact, Part, PartStatus, conclude, part_status
from bitcode.dxbc.container import read_container
from bitcode.llvm.compare import compare_bitcode
from bitcode.ranges import compare_bytes


def compare_containers(a: bytes, b: bytes, *, budget: Budget) -> Comparison:
    left, right = read_container(a), read_container(b)
    parts: list[Part] = []
    findings: list[Finding] = []
    for name in dict.fromkeys(part.name for part in left.parts + right.parts):
        x, y = left.find(name), right.find(name)
        found: list[Finding] = []
        if x and y and x.bitcode and y.bitcode and x.bitcode != y.bitcode:
            found += compare_bitcode(x.bitcode, y.bitcode, part=name, budget=budget).findings
        elif not (x and y and x.data == y.data):
            old, new = x.data if x else b"", y.data if y else b""
            found.append(
                compare_bytes(old, new, part=name, impact=Impact.UNKNOWN, reason="not decoded")
            )
        status = part_status(found) if x and y else PartStatus.ADDED if y else PartStatus.REMOVED
        parts.append(Part(name, status, len(x.data) if x else None, len(y.data) if y else None))
        findings += found
    return conclude(parts, findings)
