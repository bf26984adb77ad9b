"""Keeps users' text from being obeyed by a CI system that reads a report in its log."""

import re

from app.reports.terminal import Line

# GitHub (`##[`), Azure (`##vso[`) and TeamCity (`##teamcity[`) look for these anywhere in a line.
_MARKER = re.compile(r"(?<=#)#(?=(?:vso|teamcity)?\[)", re.IGNORECASE)


def defused(text: str, spelling: str = r"\\x23") -> str:
    """Respells the second `#` of each marker. `spelling` is a template for `re.sub`."""
    return _MARKER.sub(spelling, text)


def inert(line: Line) -> Line:
    """The line with no marker, and not starting with `::`, which GitHub takes for a command."""
    text = str(line)
    command = text.lstrip().startswith("::")
    if not command and "##" not in text:
        return line
    spans = [(defused(words), style) for words, style in line.spans]
    if command:
        first = next(i for i, (words, _) in enumerate(spans) if words.strip())
        spans[first] = (spans[first][0].replace(":", r"\x3a", 1), spans[first][1])
    return Line(*spans)
