"""Compares bytes that we cannot decode: where they differ, and what the difference looks like."""

import re
import struct
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice, product, zip_longest
from typing import NamedTuple

from bitcode.comparison import (
    MAX_ROWS,
    Clue,
    Comparison,
    Finding,
    Impact,
    Kind,
    Part,
    PartStatus,
    Row,
    conclude,
)
from bitcode.errors import BitcodeError
from bitcode.slices import CHUNK, Bytes, common_ends
from bitcode.wording import contrasted, counted, date, decoded, listed

# FXC pads with 0xAB.
_PADDING = b"\0\xab"
_ROW = 16
_BLOCK = 4096
_AROUND = 256
"""How far from a difference a path or a date that holds it may start."""
_MAX_HINTS = 4


def compare_bytes(
    a: Bytes, b: Bytes, *, part: str, impact: Impact, reason: str, origins: tuple[int, int] = (0, 0)
) -> Finding:
    """Where unequal bytes differ. The finding is `unexplained` if its impact is unknown.

    `origins` are the offsets at which the two lie in their files.
    """
    origin = origins[0]
    if len(a) == len(b):
        offsets = list(islice(_differing_rows(a, b), MAX_ROWS + 1))
        places = _differing_bytes(a, b, offsets)
        ranges = _ranges([origin + at for at in places], is_cut=len(offsets) > MAX_ROWS)
        where = "bytes differ at " + listed(ranges[:4]) + " and further on" * (len(ranges) > 4)
        end_a = end_b = len(a)
        spans, near = _spans(places, gap=3), _spans(places, gap=2 * _AROUND)
        hints = [*hints_in_text(_around(a, near), _around(b, near))]
        # Among many differences, or in code, some look like a number of any kind by chance.
        if len(spans) <= 8 and impact is Impact.UNKNOWN:
            hints += _hints_in_numbers(a, b, spans, origin)
    else:
        start, tail = common_ends(a, b)
        end_a, end_b = len(a) - tail, len(b) - tail
        size_a = counted(end_a - start, "byte")
        where = f"at {origin + start:#x}, {size_a} in A became {end_b - start:,} in B"
        offsets = list(range(start, max(end_a, end_b), _ROW)[:MAX_ROWS])
        first, last = max(0, start - _AROUND), start + MAX_SCANNED_BYTES
        old, new = (x[first : min(end + _AROUND, last)] for x, end in ((a, end_a), (b, end_b)))
        hints = [*hints_in_text(old, new)]
    rows = (
        Row(_hex(a, at, end_a), _hex(b, at, end_b), origin + at, origins[1] + at)
        for at in offsets[:MAX_ROWS]
    )
    kind = Kind.UNEXPLAINED if impact is Impact.UNKNOWN else Kind.CHANGED
    finding = Finding(kind, impact, part, "BYTES", 1, f"{reason}; {where}", rows=tuple(rows))
    return with_hints(finding, hints[:_MAX_HINTS])


def by_bytes(a: Bytes, b: Bytes, reason: str) -> Comparison:
    """The comparison of two whole files that we cannot explain."""
    finding = compare_bytes(a, b, part="file", impact=Impact.UNKNOWN, reason=reason)
    return conclude([Part("file", PartStatus.DIFFERENT, len(a), len(b))], [finding])


def explained_or_by_bytes(
    explain: Callable[[], Iterable[Finding]], a: Bytes, b: Bytes, *, part: str
) -> list[Finding]:
    """What `explain` finds in one piece of a file, or else why it failed and which bytes differ."""
    try:
        return list(explain())
    except BitcodeError as error:
        reason = f"cannot be explained: {error}"
        return [compare_bytes(a, b, part=part, impact=Impact.UNKNOWN, reason=reason)]


def compare_unread(a: Sequence[bytes], b: Sequence[bytes], part: str, what: str) -> list[Finding]:
    """A finding about stretches that no field accounts for, unless only their padding differs."""
    old, new = ([stretch for stretch in side if stretch.strip(_PADDING)] for side in (a, b))
    if old == new:
        return []
    x, y = next(pair for pair in zip_longest(old, new, fillvalue=b"") if pair[0] != pair[1])
    reason = f"{what}, counted from their start"
    found = compare_bytes(x, y, part=part, impact=Impact.UNKNOWN, reason=reason)
    if x and y:
        return [found]
    summary = f"{what}: only {'A' if x else 'B'} has {counted(len(x or y), 'byte')}"
    return [replace(found, summary=summary)]


