"""Lines of styled text, and ways to keep users' text from acting on a terminal or a CI log."""

import os
import re
import sys
from collections.abc import Iterable, Sequence
from enum import StrEnum
from typing import TextIO

# C0 and C1 controls, the marks that reorder or break lines, and lone surrogates.
_ACTIVE = "[\x00-\x08\x0a-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"
# GitHub (`##[`), Azure (`##vso[`) and TeamCity (`##teamcity[`) look for these anywhere in a line.
_MARKER = re.compile(r"(?<=#)#(?=(?:vso|teamcity)?\[)", re.IGNORECASE)
# Our own marks, for a stream whose encoding lacks them.
_ASCII_MARKS = str.maketrans({"✓": "+", "✗": "x", "→": "->", "…": "...", "×": "x", "│": "|"})


class Style(StrEnum):
    """The values are ANSI graphic renditions."""

    PLAIN = ""
    BOLD = "1"
    DIM = "2"
    RED = "31"
    GREEN = "32"
    YELLOW = "33"
    CYAN = "36"


Span = str | tuple[str, Style]


class Line:
    """One line of output, such as `Line(("ILDB", Style.BOLD), " differs", indent=4)`.

    `str(line)` is its plain text. Any text is safe to pass: control characters are spelled out.
    """

    __slots__ = ("spans",)

    def __init__(self, *spans: Span, indent: int = 0) -> None:
        styled = (s if isinstance(s, tuple) else (s, Style.PLAIN) for s in (" " * indent, *spans))
        self.spans = tuple((printable(text), style) for text, style in styled if text)

    def __str__(self) -> str:
        return "".join(text for text, _ in self.spans).rstrip()

    def coloured(self) -> str:
        return "".join(
            f"\x1b[{style}m{text}\x1b[0m" if style else text for text, style in self.spans
        ).rstrip()


def printable(text: str, *, keep_lines: bool = False) -> str:
    """Spells out every character that a terminal would obey, as `\\x1b`."""
    if keep_lines:
        return "\n".join(map(printable, text.replace("\r\n", "\n").split("\n")))
    if text.isprintable():
        return text
    return re.sub(_ACTIVE, lambda found: found[0].encode("unicode_escape").decode(), text)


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


def print_lines(lines: Iterable[Line], stream: TextIO | None = None) -> None:
    """Writes to `stream` (stdout by default), in colour if a person is watching."""
    stream = stream or sys.stdout
    render = Line.coloured if _shows_colour(stream) else str
    encoding = stream.encoding or "utf-8"
    # PowerShell reads a pipe in the console's code page, whatever was written to it.
    plain = not encoding.lower().startswith("utf") or (os.name == "nt" and not stream.isatty())
    for line in lines:
        text = render(line)
        if plain:
            text = (
                text.translate(_ASCII_MARKS).encode(encoding, "backslashreplace").decode(encoding)
            )
        stream.write(text + "\n")
    stream.flush()


def print_table(rows: Sequence[Iterable[object]]) -> None:
    """Prints rows of cells in columns, each as wide as its widest cell."""
    cells = [[printable(str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    print_lines(Line("  ".join(map(str.ljust, row, widths))) for row in cells)


def print_json(document: object) -> None:
    import json  # Not above, since the text of `diff` must come quickly.

    print(json.dumps(document, indent=2))


def _shows_colour(stream: TextIO) -> bool:
    if os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb" or not stream.isatty():
        return False
    # The classic Windows console prints escape sequences as text; its successors set one of these.
    return os.name != "nt" or any(map(os.environ.get, ("WT_SESSION", "TERM", "TERM_PROGRAM")))


def say(message: str) -> None:
    """Tells the user something on stderr, which is no part of a result."""
    print_lines([Line((message, Style.DIM))], sys.stderr)


def warn(message: str) -> None:
    print_lines([Line(("warning: ", Style.YELLOW), message)], sys.stderr)
