"""A one-to-one mapping between the nodes of two graphs."""

from bitcode.budget import Budget
from bitcode.llvm.graph import NULL, Graph

UNMATCHED = -1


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
