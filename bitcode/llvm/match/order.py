"""Finds the matched nodes that stand in another order, or have other ids."""

from bisect import bisect
from collections.abc import Iterator
from itertools import compress
from operator import ne
from typing import NamedTuple

from bitcode.alignment import Pair, in_order
from bitcode.llvm.graph import NULL
from bitcode.llvm.match.mapping import NodeMapping


class Reordering(NamedTuple):
    """A sequence on each side, and which of its items moved."""

    function: int
    """The function of A that holds the sequence; NULL for the module."""
    a: list[int]
    b: list[int]
    pairs: list[Pair]
    """Every matched item's position on each side."""
    moved: list[Pair]


def moved_globals(mapping: NodeMapping, code_a: set[int], code_b: set[int]) -> Reordering:
    a, b = mapping.a.graph, mapping.b.graph
    pairs = positions(mapping, a.globals, b.globals)
    debug = [
        (i, j)
        for i, j in pairs
        if a.globals[i] in a.debug_roots or not (a.globals[i] in code_a or b.globals[j] in code_b)
    ]
    return Reordering(NULL, a.globals, b.globals, pairs, _moved(pairs, debug))


def moved_instructions(mapping: NodeMapping) -> Iterator[Reordering]:
    partner, bodies_b = mapping.a.partner, mapping.b.graph.bodies
    for function, body in mapping.a.graph.bodies.items():
        other = bodies_b.get(partner[function])
        if other is None or [partner[node] for node in body.stream] == other.stream:
            continue
        mapping.budget.check()
        pairs = positions(mapping, body.stream, other.stream)
        records = set(body.debug)
        debug = [pair for pair in pairs if body.stream[pair[0]] in records]
        if out_of_place := _moved(pairs, debug):
            yield Reordering(function, body.stream, other.stream, pairs, out_of_place)


def renumbered(mapping: NodeMapping) -> Iterator[tuple[str, int, int, int, int]]:
    """Gives the id space, the two nodes and their ids.

    An id that only shifted, because something before it came or went, does not count.
    """
    partner = mapping.a.partner
    for (space, function), (first_a, a) in mapping.a.graph.numbering.items():
        first_b, b = mapping.b.graph.numbering.get((space, partner[function]), (0, []))
        mapped = [partner[node] for node in a]
        if len(a) == len(b) and max(compress(mapped, map(ne, mapped, b)), default=-1) < 0:
            continue
        pairs = positions(mapping, a, b)
        for (i, j), ranked in zip(pairs, sorted(j for _, j in pairs), strict=True):
            if j != ranked and first_a + i != first_b + j:
                yield space, a[i], b[j], first_a + i, first_b + j


def positions(mapping: NodeMapping, a: list[int], b: list[int]) -> list[Pair]:
    position = {node: index for index, node in enumerate(b)}
    partners = map(mapping.a.partner.__getitem__, a)
    return [(index, position[node]) for index, node in enumerate(partners) if node in position]


def _moved(pairs: list[Pair], debug: list[Pair]) -> list[Pair]:
    """The pairs that are out of order.

    Code is never said to have moved past a debug record: it is the record that moved.
    """
    among_debug = set(debug)
    fixed = in_order([pair for pair in pairs if pair not in among_debug])
    firsts, seconds = [i for i, _ in fixed], [j for _, j in fixed]
    settled = [(i, j) for i, j in debug if bisect(firsts, i) == bisect(seconds, j)]
    stayed = {*fixed, *in_order(settled)}
    return [pair for pair in pairs if pair not in stayed]
