"""What to do about each factor."""

from collections.abc import Iterator, Mapping

from bitcode.comparison import Comparison
from workers.commands.step import Step
from workers.model.conditions import Factor
from workers.model.diagnosis import Diagnosis

_LOCALE = {"TZ": "UTC", "LC_ALL": "C.UTF-8"}
_REMEDIES = {
    Factor.HEAP: "This is a fault of the compiler, and no flag cures it: try another release, "
    "and report it with the bundle.",
    Factor.PATH: "Name sources, includes and outputs by relative paths, or build at one path.",
    Factor.TIME: "Keep the date and time (__DATE__, __TIME__) out of the build.",
    Factor.ENVIRONMENT: "Run the build with a fixed environment, as `env -i` does.",
    Factor.USER: "Keep user and host names out of the output, or build under fixed ones.",
    Factor.CPUS: "Give the compiler a fixed number of threads.",
    Factor.PROCESS: "Start a new process for each compile, and report it with the bundle.",
}


def remedies(
    found: Diagnosis, step: Step, env: Mapping[str, str], comparison: Comparison
) -> Iterator[str]:
    """Says what to do about each factor, without advising what the build does already."""
    for factor in found.factors:
        known = [fault.remedy for fault in found.known or () if factor is Factor.HEAP]
        yield from known or [step.family.remedy(factor, step.words, env) or _general(factor, env)]
        if factor is Factor.HEAP:
            yield from step.family.workarounds(step.words, comparison)


def _general(factor: Factor, env: Mapping[str, str]) -> str:
    if factor is Factor.LOCALE:
        missing = [f"{name}={value}" for name, value in _LOCALE.items() if name not in env]
        return f"Set {' and '.join(missing or ['LANGUAGE=C'])} for the build."
    return _REMEDIES[factor]
