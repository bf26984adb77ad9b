"""What to do about each factor."""

from collections.abc import Iterator

from bitcode.comparison import Comparison
from workers.compilers.family import Family
from workers.model.conditions import Factor
from workers.model.diagnosis import Diagnosis

_REMEDIES = {
    Factor.HEAP: "This is a fault of the compiler, and no flag cures it: try another release, "
    "and report it with the bundle.",
    Factor.PATH: "Name sources, includes and outputs by relative paths, or build at one path.",
    Factor.TIME: "Keep the date and time (__DATE__, __TIME__) out of the build.",
    Factor.LOCALE: "Set TZ=UTC and LC_ALL=C.UTF-8 for the build.",
    Factor.ENVIRONMENT: "Run the build with a fixed environment, as `env -i` does.",
    Factor.USER: "Keep user and host names out of the output, or build under fixed ones.",
    Factor.CPUS: "Give the compiler a fixed number of threads.",
    Factor.PROCESS: "Start a new process for each compile, and report it with the bundle.",
}


def remedies(found: Diagnosis, family: Family, comparison: Comparison) -> Iterator[str]:
    for factor in found.factors:
        known = [fault.remedy for fault in found.known or () if factor is Factor.HEAP]
        yield from known or [family.remedy(factor) or _REMEDIES[factor]]
        if factor is Factor.HEAP:
            yield from family.workarounds(comparison)
