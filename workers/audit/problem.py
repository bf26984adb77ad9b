"""Names a kind of difference, so that builds which show the same one are grouped and waived."""

import hashlib

from bitcode.comparison import Comparison, Finding, Kind

VERSION = 1
"""Waivers hold these ids: raise it with any change that gives a difference another id."""

# Which records end up out of place is chance, and so is whether their ids change on the way.
_BY_CHANCE = {
    Kind.PERMUTED: "reordered",
    Kind.RENUMBERED: "reordered",
    Kind.RENAMED: "renamed",
    Kind.ENCODING: "encoding",
    Kind.DERIVED: "derived",
}


def fingerprint(comparison: Comparison, *, against: bool = False) -> str:
    """Such as `n1-debug-5d0c81f2a7`; it starts with `d` if two configurations were compared.

    It is made of the worst findings alone. Milder ones come and go from run to run.
    """
    worst = [finding for finding in comparison.findings if finding.impact is comparison.impact]
    causes = [finding for finding in worst if finding.kind is not Kind.DERIVED] or worst
    signs = "\n".join(sorted({_sign(finding) for finding in causes}))
    digest = hashlib.sha256(signs.encode(errors="replace")).hexdigest()
    return f"{'d' if against else 'n'}{VERSION}-{comparison.impact}-{digest[:10]}"


def _sign(finding: Finding) -> str:
    if finding.kind in _BY_CHANCE:
        return f"{finding.part} {_BY_CHANCE[finding.kind]}"
    # What one pair of runs shows as added, the same pair the other way round shows as removed.
    return f"{finding.part} content {finding.record}"
