"""Compares text line by line: embedded sources, comments, and outputs that are text."""

import re
from codecs import BOM_UTF8
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice, zip_longest
from typing import NamedTuple

from bitcode.alignment import Pair, align, gaps, pair_equal
from bitcode.budget import Budget
from bitcode.comparison import (
    MAX_ROWS,
    Clue,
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
from bitcode.ranges import MAX_SCANNED_BYTES, by_bytes, compare_bytes, hints_in_text, with_hints
from bitcode.slices import CHUNK, Bytes, Window, chunks, common_ends
from bitcode.wording import clipped, clipped_pair, common_prefix, counted, decoded

MAX_LINES = 1_000_000
"""Longer texts are compared by byte range."""

MAX_BYTES = 64 << 20
"""The most of a text file that is compared by line, once its equal ends are left out."""

_CONTEXT = 2
_MAX_ROW_CHARS = 400
_MAX_LOCATIONS = 10
_MARGIN = 1 << 16
_WORD = re.compile(r"[^\s,;(){}\[\]]+")

_Hunk = tuple[range, range]


def compare_text(
    a: str,
    b: str,
    *,
    part: str,
    record: str,
    name: str,
    impact: Impact,
    is_source: bool = True,
    lines_before: int = 0,
) -> list[Finding]:
    """One finding with the lines that differ, or none if the texts are equal.

    In a shader's embedded source, any change is an edit. In other text, lines that only moved get
    a finding of their own.
    """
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
    found = Finding(Kind.CHANGED, impact, part, record, 0, "", names=(name,))
    text = _Texts(name, left, right, lines_before + 1)
    if is_source:
        places = (
            Location(name, new[0] + text.first, clipped(right[new[0]], _MAX_ROW_CHARS))
            for _, new in hunks
            if new
        )
        found = replace(found, locations=(*islice(places, _MAX_LOCATIONS),), clues=(Clue.SOURCE,))
        return [_changes(text, hunks, found, _CONTEXT)]
    return _moves(text, hunks, found) or [_changes(text, hunks, found, _CONTEXT)]


class _Texts(NamedTuple):
    name: str
    left: Sequence[str]
    right: Sequence[str]
    first: int
    """The number of the first line."""


def _changes(text: _Texts, hunks: Sequence[_Hunk], found: Finding, context: int) -> Finding:
    count = sum(max(map(len, hunk)) for hunk in hunks)
    return replace(
        found,
        count=count,
        summary=f"{text.name} differs in {counted(count, 'line')}: {_first_change(text, hunks[0])}",
        rows=tuple(islice(_rows(text, hunks, context), MAX_ROWS)),
    )


def _moves(text: _Texts, hunks: Sequence[_Hunk], found: Finding) -> list[Finding]:
    """The findings for texts that differ mostly in their order, and none for other texts."""
    permuted = replace(found, kind=Kind.PERMUTED, clues=(Clue.ORDER,))
    # The last item of a list has no comma, whichever item that is.
    left, right = ([line.removesuffix(",") for line in side] for side in (text.left, text.right))
    has_commas = (left, right) != (text.left, text.right)
    unaligned = list(gaps(align(left, right), len(left), len(right))) if has_commas else hunks
    gone, come = ([line for hunk in unaligned for line in hunk[side]] for side in (0, 1))
    pairs = pair_equal([left[i] for i in gone], [right[j] for j in come])
    moves = [(gone[i], come[j]) for i, j in pairs]
    telling = [(i, j) for i, j in moves if re.search(r"\w", left[i])]
    if telling and len(moves) == len(gone) == len(come):
        return [_moved_lines(text, moves, telling[0], permuted, "the same lines")]
    if telling and 2 * len(telling) >= max(len(gone), len(come)):
        old, new = set(gone) - {i for i, _ in moves}, set(come) - {j for _, j in moves}
        rest = [
            (range(0) if i is None else range(i, i + 1), range(0) if j is None else range(j, j + 1))
            for i, j in zip_longest(sorted(old), sorted(new))
        ]
        return [
            _moved_lines(text, moves, telling[0], permuted, "lines"),
            _changes(text, rest, found, 0),
        ]
    before, after = (
        [word for hunk in hunks for at in hunk[side] for word in _WORD.findall(lines[at])]
        for side, lines in enumerate((text.left, text.right))
    )
    if before != after and Counter(before) == Counter(after):
        summary = (
            f"{text.name} has the same words in another order: {_first_change(text, hunks[0])}"
        )
        return [replace(_changes(text, hunks, permuted, _CONTEXT), record="WORD", summary=summary)]
    return []


def _moved_lines(
    text: _Texts, moves: list[Pair], example: Pair, found: Finding, what: str
) -> Finding:
    line, (old, new) = clipped(text.left[example[0]].strip()), (at + text.first for at in example)
    summary = (
        f"{text.name} has {what} in another order: {counted(len(moves), 'line')} moved, "
        f"such as `{line}` from line {old} to line {new}"
    )
    lines = ((clipped(text.left[i], _MAX_ROW_CHARS), i, j) for i, j in moves[:MAX_ROWS])
    rows = (Row(line, line, i + text.first, j + text.first) for line, i, j in lines)
    return replace(found, count=len(moves), summary=summary, rows=tuple(rows))


def is_text(data: Bytes) -> bool:
    return not any(b"\0" in chunk for chunk in chunks(data))


def compare_text_files(a: Bytes, b: Bytes, *, budget: Budget) -> Comparison:
    """Compares two text files line by line.

    We do not know what the text means, so only its line endings and BOM are harmless.
    """
    start, tail = _equal_ends(a, b) if min(len(a), len(b)) > CHUNK else (0, 0)
    if max(len(a), len(b)) - start - tail > MAX_BYTES:
        return by_bytes(a, b, "the text differs over more than 64 MiB")
    old, new = a[start : len(a) - tail], b[start : len(b) - tail]
    same = len({data.removeprefix(BOM_UTF8).replace(b"\r\n", b"\n") for data in (old, new)}) == 1
    texts = decoded(old), decoded(new)
    findings = compare_text(
        *texts,
        part="text",
        record="LINE",
        name="the text",
        impact=Impact.ENCODING if same else Impact.UNKNOWN,
        is_source=False,
        lines_before=sum(chunk.count(b"\n") for chunk in chunks(Window(a, 0, start))),
    )
    findings = [with_clues(finding, *texts) for finding in findings]
    return conclude([Part("text", part_status(findings), len(a), len(b))], findings)


def _equal_ends(a: Bytes, b: Bytes) -> tuple[int, int]:
    """How much of each end can be left out, keeping some equal lines round the difference."""
    head, tail = common_ends(a, b)
    return max(0, head - _MARGIN), max(0, tail - _MARGIN)


def with_clues(finding: Finding, a: str, b: str) -> Finding:
    """Adds what the changes between two texts look like: a date, a path or a UUID."""
    if finding.kind is not Kind.CHANGED or finding.record == "BYTES":
        return finding
    first = a.rfind("\n", 0, common_prefix(a, b)) + 1
    old, new = (text[first : first + MAX_SCANNED_BYTES].encode() for text in (a, b))
    return with_hints(finding, [*hints_in_text(old, new)])


def normalised(text: str) -> str:
    """The text with LF for CRLF, and without a byte order mark."""
    text = text.removeprefix("\ufeff")
    return text.replace("\r\n", "\n") if "\r" in text else text


def _style(text: str) -> str:
    crlf = text.count("\r\n")
    endings = "LF" if not crlf else "CRLF" if crlf == text.count("\n") else "mixed"
    return f"{endings} line endings" + " and a byte order mark" * text.startswith("\ufeff")


def _first_change(text: _Texts, hunk: _Hunk) -> str:
    (old, new), (_, left, right, first) = hunk, text
    if not new:
        return f"only A has line {old[0] + first}, `{clipped(left[old[0]].strip())}`"
    if not old:
        return f"only B has line {new[0] + first}, `{clipped(right[new[0]].strip())}`"
    before, after = left[old[0]], right[new[0]]
    if before.strip() == after.strip():
        return f"the white space around line {new[0] + first}"
    before, after = clipped_pair(before.strip(), after.strip(), 60)
    return f"line {new[0] + first}, `{before}` → `{after}`"


def _rows(text: _Texts, hunks: Sequence[_Hunk], around: int) -> Iterator[Row]:
    _, left, right, first = text

    def context(lines: range, shift: int) -> Iterator[Row]:
        for i in lines:
            line = clipped(left[i], _MAX_ROW_CHARS)
            yield Row(line, line, i + first, i + shift + first, context=True)

    shown = 0
    limits = [old.start for old, _ in hunks[1:]] + [len(left) - (left[-1] == "")]
    for (old, new), limit in zip(hunks, limits, strict=True):
        yield from context(range(max(shown, old.start - around), old.start), new.start - old.start)
        for i, j in zip_longest(old, new):
            if i is None:
                yield Row(None, clipped(right[j], _MAX_ROW_CHARS), None, j + first)
            elif j is None:
                yield Row(clipped(left[i], _MAX_ROW_CHARS), None, i + first, None)
            else:
                yield Row(*clipped_pair(left[i], right[j], _MAX_ROW_CHARS), i + first, j + first)
        shown = min(old.stop + around, limit)
        yield from context(range(old.stop, shown), new.stop - old.stop)
