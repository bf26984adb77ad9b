"""Recognises the compiler faults that are already reported. A match is a lead, not a proof."""

from collections.abc import Sequence
from dataclasses import replace

from bitcode.comparison import Comparison, Impact, Kind
from workers.compilers.clang import Clang
from workers.compilers.dxc import Dxc
from workers.compilers.llvm_tools import Opt
from workers.compilers.symptoms import shows
from workers.model.conditions import Factor
from workers.model.faults import KnownFault

SYMPTOMS = (*Dxc.symptoms, *Clang.symptoms, *Opt.symptoms)
"""The symptoms of every family, as a test checks. They are listed so that `diff` imports little."""


def resembles(
    comparison: Comparison, factors: Sequence[Factor] = (), first_pass: str | None = None
) -> tuple[KnownFault, ...]:
    """Gives the faults that fit a difference and what a diagnosis, if any, found out about it."""
    if factors and Factor.HEAP not in factors:
        return ()
    causes = [finding for finding in comparison.findings if finding.kind is not Kind.DERIVED]
    weighty = [finding for finding in causes if finding.impact is not Impact.ENCODING]
    faults = []
    for symptom in SYMPTOMS:
        weak = [shows([finding], *symptom.weak_signs) for finding in weighty or causes]
        strong = shows(weighty, symptom.sign)
        if strong and not shows(weighty, *symptom.never):
            faults.append(symptom.fault)
        elif factors and first_pass in symptom.passes:
            faults.append(replace(symptom.fault, tentative=not (strong or any(weak))))
        elif weak and all(weak) and first_pass is None:
            faults.append(replace(symptom.fault, tentative=True))
    return tuple(faults)
