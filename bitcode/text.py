"""Compares text line by line: embedded sources, comments, and outputs that are text."""

from codecs import BOM_UTF8
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice, zip_longest

from bitcode.alignment import align, gaps
from bitcode.budget import Budget
from bitcode.comparison import (
    MAX_ROWS,
    Comparison,
    Finding,
    Impact,
    Kind,
    Location,
    Part,
    Row,
    conclude,
    part_status,
)
from bitcode.former import in_place_of, outline
from bitcode.ranges import compare_bytes
from bitcode.wording import clipped, clipped_pair, common_prefix, counted, decoded

MAX_LINES = 1_000_000
"""Longer texts are compared by byte range."""

_CONTEXT = 2
_MAX_ROW_CHARS = 400
_MAX_LOCATIONS = 10

_Hunk = tuple[range, range]


def compare_text(
    a: str, b: str, *, part: str, record: str, name: str, impact: Impact
) -> list[Finding]:
    """One finding with the lines that differ, or none if the texts are equal."""
    if a == b:
        return []
    if max(a.count("\n"), b.count("\n")) > MAX_LINES:
        old, new = a.encode(errors="surrogatepass"), b.encode(errors="surrogatepass")
        reason = f"{name} has more than {MAX_LINES:,} lines"
        return [compare_bytes(old, new, part=part, impact=impact, reason=reason)]
    left, right = normalised(a).split("\n"), normalised(b).split("\n")
    hunks = list(gaps(align(left, right), len(left), len(right)))
    if not hunks:
        summary = f"{name} is the same text, saved with {_style(a)} in A and {_style(b)} in B"
        return [Finding(Kind.CHANGED, impact, part, record, 1, summary, names=(name,))]
    count = sum(max(map(len, hunk)) for hunk in hunks)
    places = (
        Location(name, new[0] + 1, clipped(right[new[0]], _MAX_ROW_CHARS))
        for _, new in hunks
        if new
    )
    return [
        Finding(
            Kind.CHANGED,
            impact,
            part,
            record,
            count,
            f"{name} differs in {counted(count, 'line')}: {_first_change(left, right, hunks[0])}",
            names=(name,),
            locations=tuple(islice(places, _MAX_LOCATIONS)),
            rows=tuple(islice(_rows(left, right, hunks), MAX_ROWS)),
        )
    ]


def compare_text_files(a: bytes, b: bytes, *, budget: Budget) -> Comparison:
    """Compares two text files line by line.

    We do not know what the text means, so only its line endings and BOM are harmless.
    """
    same = len({data.removeprefix(BOM_UTF8).replace(b"\r\n", b"\n") for data in (a, b)}) == 1
    impact = Impact.ENCODING if same else Impact.UNKNOWN
    findings = compare_text(
        decoded(a), decoded(b), part="text", record="LINE", name="the text", impact=impact
    )
    if not same:
        from bitcode import clues  # It is slow to import, and shaders have no use for it.

        first = a.rfind(b"\n", 0, common_prefix(a, b)) + 1
        hints = [*clues.in_text(a[first:], b[first:])]
        findings = [clues.with_hints(f, hints) for f in findings]
    elif a.startswith(BOM_UTF8) != b.startswith(BOM_UTF8):
        former = (replace(outline(finding), impact=Impact.UNKNOWN) for finding in findings)
        findings = in_place_of(findings, former)
    return conclude([Part("text", part_status(findings), len(a), len(b))], findings)


def normalised(text: str) -> str:
    """The text with LF for CRLF, and without a byte order mark."""
    return text.removeprefix("\ufeff").replace("\r\n", "\n")


def _style(text: str) -> str:
    crlf = text.count("\r\n")
    endings = "LF" if not crlf else "CRLF" if crlf == text.count("\n") else "mixed"
    return f"{endings} line endings" + " and a byte order mark" * text.startswith("\ufeff")


def _first_change(left: Sequence[str], right: Sequence[str], hunk: _Hunk) -> str:
    old, new = hunk
    if not new:
        return f"only A has line {old[0] + 1}, `{clipped(left[old[0]].strip())}`"
    if not old:
        return f"only B has line {new[0] + 1}, `{clipped(right[new[0]].strip())}`"
    before, after = left[old[0]], right[new[0]]
    if before.strip() == after.strip():
        return f"the white space around line {new[0] + 1}"
    before, after = clipped_pair(before.strip(), after.strip(), 60)
    return f"line {new[0] + 1}, `{before}` → `{after}`"


def _rows(left: Sequence[str], right: Sequence[str], hunks: Sequence[_Hunk]) -> Iterator[Row]:
    def context(lines: range, shift: int) -> Iterator[Row]:
        for i in lines:
            line = clipped(left[i], _MAX_ROW_CHARS)
            yield Row(line, line, i + 1, i + shift + 1, context=True)

    shown = 0
    limits = [old.start for old, _ in hunks[1:]] + [len(left) - (left[-1] == "")]
    for (old, new), limit in zip(hunks, limits, strict=True):
        yield from context(
            range(max(shown, old.start - _CONTEXT), old.start), new.start - old.start
        )
        for i, j in zip_longest(old, new):
            if i is None:
                yield Row(None, clipped(right[j], _MAX_ROW_CHARS), None, j + 1)
            elif j is None:
                yield Row(clipped(left[i], _MAX_ROW_CHARS), None, i + 1, None)
            else:
                yield Row(*clipped_pair(left[i], right[j], _MAX_ROW_CHARS), i + 1, j + 1)
        shown = min(old.stop + _CONTEXT, limit)
        yield from context(range(old.stop, shown), new.stop - old.stop)