def _differing_rows(a: Bytes, b: Bytes) -> Iterator[int]:
    for chunk in range(0, len(a), CHUNK):
        old, new = a[chunk : chunk + CHUNK], b[chunk : chunk + CHUNK]
        for block in range(0, len(old), _BLOCK) if old != new else ():
            if old[block : block + _BLOCK] != new[block : block + _BLOCK]:
                rows = range(block, block + _BLOCK, _ROW)
                yield from (chunk + at for at in rows if old[at : at + _ROW] != new[at : at + _ROW])


def _differing_bytes(a: Bytes, b: Bytes, rows: list[int]) -> list[int]:
    return [
        row + at
        for row in rows
        for at, (x, y) in enumerate(zip(a[row : row + _ROW], b[row : row + _ROW], strict=True))
        if x != y
    ]


def _spans(places: list[int], *, gap: int) -> list[range]:
    """Places that are at most `gap` apart share a span."""
    spans: list[range] = []
    for at in places:
        start = spans.pop().start if spans and at - spans[-1][-1] <= gap else at
        spans.append(range(start, at + 1))
    return spans


def _around(data: Bytes, spans: list[range]) -> bytes:
    return b"\0".join(data[max(0, span.start - _AROUND) : span.stop + _AROUND] for span in spans)


def _ranges(places: list[int], *, is_cut: bool) -> list[str]:
    spans = _spans(places, gap=_ROW)
    texts = [f"{span[0]:#x}" + f"-{span[-1]:#x}" * (len(span) > 1) for span in spans]
    if is_cut:
        texts[-1] = f"{spans[-1][0]:#x} onwards"
    return texts


def _hex(data: Bytes, start: int, end: int) -> str | None:
    row = data[start : min(start + _ROW, end)]
    letters = "".join(chr(byte) if 32 < byte < 127 else "." for byte in row)
    return f"{row.hex(' ', -4)}  {letters}" if row else None


# What differing bytes look like: a date, a path or a UUID.

MAX_SCANNED_BYTES = 1 << 20

_MONTH = rb"(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)"
_CLOCK = rb"[0-2]\d:[0-5]\d:[0-6]\d(?:\.\d{1,9})?"
_NAME = rb"[\w.+@~\x80-\xff-]"
_SHAPES = {
    Clue.UUID: rb"[0-9A-Fa-f]{8}(?:-[0-9A-Fa-f]{4}){3}-[0-9A-Fa-f]{12}",
    Clue.DATE: rb"(?:(?:19|20)\d\d[-/][01]\d[-/][0-3]\d|%b [ 0-3]?\d,? (?:19|20)\d\d)"
    rb"(?:[T ]%b)?|(?:%b [ 0-3]?\d )?%b(?: 20\d\d)?|(?<!\w)(?:1[5-9]|2[01])\d{8}(?:\d{3})?(?!\w)"
    % (_MONTH, _CLOCK, _MONTH, _CLOCK),
    Clue.PATH: rb"(?:[A-Za-z]:|\.\.?)?(?:[/\\]{1,2}%b{1,255}+(?: %b{1,255}+(?=[/\\]))?){2,64}+"
    % (_NAME, _NAME),
}
_NOUNS = {Clue.UUID: "a UUID", Clue.DATE: "a timestamp", Clue.PATH: "a path"}
_EARLIEST = 1_420_070_400
"""The start of 2015, in seconds since 1970."""
_MAX_SECONDS_APART = 2 * 366 * 86_400
"""A tenth of all 32-bit numbers are recent dates, but two builds are seldom years apart."""
# A number's layout, its ticks in a second, and the seconds from its epoch to 1970.
_CLOCKS = (
    ("Q", 10**7, 11_644_473_600),
    ("Q", 10**9, 0),
    ("Q", 10**6, 0),
    ("Q", 10**3, 0),
    ("I", 1, 0),
)
_PRINTABLE = rb"[\x20-\x7e\t\r\n]+"


class Hint(NamedTuple):
    clue: Clue
    phrase: str


def with_hints(finding: Finding, hints: Sequence[Hint]) -> Finding:
    summary = "; ".join([finding.summary, *(hint.phrase for hint in hints)])
    clues = dict.fromkeys([*finding.clues, *(hint.clue for hint in hints)])
    return replace(finding, summary=summary, clues=tuple(clues))


