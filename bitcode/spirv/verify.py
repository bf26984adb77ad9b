"""Checks a match exactly: rewrites A's ids as B's, and lists whatever is then left over."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from bitcode.alignment import Pair, moved
from bitcode.comparison import Impact, Kind
from bitcode.spirv.module import DECORATIONS, LINES, SpirvModule, is_opaque, is_value, possible_ids
from bitcode.spirv.reader import SpirvInstruction

_NAMES = ("OpName", "OpMemberName")
# Their order among themselves means nothing. Any other order that is not debug info's is code.
_UNORDERED = DECORATIONS | {
    "OpCapability",
    "OpExtension",
    "OpExtInstImport",
    "OpExecutionMode",
    "OpExecutionModeId",
    "OpString",
    *_NAMES,
}


class Mismatch(NamedTuple):
    """What happened to one instruction, by its position on each side."""

    kind: Kind
    impact: Impact
    a: int | None
    b: int | None
    operands: bool = False
    """For `permuted`: its operands moved, and not the instruction."""


def id_pairs(a: SpirvModule, b: SpirvModule, partners: dict[int, int]) -> dict[int, int]:
    """B's id for each of A's. An id that no known instruction defines can only stand for itself."""
    results = ((a.instructions[i].result, b.instructions[j].result) for i, j in partners.items())
    ids = {x: y for x, y in results if x and y}
    used = {id_ for each in a.instructions for id_ in each.refs}
    return ids | {id_: id_ for id_ in used - a.defined.keys() - b.defined.keys()}


def differences(a: SpirvModule, b: SpirvModule, partners: dict[int, int]) -> Iterator[Mismatch]:
    ids = id_pairs(a, b, partners)
    pairs = sorted(partners.items())
    for i, j in pairs:
        x, y = a.instructions[i], b.instructions[j]
        refs = tuple(map(ids.get, x.refs))
        if (x.shape, x.size, refs) != (y.shape, y.size, y.refs):
            alike = (x.shape, x.size) == (y.shape, y.size)
            permuted = alike and sorted(r or 0 for r in refs) == sorted(y.refs)
            renamed = x.record == y.record and x.record in _NAMES and refs == y.refs
            kind = Kind.PERMUTED if permuted else Kind.RENAMED if renamed else Kind.CHANGED
            yield Mismatch(kind, _impact(a, i, b, j), i, j, permuted)
        elif is_opaque(x) and not all(
            ids.get(word) == word
            for word in possible_ids(x)
            if word in a.defined or word in b.defined
        ):
            yield Mismatch(Kind.UNEXPLAINED, Impact.UNKNOWN, i, j)

    taken = set(partners.values())
    for i in range(len(a.instructions)):
        if i not in partners:
            yield Mismatch(Kind.REMOVED, _impact(a, i, a, i), i, None)
    for j in range(len(b.instructions)):
        if j not in taken:
            yield Mismatch(Kind.ADDED, _impact(b, j, b, j), None, j)
    yield from _reordered(a, b, pairs)


def _impact(a: SpirvModule, i: int, b: SpirvModule, j: int) -> Impact:
    if is_opaque(a.instructions[i]) or is_opaque(b.instructions[j]):
        return Impact.UNKNOWN
    return Impact.DEBUG if a.debug[i] and b.debug[j] else Impact.CODE


def _reordered(a: SpirvModule, b: SpirvModule, pairs: Sequence[Pair]) -> Iterator[Mismatch]:
    """Finds the moves that matter most first, so that a milder kind never accounts for them."""
    preamble = [(i, j) for i, j in pairs if i in a.preamble]
    loose = _loose(a, b, preamble) if moved(preamble) else set()
    yield from _moves(a, b, preamble, loose)

    heads = {function.head for function in a.functions}
    for i, j in moved([pair for pair in pairs if pair[0] in heads]):
        yield Mismatch(Kind.PERMUTED, Impact.CODE, i, j)
    for function in a.functions:
        start, stop = (
            bisect_left(pairs, (at, 0)) for at in (function.span.start, function.span.stop)
        )
        yield from _moves(a, b, pairs[start:stop], set())


def _loose(a: SpirvModule, b: SpirvModule, preamble: Sequence[Pair]) -> set[int]:
    """The positions in A of the instructions that may move without changing the module."""
    records = {each.record for side in (a, b) for each in side.instructions[: side.preamble.stop]}
    # What a decoration group or an unknown instruction means may depend on its neighbours.
    if records & {"OpDecorationGroup", "OpUnknown"} or any(
        "Continued" in r and "Source" not in r for r in records
    ):
        return set()
    if not (a.is_well_ordered() and b.is_well_ordered()):
        return set()
    return {i for i, _ in preamble if _is_unordered(a.instructions[i])}


def _is_unordered(instruction: SpirvInstruction) -> bool:
    return (instruction.record in _UNORDERED or is_value(instruction)) and not is_opaque(
        instruction
    )


def _moves(
    a: SpirvModule, b: SpirvModule, pairs: Sequence[Pair], loose: set[int]
) -> Iterator[Mismatch]:
    if not moved(pairs):
        return
    # A line instruction describes whatever follows it.
    lines = any(a.instructions[i].record in LINES for i, _ in pairs)
    tiers: dict[Impact, list[Pair]] = {Impact.CODE: [], Impact.DEBUG: [], Impact.ENCODING: []}
    for i, j in pairs:
        free = Impact.DEBUG if lines else Impact.ENCODING
        strict = Impact.DEBUG if a.debug[i] and b.debug[j] else Impact.CODE
        tiers[free if i in loose else strict].append((i, j))
    settled: list[Pair] = []
    for impact, tier in tiers.items():
        left, right = [i for i, _ in settled], [j for _, j in settled]
        between = [(i, j) for i, j in tier if bisect_left(left, i) == bisect_left(right, j)]
        stayed = set(between) - set(moved(between))
        for i, j in tier:
            if (i, j) not in stayed:
                unknown = _impact(a, i, b, j) is Impact.UNKNOWN
                yield Mismatch(Kind.PERMUTED, Impact.UNKNOWN if unknown else impact, i, j)
        settled = sorted([*settled, *stayed])
