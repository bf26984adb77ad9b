"""Names a kind of difference, so that builds which show the same one are grouped and waived."""

import hashlib

from bitcode.comparison import Comparison, Finding, Impact, Kind

VERSION = 1
"""The version of the rule that turns findings into an id.

Waivers hold these ids, so the same findings must always give the same id. Where a difference comes
to be explained better, its id may change, and the report then prints the waiver that it needs.
"""

# Whether moved records also get other ids is chance, and so is which run comes first.
_ALIKE = {Kind.RENUMBERED: Kind.PERMUTED, Kind.REMOVED: Kind.ADDED}
# Only some shaders are built with these, and they repeat what DXIL holds.
_COPIES_OF_DXIL = ("ILDB", "STAT")


def fingerprint(comparison: Comparison, *, against: bool = False) -> str:
    """Gives an id such as `n1-debug-5d0c81f2a7`, with `d` if two configurations were compared.

    It is made of the worst findings alone. Milder ones come and go from run to run.
    """
    worst = [finding for finding in comparison.findings if finding.impact is comparison.impact]
    causes = [finding for finding in worst if finding.kind is not Kind.DERIVED] or worst
    if any(finding.part == "DXIL" for finding in causes):
        causes = [finding for finding in causes if finding.part not in _COPIES_OF_DXIL]
    signs = "\n".join(sorted({_sign(finding) for finding in causes}))
    digest = hashlib.sha256(signs.encode(errors="replace")).hexdigest()
    return f"{'d' if against else 'n'}{VERSION}-{comparison.impact}-{digest[:10]}"


def impact_of(problem: str) -> Impact:
    """The impact that an id of ours states."""
    return Impact(problem.split("-")[1])


def _sign(finding: Finding) -> str:
    kind = _ALIKE.get(finding.kind, finding.kind)
    if finding.impact.rank < Impact.CODE.rank:
        # One fault moves or drops another handful of debug records each time.
        return f"{finding.part} {kind} {finding.record if kind is Kind.CHANGED else ''}"
    if finding.record.startswith(("INST_", "Op")):
        # Which instructions a fault touches depends on the shader.
        return f"{finding.part} {kind if kind is Kind.PERMUTED else Kind.CHANGED} instructions"
    return f"{finding.part} {kind} {finding.record}"
