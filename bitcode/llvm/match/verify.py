"""Checks a mapping: rewrites each node of A through it and compares the result with B, exactly.

`Verifier` lists what differs, and the `moved_` functions what stands in another order; all else is
the same on both sides. A node that refers to a changed node is not itself changed, so each
difference is listed once, at its root. `reach` tells the nodes that the program depends on: a
change to any other is a change to debug info.
"""

from bisect import bisect
from collections.abc import Iterable, Iterator
from enum import Enum, auto
from itertools import chain, compress, count
from operator import ne, not_
from typing import NamedTuple

from bitcode.alignment import Pair, in_order
from bitcode.comparison import Impact
from bitcode.llvm.graph import DEBUG_ATTACHMENTS, LOOP_ID, NULL, UNKNOWN, Graph, Sort
from bitcode.llvm.match.mapping import MatchSide, NodeMapping
from bitcode.llvm.resolve.metadata import LOOP, VALUE


class Aspect(Enum):
    CONTENT = auto()
    PRESENCE = auto()
    NAME = auto()
    LOCATION = auto()
    ATTACHMENT = auto()


class NodeDifference(NamedTuple):
    aspect: Aspect
    impact: Impact
    a: int
    b: int
    """One of the two is NULL where a side lacks the node."""
    attachment: str = ""
    reason: str = ""
    """Why it matters more than differences of its kind do."""


class Verifier:
    def __init__(self, mapping: NodeMapping, code_a: set[int], code_b: set[int]) -> None:
        self.mapping = mapping
        self.a, self.b = mapping.a.graph, mapping.b.graph
        self.partner = mapping.a.partner
        self.code_a, self.code_b = code_a, code_b

    def differences(self) -> Iterator[NodeDifference]:
        yield from self._contents()
        for node, impact in _leftovers(self.mapping.a, self.code_a):
            yield NodeDifference(Aspect.PRESENCE, impact, node, NULL)
        for node, impact in _leftovers(self.mapping.b, self.code_b):
            yield NodeDifference(Aspect.PRESENCE, impact, NULL, node)
        yield from self._names()
        yield from self._locations()
        yield from self._attachments()

    def _impact(self, x: int, y: int) -> Impact:
        return Impact.CODE if x in self.code_a or y in self.code_b else Impact.DEBUG

    def _mapped(self, nodes: list[int]) -> list[int]:
        return [self.partner[node] for node in nodes]

    def _matched(self, in_a: Iterable[int], in_b: Iterable[int]) -> Iterator[tuple[int, int]]:
        """The pairs of which at least one node is among those given."""
        self.mapping.budget.check()
        nodes = {*in_a, *map(self.mapping.b.partner.__getitem__, in_b)}
        return ((x, self.partner[x]) for x in sorted(nodes) if x > NULL and self.partner[x] > NULL)

    def _contents(self) -> Iterator[NodeDifference]:
        a, b, partner = self.a, self.b, self.partner
        for x in self._suspects():
            y = partner[x]
            if y > NULL and (
                a.labels[x] != b.labels[y] or [partner[ref] for ref in a.refs[x]] != b.refs[y]
            ):
                unreadable = _unread_operands(a, x) != _unread_operands(b, y)
                impact = Impact.UNKNOWN if unreadable else self._impact(x, y)
                yield NodeDifference(Aspect.CONTENT, impact, x, y)
        # An instruction that states a type on one side only has moved, and is reported so.
        for x, types in a.forward_types.items():
            theirs = b.forward_types.get(partner[x], [])
            same_operands = theirs and self._mapped(a.refs[x]) == b.refs[partner[x]]
            if same_operands and len(types) == len(theirs) and self._mapped(types) != theirs:
                yield NodeDifference(Aspect.CONTENT, self._impact(x, partner[x]), x, partner[x])

    def _suspects(self) -> Iterable[int]:
        """The nodes of A to check: all but those that B has unchanged, under the same number."""
        a, b = self.a, self.b
        rewritten = set(compress(count(), map(ne, self.partner, count())))
        if len(a.labels) != len(b.labels) or len(rewritten) > len(a.labels) // 8:
            return range(len(a.labels))
        unlike = (
            map(ne, a.labels, b.labels),
            map(ne, a.refs, b.refs),
            map(not_, map(rewritten.isdisjoint, a.refs)),
        )
        return sorted(rewritten.union(*(compress(count(), marks) for marks in unlike)))

    def _names(self) -> Iterator[NodeDifference]:
        for x, y in self._matched(self.a.names, self.b.names):
            if self.a.names.get(x) != self.b.names.get(y):
                local = self.a.shape(x).sort is Sort.LOCAL
                yield NodeDifference(
                    Aspect.NAME, Impact.DEBUG if local else self._impact(x, y), x, y
                )

    def _locations(self) -> Iterator[NodeDifference]:
        a, b = self.a, self.b
        for x, y in self._matched(a.locations, b.locations):
            here, there = a.locations.get(x, NULL), b.locations.get(y, NULL)
            if a.labels[here] != b.labels[there] or self._mapped(a.refs[here]) != b.refs[there]:
                yield NodeDifference(Aspect.LOCATION, Impact.DEBUG, x, y)

    def _attachments(self) -> Iterator[NodeDifference]:
        for x, y in self._matched(self.a.attachments, self.b.attachments):
            here, there = self.a.attachments.get(x, {}), self.b.attachments.get(y, {})
            for kind in here | there:
                ours, theirs = here.get(kind, []), there.get(kind, [])
                if self._mapped(ours) != theirs:
                    debug = kind in DEBUG_ATTACHMENTS or (
                        kind == LOOP_ID and not self._loop_identity_counts(ours, theirs)
                    )
                    impact = Impact.DEBUG if debug else self._impact(x, y)
                    yield NodeDifference(Aspect.ATTACHMENT, impact, x, y, kind)

    def _loop_identity_counts(self, ours: list[int], theirs: list[int]) -> bool:
        """Whether it is a change of code that a branch has another loop node.

        Which branches share a loop node varies with debug info, and with nothing else.
        """
        if not self.code_a.isdisjoint(ours) and not self.code_b.isdisjoint(theirs):
            return True
        return self.a.located_loops.isdisjoint(ours) and self.b.located_loops.isdisjoint(theirs)


