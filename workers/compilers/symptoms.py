"""Describes how a reported fault of a compiler looks in a comparison and in a diagnosis."""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from bitcode.comparison import Finding, Impact, Kind, Row
from workers.model.faults import KnownFault

REAL_CHANGES = (Kind.CHANGED, Kind.ADDED, Kind.REMOVED)


class Sign(NamedTuple):
    """A kind of finding. A field that is left empty matches anything."""

    parts: tuple[str, ...] = ()
    kinds: tuple[Kind, ...] = ()
    records: tuple[str, ...] = ()
    impacts: tuple[Impact, ...] = ()
    name: str = ""
    """A pattern for one of the variables or symbols concerned."""
    row: Callable[[Row], bool] | None = None
    """Holds for one of the decoded records."""

    def fits(self, finding: Finding) -> bool:
        found = finding.part, finding.kind, finding.record, finding.impact
        return (
            all(not wanted or got in wanted for wanted, got in zip(self[:4], found, strict=True))
            and (not self.name or any(re.search(self.name, name) for name in finding.names))
            and (not self.row or any(map(self.row, finding.rows)))
        )


class Symptom(NamedTuple):
    """A fault that depends on the heap's layout, and the evidence for and against it."""

    fault: KnownFault
    sign: Sign
    never: tuple[Sign, ...] = ()
    """Any of these rules it out, unless the pass is one of `passes`."""
    weak_signs: tuple[Sign, ...] = ()
    """The fault causes these too, but so may others. They count only where nothing else differs."""
    passes: tuple[str, ...] = ()
    """The passes after which it is first visible."""


def shows(findings: Sequence[Finding], *signs: Sign) -> bool:
    return any(sign.fits(finding) for sign in signs for finding in findings)


def reorders_operands(row: Row) -> bool:
    a, b = (re.findall(r"[^\s,\[\]]+", side or "") for side in (row.a, row.b))
    return a != b and sorted(a) == sorted(b)