def hints_in_text(a: bytes, b: bytes) -> Iterator[Hint]:
    """Such as `a path differs: /one/x → /two/x`, for each kind of text that differs."""
    sides = [data[:MAX_SCANNED_BYTES] for data in (a, b)]
    for clue, shape in _SHAPES.items():
        old, new = ([found for found in re.findall(shape, x) if _is_text(found)] for x in sides)
        shared = set(old) & set(new)
        gone, come = ([found for found in side if found not in shared] for side in (old, new))
        if gone and come and (clue is not Clue.DATE or _could_be_dates(gone[0], come[0])):
            change = contrasted(decoded(gone[0]), decoded(come[0]))
            yield Hint(clue, f"{_NOUNS[clue]} differs: {change}")


def _could_be_dates(a: bytes, b: bytes) -> bool:
    """Whether two matches could be the dates of two builds. A bare number may be any constant."""
    if not a.isdigit() and not b.isdigit():
        return True
    return a.isdigit() and b.isdigit() and _are_plausible(int(a[:10]), int(b[:10]))


def _are_plausible(*times: int) -> bool:
    # An audit may set a build's clock forward.
    is_recent = min(times) >= _EARLIEST and max(times) <= time.time() + _MAX_SECONDS_APART
    return is_recent and max(times) - min(times) <= _MAX_SECONDS_APART


def _hints_in_numbers(a: Bytes, b: Bytes, spans: Iterable[range], origin: int) -> Iterator[Hint]:
    """What each short span may be, in which two files of one size differ."""
    for span in (span for span in spans if len(span) <= 16):
        first = max(0, span.start - 32) & ~3
        old, new = a[first : span.stop + 32], b[first : span.stop + 32]
        near, base = range(span.start - first, span.stop - first), origin + first
        if len(span) > 4 and all(_is_among_words(x, near.start, near.stop) for x in (old, new)):
            continue
        if len(span) > 2 and all(x[near.start : near.stop].isalpha() for x in (old, new)):
            continue
        if hint := _timestamp(old, new, near, base) or _uuid(old, new, near, base):
            yield hint


def _timestamp(a: bytes, b: bytes, span: range, base: int) -> Hint | None:
    for (code, ticks, epoch), order in product(_CLOCKS, "<>"):
        size = struct.calcsize(code)
        for at in _places(span, size, len(a)):
            old, new = (struct.unpack_from(order + code, x, at)[0] // ticks - epoch for x in (a, b))
            # Any clock that has moved has changed its lowest byte, but for one time in 256.
            lowest = at if order == "<" else at + size - 1
            likely = size == 8 or (lowest in span and (len(span) > 1 or at % 4 == 0))
            is_text = all(_is_among_words(x, at, at + size) for x in (a, b))
            if likely and old != new and _are_plausible(old, new) and not is_text:
                change = f"{date(old).removesuffix(' UTC')} → {date(new)}"
                return Hint(Clue.DATE, f"{base + at:#x} may hold a timestamp: {change}")
    return None


def _uuid(a: bytes, b: bytes, span: range, base: int) -> Hint | None:
    from uuid import UUID  # It is slow to import, and most runs never get here.

    for at in _places(span, 16, len(a)) if len(span) >= 14 else ():
        raw = a[at : at + 16], b[at : at + 16]
        for old, new in ((UUID(bytes=x) for x in raw), (UUID(bytes_le=x) for x in raw)):
            if old.version == new.version and old.version in range(1, 9):
                return Hint(Clue.UUID, f"{base + at:#x} may hold a UUID: {old} → {new}")
    if len(span) == 16:
        return Hint(Clue.UUID, f"{base + span.start:#x} may hold a UUID or a hash")
    return None


def _places(span: range, size: int, length: int) -> list[int]:
    """Where a field of that size could start and cover the span, aligned places first."""
    starts = range(max(0, span.stop - size), min(span.start, length - size) + 1)
    return sorted(starts, key=lambda at: at % 4)


def _is_among_words(data: bytes, start: int, stop: int) -> bool:
    """Whether these bytes are text, and so are some beside them.

    Four bytes alone prove little: those of a timestamp are often all printable.
    """
    spans = (max(0, start - 3), stop), (start, stop + 3), (max(0, start - 1), stop + 1)
    return any(re.fullmatch(_PRINTABLE, data[first:last]) for first, last in spans)


def _is_text(found: bytes) -> bool:
    """Whether a match is real text.

    Random bytes match the shapes now and then, but are seldom UTF-8 of any length.
    """
    return len(found) >= 6 and "\ufffd" not in found.decode(errors="replace")