def _unread_operands(graph: Graph, node: int) -> tuple[object, ...]:
    shape, *literals = graph.labels[node]
    return tuple(literals[len(shape.literals) :]) if shape.opaque else ()


def _leftovers(side: MatchSide, code: set[int]) -> Iterator[tuple[int, Impact]]:
    """The unmatched nodes that no difference of another node accounts for."""
    graph, partner = side.graph, side.partner
    roots = [*graph.facts.values(), *graph.globals]
    for function, body in graph.bodies.items():
        if partner[function] >= 0:
            roots += body.stream
    for node in side.free(roots):
        impact = Impact.CODE if node in code else Impact.DEBUG
        yield node, Impact.UNKNOWN if graph.shape(node) is UNKNOWN else impact
    if graph.left_out:  # A body that was not read may use any of the others.
        return
    # The type table also lists the types that are only implied, such as those of results.
    others = (Sort.LOCAL, Sort.FACT, Sort.SUMMARY, Sort.GLOBAL, Sort.TYPE)
    free = [node for node, other in enumerate(partner) if other < 0]
    if free := [node for node in free if graph.shape(node).sort not in others]:
        used = set(free).intersection(chain.from_iterable(graph.refs))
        for attached in graph.attachments.values():
            used.update(*attached.values())
        for node in free:
            # Two kinds of node may be unused without meaning anything: LLVM writes a VALUE even
            # where a debug record names the value directly, and we make the LOOP nodes ourselves.
            if node not in used and graph.shape(node) not in (VALUE, LOOP):
                debug = graph.shape(node).sort is Sort.DEBUG_INFO
                yield node, Impact.DEBUG if debug else Impact.CODE


class Reach(NamedTuple):
    """The nodes that are code."""

    code: set[int]
    with_declarations: set[int]
    """Those, with the declarations that only debug info uses and all that they lead to."""


def reach(graph: Graph, *, whole: bool = True) -> Reach:
    """Finds the nodes that the module's symbols, facts and instructions lead to.

    Unless the graph is `whole`, a body that it lacks may use any declaration.
    """
    declarations = {node for node in graph.globals if whole and _is_plain_declaration(graph, node)}
    roots = {*graph.globals, *graph.facts.values()} - graph.debug_roots
    for body in graph.bodies.values():
        roots.update(body.arguments, body.code())
    code = _spread(graph, roots - declarations, set())
    idle = (declarations & roots) - code
    # Debug info names a function that is a template's argument, for one.
    described = idle.intersection(chain.from_iterable(graph.refs)) if idle else idle
    _spread(graph, (declarations & roots) - described, code)
    if not (described := described - code):
        return Reach(code, code)
    return Reach(code, _spread(graph, described, set(code)))


def _is_plain_declaration(graph: Graph, node: int) -> bool:
    """Whether a global is a declaration that leaves no trace unless code uses it.

    A back end writes a weak or hidden declaration into the object even if no code uses it.
    """
    if graph.shape(node).record == "GLOBALVAR":
        declared = not graph.ref(node, "initializer")
    else:
        declared = graph.literal(node, "declaration")
    return declared and not graph.literal(node, "linkage") and not graph.literal(node, "visibility")


def _spread(graph: Graph, roots: set[int], reached: set[int]) -> set[int]:
    """Adds to `reached` all that the roots, and what is attached to them, lead to."""
    frontier = set(roots)
    for node, attached in graph.attachments.items():
        if node in roots:
            for kind, targets in attached.items():
                if kind not in DEBUG_ATTACHMENTS and kind != LOOP_ID:
                    frontier.update(targets)
    graph.spread(frontier, reached).discard(NULL)
    return reached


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
