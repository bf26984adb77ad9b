"""Separates the properties of a loop, which are code, from its source locations, which are not.

`llvm.loop` points at a distinct node that lists itself, two locations if there is debug info, and
the properties. The inliner copies that node only to update the locations, so under -g one loop
node may stand for several.
"""

from bitcode.llvm.graph import LOOP_ID, Shape, Sort
from bitcode.llvm.resolve.metadata import DISTINCT_NODE, NODE
from bitcode.llvm.resolve.tables import Tables

LOOP = Shape("LOOP", Sort.METADATA)
_MOST_DEPTH = 8
"""A property may hold the loop that follows a transformation. Deeper nodes stay as they are."""


def separate_loops(tables: Tables) -> None:
    graph = tables.graph
    stripper = _Stripper(tables)
    for attached in graph.attachments.values():
        if len(loops := attached.get("llvm.loop", [])) != 1:
            continue
        (loop,) = loops
        properties = stripper.strip(loop, 0)
        if graph.shape(properties) is LOOP:
            attached[LOOP_ID] = [loop]
            if graph.refs[properties] or loop not in graph.located_loops:
                attached["llvm.loop"] = [properties]
            else:
                del attached["llvm.loop"]


class _Stripper:
    def __init__(self, tables: Tables) -> None:
        self.tables = tables
        self.done: dict[int, int] = {}

    def strip(self, node: int, depth: int) -> int:
        """A node like this one, without locations and without a loop's identity."""
        graph = self.tables.graph
        if node in self.done or depth == _MOST_DEPTH:
            return self.done.get(node, node)
        shape, refs = graph.shape(node), graph.refs[node]
        is_loop = shape is DISTINCT_NODE and refs[:1] == [node]
        self.done[node] = node
        if is_loop or shape is NODE:
            operands = refs[is_loop:]
            kept = [ref for ref in operands if graph.shape(ref).record != "LOCATION"]
            stripped = [self.strip(ref, depth + 1) for ref in kept]
            if len(kept) < len(operands) or not graph.located_loops.isdisjoint(kept):
                graph.located_loops.add(node)
            if is_loop or stripped != refs:
                self.done[node] = self.tables.shared((LOOP if is_loop else NODE,), stripped)
        return self.done[node]
