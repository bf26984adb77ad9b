"""What to do about each factor."""

from collections.abc import Iterator, Sequence

from bitcode.comparison import Impact
from workers.commands.words import Family
from workers.model.diagnosis import Factor
from workers.model.results import BuildResult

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
_FOR_CLANG = {
    Factor.PATH: 'Name sources by relative paths, and add -ffile-prefix-map="$PWD"=. '
    "(in a manifest, where no shell runs: -ffile-prefix-map=/src=.).",
    Factor.TIME: "Set SOURCE_DATE_EPOCH (clang 16 and later), or remove __DATE__ and __TIME__, "
    "which -Wdate-time finds.",
}
_STRIP = "Until then, -Qstrip_debug with -Fd steadies the shader, but not its PDB."


def remedies(factors: Sequence[Factor], family: Family, result: BuildResult) -> Iterator[str]:
    table = _REMEDIES | _FOR_CLANG if family is Family.CLANG else _REMEDIES
    for factor in factors:
        if factor is Factor.HEAP and result.known:
            yield from (fault.remedy for fault in result.known)
            continue
        yield table[factor]
        if factor is Factor.HEAP and family is Family.DXC and _is_in_embedded_debug_info(result):
            yield _STRIP


def _is_in_embedded_debug_info(result: BuildResult) -> bool:
    found = result.comparison
    if found is None or found.impact is not Impact.DEBUG:
        return False
    return any(finding.output.endswith(("object", "header")) for finding in found.findings)
