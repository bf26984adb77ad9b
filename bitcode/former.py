"""Keeps what the first release reported where we now explain more, so its problem ids waive."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from bitcode.comparison import Finding, FindingOutline, Impact, Kind

WHOLE_FILE = FindingOutline(Kind.UNEXPLAINED, Impact.UNKNOWN, "BYTES", "file")
"""What a file got whose format was not read."""


def outline(finding: Finding) -> FindingOutline:
    return FindingOutline(finding.kind, finding.impact, finding.record, finding.part)


def in_place_of(findings: Sequence[Finding], former: Iterable[FindingOutline]) -> list[Finding]:
    """The findings, marked as together replacing `former`. The first carries the outlines."""
    outlines = tuple(dict.fromkeys(former))
    if set(outlines) == set(map(outline, findings)):
        return [replace(finding, formerly=None) for finding in findings]
    return [replace(f, formerly=() if at else outlines) for at, f in enumerate(findings)]
