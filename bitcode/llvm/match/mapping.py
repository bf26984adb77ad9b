"""A one-to-one mapping between the nodes of two graphs, and how it grows by following uses.

What two matched nodes refer to in the same place belongs together. That breaks the ties that
content leaves, and finds the counterpart of a node that was edited.
"""

from collections.abc import Callable, Hashable, Iterable

from bitcode.alignment import Pair, align, pair_equal
from bitcode.budget import Budget
from bitcode.llvm.graph import DEBUG_ATTACHMENTS, NULL, STRING, Graph, Sort, stem

UNMATCHED = -1

PairingFunction = Callable[[list[Hashable], list[Hashable]], list[Pair]]


class MatchSide:
    """One graph, with what is known of each node's counterpart."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.labels = graph.labels
        self.names = graph.names
        """Matching goes by these labels and names; verifying goes by the graph's own."""
        self.partner = [UNMATCHED] * len(graph.labels)
        self.colour = [UNMATCHED] * len(graph.labels)
        """Equal across the sides where nodes look alike; not negative once they are matched."""
        self.partner[NULL] = self.colour[NULL] = NULL

    def grow(self) -> None:
        """Takes in the nodes that the graph has gained."""
        new = [UNMATCHED] * (len(self.graph.labels) - len(self.partner))
        self.partner += new
        self.colour += new
        self.labels, self.names = self.graph.labels, self.graph.names

    def free(self, nodes: list[int]) -> list[int]:
        partner = self.partner
        return [node for node in nodes if partner[node] < 0]


class NodeMapping:
    def __init__(self, a: Graph, b: Graph, budget: Budget) -> None:
        self.a = MatchSide(a)
        self.b = MatchSide(b)
        self.budget = budget

    def pair(self, a: int, b: int) -> bool:
        """Matches two nodes, unless one is matched already."""
        if self.a.partner[a] >= 0 or self.b.partner[b] >= 0:
            return False
        self.a.partner[a] = b
        self.b.partner[b] = self.a.colour[a] = self.b.colour[b] = a
        return True


Key = Callable[[MatchSide, int], Hashable]


def follow(mapping: NodeMapping, nodes: Iterable[int], *, debug: bool) -> list[int]:
    """Matches all that these matched nodes of A lead to, and gives the nodes that it matched."""
    a, b = mapping.a, mapping.b
    partner, refs = a.partner, a.graph.refs
    attachments, locations = a.graph.attachments, a.graph.locations if debug else {}
    queue = list(nodes)
    given = len(queue)
    for count, node in enumerate(queue):
        if not count & 0xFFF:
            mapping.budget.check()
        other = partner[node]
        uses = [(refs[node], b.graph.refs[other])]
        if node in locations and other in b.graph.locations:
            uses.append((refs[locations[node]], b.graph.refs[b.graph.locations[other]]))
        if node in attachments and (theirs := b.graph.attachments.get(other)):
            uses += [
                (targets, theirs[kind])
                for kind, targets in attachments[node].items()
                if kind in theirs and (debug or kind not in DEBUG_ATTACHMENTS)
            ]
        for used_a, used_b in uses:
            for ref in used_a:
                if partner[ref] < 0:
                    queue += _adopt(mapping, node, used_a, used_b)
                    break
    return queue[given:]


def pair_by(
    mapping: NodeMapping,
    nodes_a: list[int],
    nodes_b: list[int],
    key: Key,
    pairing: PairingFunction = pair_equal,
) -> list[int]:
    """Matches the free nodes that have equal keys, and gives those of A."""
    free_a, free_b = mapping.a.free(nodes_a), mapping.b.free(nodes_b)
    if not free_a or not free_b:
        return []
    keys_a = [key(mapping.a, node) for node in free_a]
    keys_b = [key(mapping.b, node) for node in free_b]
    return [free_a[i] for i, j in pairing(keys_a, keys_b) if mapping.pair(free_a[i], free_b[j])]


def wording(side: MatchSide, node: int) -> Hashable:
    """A node's kind and strings, which stay the same when its line or its neighbours change."""
    labels = side.labels
    strings = [labels[ref][1] for ref in side.graph.refs[node] if labels[ref][0] is STRING]
    return (labels[node][0].record, *strings)


def _adopt(mapping: NodeMapping, user: int, used_a: list[int], used_b: list[int]) -> list[int]:
    a, b = mapping.a, mapping.b
    shape = a.graph.shape(user)
    if shape.refs or shape.sort not in (Sort.METADATA, Sort.FACT):
        return [
            x
            for x, y in zip(used_a, used_b, strict=False)
            if a.partner[x] < 0 and _may_be(mapping, x, y) and mapping.pair(x, y)
        ]
    # A list may have gained, lost or moved items, so they are paired by position last.
    adopted = []
    for key, pairing in ((_colour, pair_equal), (wording, pair_equal), (_record, align)):
        free_a, free_b = a.free(used_a), b.free(used_b)
        for i, j in pairing([key(a, x) for x in free_a], [key(b, y) for y in free_b]):
            if _may_be(mapping, free_a[i], free_b[j]) and mapping.pair(free_a[i], free_b[j]):
                adopted.append(free_a[i])
    return adopted


def _may_be(mapping: NodeMapping, x: int, y: int) -> bool:
    """Whether `y` can stand for `x`. A string, number or plain type is replaced, never edited."""
    a, b = mapping.a.graph, mapping.b.graph
    shape = a.shape(x)
    if shape.sort is Sort.LOCAL or shape.record != b.shape(y).record:
        return False
    if mapping.a.colour[x] == mapping.b.colour[y]:
        return True
    if shape.sort is Sort.CONSTANT:
        return shape.editable and a.labels[x] == b.labels[y]
    ours, theirs = mapping.a.names.get(x, ""), mapping.b.names.get(y, "")
    return shape.editable and stem(ours) == stem(theirs)


def _colour(side: MatchSide, node: int) -> Hashable:
    return side.colour[node]


def _record(side: MatchSide, node: int) -> Hashable:
    return side.graph.shape(node).record
