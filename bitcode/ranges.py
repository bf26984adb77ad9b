"""Compares bytes that we cannot decode, by the ranges in which they differ."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice, zip_longest

from bitcode.comparison import MAX_ROWS, Finding, Impact, Kind, Row
from bitcode.errors import BitcodeError
from bitcode.wording import common_prefix, counted, listed

# FXC pads with 0xAB.
_PADDING = b"\0\xab"
_ROW = 16
_CHUNK = 4096
_AROUND = 256
"""How far from a difference a path or a date that holds it may start."""


def compare_bytes(a: bytes, b: bytes, *, part: str, impact: Impact, reason: str) -> Finding:
    """Where unequal bytes differ. The finding is `unexplained` if its impact is unknown."""
    from bitcode import clues  # Most runs never get here, and it imports `uuid` and `datetime`.

    if len(a) == len(b):
        offsets = list(islice(_differing_rows(a, b), MAX_ROWS + 1))
        ranges = _ranges(a, b, offsets)
        where = "bytes differ at " + listed(ranges[:4]) + " and further on" * (len(ranges) > 4)
        rows = [Row(_hex(a, at, len(a)), _hex(b, at, len(b)), at, at) for at in offsets]
        spans = _spans(a, b, offsets, gap=3)
        near = _spans(a, b, offsets, gap=2 * _AROUND)
        # Among many differences, or in code, some look like a number of any kind by chance.
        numbers = (
            clues.in_numbers(a, b, spans) if len(spans) <= 8 and impact is Impact.UNKNOWN else ()
        )
        hints = [*clues.in_text(*(_around(x, near) for x in (a, b))), *numbers]
    else:
        start = common_prefix(a, b)
        tail = common_prefix(a[start:][::-1], b[start:][::-1])
        end_a, end_b = len(a) - tail, len(b) - tail
        where = (
            f"at {start:#x}, {counted(end_a - start, 'byte')} in A became {end_b - start:,} in B"
        )
        offsets = list(range(start, max(end_a, end_b), _ROW)[:MAX_ROWS])
        rows = [Row(_hex(a, at, end_a), _hex(b, at, end_b), at, at) for at in offsets]
        first = max(0, start - _AROUND)
        hints = [*clues.in_text(a[first : end_a + _AROUND], b[first : end_b + _AROUND])]
    summary = "; ".join([reason, where, *hints[:4]])
    kind = Kind.UNEXPLAINED if impact is Impact.UNKNOWN else Kind.CHANGED
    return Finding(kind, impact, part, "BYTES", 1, summary, rows=(*rows[:MAX_ROWS],))


def explained_or_by_bytes(
    explain: Callable[[], Iterable[Finding]], a: bytes, b: bytes, *, part: str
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
    return [compare_bytes(x, y, part=part, impact=Impact.UNKNOWN, reason=f"{what}; within them")]


def _differing_rows(a: bytes, b: bytes) -> Iterator[int]:
    for chunk in range(0, len(a), _CHUNK):
        if a[chunk : chunk + _CHUNK] != b[chunk : chunk + _CHUNK]:
            rows = range(chunk, chunk + _CHUNK, _ROW)
            yield from (at for at in rows if a[at : at + _ROW] != b[at : at + _ROW])


def _spans(a: bytes, b: bytes, rows: list[int], *, gap: int) -> list[range]:
    """The differing bytes in these rows. Those at most `gap` apart share a span."""
    spans: list[range] = []
    for at in (i for row in rows for i in range(row, min(row + _ROW, len(a))) if a[i] != b[i]):
        start = spans.pop().start if spans and at - spans[-1][-1] <= gap else at
        spans.append(range(start, at + 1))
    return spans


def _around(data: bytes, spans: list[range]) -> bytes:
    return b"\0".join(data[max(0, span.start - _AROUND) : span.stop + _AROUND] for span in spans)


def _ranges(a: bytes, b: bytes, rows: list[int]) -> list[str]:
    spans = _spans(a, b, rows, gap=_ROW)
    texts = [f"{span[0]:#x}" + f"-{span[-1]:#x}" * (len(span) > 1) for span in spans]
    if len(rows) > MAX_ROWS:
        texts[-1] = f"{spans[-1][0]:#x} onwards"
    return texts


def _hex(data: bytes, start: int, end: int) -> str | None:
    row = data[start : min(start + _ROW, end)]
    letters = "".join(chr(byte) if 32 < byte < 127 else "." for byte in row)
    return f"{row.hex(' ', -4)}  {letters}" if row else None
