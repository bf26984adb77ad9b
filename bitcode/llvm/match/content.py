"""Matches nodes by content, refining their colours until they are stable.

A colour stands for a label and the colours of the references. Colours are numbers handed out by a
dictionary, so they cannot collide. Nodes without an identity are coloured from the leaves up in one
pass; distinct nodes, which cut the cycles, see one step further in each round.
"""

from collections import defaultdict
from collections.abc import Hashable
from itertools import count

from bitcode.alignment import pair_unique
from bitcode.llvm.graph import NULL, Sort, stem
from bitcode.llvm.match.mapping import MatchSide, NodeMapping
from bitcode.llvm.resolve.metadata import VALUE

MAX_ROUNDS = 12
"""What still looks alike after this many rounds is told apart by its use."""

_ELSEWHERE = (Sort.LOCAL, Sort.FACT, Sort.SUMMARY)


def match_by_content(mapping: NodeMapping, *, struct_names: bool = True) -> None:
    pools = _Pool(mapping.a), _Pool(mapping.b)
    fresh = count(-2, -1)
    palette: dict[Hashable, int] = defaultdict(fresh.__next__)
    for pool in pools:
        pool.start(palette, struct_names)
    for _ in range(MAX_ROUNDS):
        palette.clear()
        before = {colour for pool in pools for colour in pool.colours()}
        for pool in pools:
            mapping.budget.check()
            pool.refine(palette)
        nodes_a, nodes_b = (pool.values + pool.entities for pool in pools)
        colours_a, colours_b = (pool.colours() for pool in pools)
        pairs = pair_unique(colours_a, colours_b)
        for i, j in pairs:
            mapping.pair(nodes_a[i], nodes_b[j])
        shared = set(colours_a).intersection(colours_b)
        for pool in pools:
            pool.keep(shared)
        if not pairs and len(palette) == len(before):
            return


class _Pool:
    """The nodes of one side that may yet be matched by content."""

    def __init__(self, side: MatchSide) -> None:
        self.side = side
        self.entities: list[int] = []
        self.values: list[int] = []
        """In an order that puts each after the values that it refers to."""
        self.waiting: list[int] = []
        """These wrap an instruction that is not matched, and so look like nothing else."""
        labels, refs = side.graph.labels, side.graph.refs
        plain: list[int] = []
        for node, partner in enumerate(side.partner):
            if partner >= 0 or (shape := labels[node][0]).sort in _ELSEWHERE:
                continue
            wrapped = refs[node][-1] if shape is VALUE else NULL
            if side.partner[wrapped] < 0 and labels[wrapped][0].sort is Sort.LOCAL:
                self.waiting.append(node)
            else:
                (self.entities if shape.distinct else plain).append(node)
        unplaced = set(plain)
        for node in plain:
            if unplaced.isdisjoint(refs[node]):
                unplaced.remove(node)
                self.values.append(node)
        self._place_forward_references(sorted(unplaced))

    def _place_forward_references(self, nodes: list[int]) -> None:
        """Puts each of these nodes after those that it refers to.

        What is left lies on a cycle, or leads to one, and is refined like a distinct node.
        """
        users: dict[int, list[int]] = {node: [] for node in nodes}
        waits = dict.fromkeys(nodes, 0)
        for node in nodes:
            for ref in self.side.graph.refs[node]:
                if ref in users:
                    users[ref].append(node)
                    waits[node] += 1
        ready = [node for node in nodes if not waits[node]]
        for node in ready:
            for user in users[node]:
                waits[user] -= 1
                if not waits[user]:
                    ready.append(user)
        self.values += ready
        self.entities += [node for node in nodes if waits[node]]

    def start(self, palette: dict[Hashable, int], struct_names: bool) -> None:
        graph = self.side.graph
        for node in self.waiting:
            self.side.colour[node] = palette[self.side, node]
        for node in self.entities:
            name = self.side.names.get(node, "")
            if name and (struct_names or graph.shape(node).sort is not Sort.TYPE):
                self.side.colour[node] = palette[self.side.labels[node], stem(name)]
            else:
                self.side.colour[node] = palette[self.side.labels[node]]

    def refine(self, palette: dict[Hashable, int]) -> None:
        labels, refs, colour = self.side.labels, self.side.graph.refs, self.side.colour
        of = colour.__getitem__
        for node in self.values:
            colour[node] = palette[labels[node], *map(of, refs[node])]
        refined = [palette[colour[node], *map(of, refs[node])] for node in self.entities]
        for node, new in zip(self.entities, refined, strict=True):
            colour[node] = new

    def colours(self) -> list[int]:
        return [self.side.colour[node] for node in self.values + self.entities]

    def keep(self, shared: set[int]) -> None:
        """Drops the matched nodes, and those that nothing on the other side looks like."""
        colour = self.side.colour
        self.values = [node for node in self.values if colour[node] in shared]
        self.entities = [node for node in self.entities if colour[node] in shared]
