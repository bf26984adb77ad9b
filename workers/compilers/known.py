"""Recognises the compiler faults that are already reported. A match is a lead, not a proof."""

from collections.abc import Sequence
from dataclasses import replace

from bitcode.comparison import Comparison, Impact, Kind
from workers.compilers.families import FAMILIES
from workers.compilers.symptoms import shows
from workers.model.conditions import Factor
from workers.model.faults import KnownFault


def resembles(
    comparison: Comparison, factors: Sequence[Factor] = (), first_pass: str | None = None
) -> tuple[KnownFault, ...]:
    """Gives the faults that fit a difference and what a diagnosis, if any, found out about it."""
    if factors and Factor.HEAP not in factors:
        return ()
    causes = [finding for finding in comparison.findings if finding.kind is not Kind.DERIVED]
    weighty = [finding for finding in causes if finding.impact is not Impact.ENCODING]
    faults = []
    for symptom in (each for family in FAMILIES.values() for each in family.symptoms):
        weak = [shows([finding], *symptom.weak_signs) for finding in weighty or causes]
        strong = shows(weighty, symptom.sign)
        if strong and not shows(weighty, *symptom.never):
            faults.append(symptom.fault)
        elif factors and first_pass in symptom.passes:
            faults.append(replace(symptom.fault, tentative=not (strong or any(weak))))
        elif weak and all(weak) and first_pass is None:
            faults.append(replace(symptom.fault, tentative=True))
    return tuple(faults)
