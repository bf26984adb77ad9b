"""Says which source file, and which line of it, a CI system should pin a build's result to."""

import re
from itertools import chain

from app.model.report import first_words, script_of
from app.reports.build_phrases import failure_reason
from workers.commands.words import under_root
from workers.compilers.arguments import Use
from workers.compilers.families import guess_family
from workers.model.results import BuildResult

_COMPILER_PLACE = re.compile(r"(.{1,300}?):([0-9]{1,9}):")


def source_of(build: BuildResult) -> str | None:
    """Gives a build's script or first source, or else its first output, from the source root."""
    words, named = first_words(build), [script_of(build)]
    if words and not (family := guess_family(words)).opaque:
        named += (each.value for each in family.read(words[1:]) if each.use is Use.SOURCE)
    sources = (under_root(path, build.directory) for path in named if path)
    written = (output.path for run in build.runs for output in run.outputs)
    return next(filter(None, chain(sources, written)), None)


def line_in(source: str, build: BuildResult) -> int:
    """The first line of `source` that a finding or the compiler's error names; else 1."""
    findings = build.comparison.findings if build.comparison else ()
    named = [(place.file, place.line) for finding in findings for place in finding.locations]
    if error := _COMPILER_PLACE.match(failure_reason(build)):
        named.append((error[1], int(error[2])))
    lines = (n for file, n in named if n > 0 and under_root(file, build.directory) == source)
    return next(lines, 1)
