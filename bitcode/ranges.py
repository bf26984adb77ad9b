"""Compares bytes that we cannot decode, by the ranges in which they differ."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice, zip_longest

from bitcode.comparison import (
    MAX_ROWS,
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
from bitcode.wording import counted, listed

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
    from bitcode import clues  # Most runs never get here, and it imports `uuid`.

    origin = origins[0]
    if len(a) == len(b):
        offsets = list(islice(_differing_rows(a, b), MAX_ROWS + 1))
        places = _differing_bytes(a, b, offsets)
        ranges = _ranges([origin + at for at in places], is_cut=len(offsets) > MAX_ROWS)
        where = "bytes differ at " + listed(ranges[:4]) + " and further on" * (len(ranges) > 4)
        end_a = end_b = len(a)
        spans, near = _spans(places, gap=3), _spans(places, gap=2 * _AROUND)
        hints = [*clues.in_text(_around(a, near), _around(b, near))]
        # Among many differences, or in code, some look like a number of any kind by chance.
        if len(spans) <= 8 and impact is Impact.UNKNOWN:
            hints += clues.in_numbers(a, b, spans, origin)
    else:
        start, tail = common_ends(a, b)
        end_a, end_b = len(a) - tail, len(b) - tail
        size_a = counted(end_a - start, "byte")
        where = f"at {origin + start:#x}, {size_a} in A became {end_b - start:,} in B"
        offsets = list(range(start, max(end_a, end_b), _ROW)[:MAX_ROWS])
        first, last = max(0, start - _AROUND), start + clues.MAX_SCANNED_BYTES
        old, new = (x[first : min(end + _AROUND, last)] for x, end in ((a, end_a), (b, end_b)))
        hints = [*clues.in_text(old, new)]
    rows = (
        Row(_hex(a, at, end_a), _hex(b, at, end_b), origin + at, origins[1] + at)
        for at in offsets[:MAX_ROWS]
    )
    kind = Kind.UNEXPLAINED if impact is Impact.UNKNOWN else Kind.CHANGED
    finding = Finding(kind, impact, part, "BYTES", 1, f"{reason}; {where}", rows=tuple(rows))
    return clues.with_hints(finding, hints[:_MAX_HINTS])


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
