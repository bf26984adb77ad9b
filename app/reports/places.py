"""Says which source file, and which line of it, a CI system should pin a build's result to."""

import re

from app.model.report import script_of
from app.reports.build_phrases import failure_reason
from workers.commands.words import under_root
from workers.compilers.arguments import Use
from workers.compilers.families import guess_family
from workers.model.results import BuildResult

_COMPILER_PLACE = re.compile(r"(.{1,300}?):([0-9]{1,9}):")


def source_of(build: BuildResult) -> str | None:
    """Gives the first step's first source from the source root, or else its script or output."""
    for words in build.commands[:1]:
        family = guess_family(words)
        for argument in () if family.opaque else family.read(words[1:]):
            if argument.use is Use.SOURCE:
                return under_root(argument.value, build.directory)
    script = script_of(build) and under_root(script_of(build), build.directory)
    return script or next((output.path for run in build.runs for output in run.outputs), None)


def line_in(source: str, build: BuildResult) -> int:
    """The first line of `source` that a finding or the compiler's error names; else 1."""
    findings = build.comparison.findings if build.comparison else ()
    named = [(place.file, place.line) for finding in findings for place in finding.locations]
    if error := _COMPILER_PLACE.match(failure_reason(build)):
        named.append((error[1], int(error[2])))
    lines = (n for file, n in named if n > 0 and under_root(file, build.directory) == source)
    return next(lines, 1)
