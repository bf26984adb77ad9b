"""Separates the properties of a loop, which are code, from its source locations, which are not.

`llvm.loop` points at a distinct node that lists itself, two locations if there is debug info, and
the properties. The inliner copies that node only to update the locations, so under -g one loop
node may stand for several.
"""

from bitcode.llvm.graph import LOOP_ID, Graph, Shape, Sort
from bitcode.llvm.resolve.metadata import DISTINCT_NODE, NODE
from bitcode.llvm.resolve.tables import Tables

LOOP = Shape("LOOP", Sort.METADATA)
"""The properties alone."""
_IDENTITY = Shape("LOOP_LOCATIONS", Sort.METADATA, distinct=True, editable=True)
"""What is left of the loop's own node."""
_MAX_DEPTH = 8
"""A property may hold the loop that follows a transformation. Deeper nodes stay as they are."""


def separate_loops(tables: Tables, first: int = 0) -> None:
    """Separates the loops that are attached to the nodes from `first` on."""
    graph, stripped = tables.graph, tables.stripped_loops
    debug = {node for body in graph.bodies.values() for node in body.debug} | graph.debug_roots
    loops = set()
    for node, attached in graph.attachments.items():
        if node < first or len(targets := attached.get("llvm.loop", [])) != 1 or node in debug:
            continue
        (loop,) = targets
        properties = _strip(tables, loop, stripped, 0)
        if graph.shape(properties) is LOOP:
            loops.add(loop)
            attached[LOOP_ID] = targets
            attached["llvm.loop"] = [properties]
            if not graph.refs[properties] and loop in graph.located_loops:
                del attached["llvm.loop"]
    for loop in loops:
        if graph.shape(loop) is not _IDENTITY:
            code = set(graph.refs[stripped[loop]])
            graph.labels[loop] = (_IDENTITY,)
            graph.refs[loop] = [ref for ref in graph.refs[loop][1:] if ref not in code]


def is_loop(graph: Graph, node: int) -> bool:
    """Whether this is a loop's own node, before it is separated."""
    return graph.shape(node) is DISTINCT_NODE and graph.refs[node][:1] == [node]


def _strip(tables: Tables, node: int, done: dict[int, int], depth: int) -> int:
    """A node like this one, without locations and without a loop's identity."""
    graph = tables.graph
    if node in done or depth == _MAX_DEPTH:
        return done.get(node, node)
    shape, refs = graph.shape(node), graph.refs[node]
    own = is_loop(graph, node)
    done[node] = node
    if own or shape is NODE:
        operands = refs[own:]
        kept = [ref for ref in operands if graph.shape(ref).record != "LOCATION"]
        stripped = [_strip(tables, ref, done, depth + 1) for ref in kept]
        if len(kept) < len(operands) or not graph.located_loops.isdisjoint(kept):
            graph.located_loops.add(node)
        if own or stripped != refs:
            done[node] = tables.shared((LOOP if own else NODE,), stripped)
    return done[node]
