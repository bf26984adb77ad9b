"""Separates the properties of a loop, which are code, from its source locations, which are not.

`llvm.loop` points at a distinct node that lists itself, two locations if there is debug info, and
the properties. The inliner copies that node only to update the locations, so under -g one loop
node may stand for several.
"""

from bitcode.llvm.graph import LOOP_ID, Shape, Sort
from bitcode.llvm.resolve.metadata import DISTINCT_NODE, NODE
from bitcode.llvm.resolve.tables import Tables

LOOP = Shape("LOOP", Sort.METADATA)
"""The properties alone."""
_IDENTITY = Shape("LOOP_LOCATIONS", Sort.METADATA, distinct=True, editable=True)
"""What is left of the loop's own node."""
_MAX_DEPTH = 8
"""A property may hold the loop that follows a transformation. Deeper nodes stay as they are."""


def separate_loops(tables: Tables) -> None:
    graph = tables.graph
    debug = {node for body in graph.bodies.values() for node in body.debug} | graph.debug_roots
    stripped: dict[int, int] = {}
    loops = set()
    for node, attached in graph.attachments.items():
        if len(targets := attached.get("llvm.loop", [])) != 1 or node in debug:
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
        code = set(graph.refs[stripped[loop]])
        graph.labels[loop] = (_IDENTITY,)
        graph.refs[loop] = [ref for ref in graph.refs[loop][1:] if ref not in code]


def _strip(tables: Tables, node: int, done: dict[int, int], depth: int) -> int:
    """A node like this one, without locations and without a loop's identity."""
    graph = tables.graph
    if node in done or depth == _MAX_DEPTH:
        return done.get(node, node)
    shape, refs = graph.shape(node), graph.refs[node]
    is_loop = shape is DISTINCT_NODE and refs[:1] == [node]
    done[node] = node
    if is_loop or shape is NODE:
        operands = refs[is_loop:]
        kept = [ref for ref in operands if graph.shape(ref).record != "LOCATION"]
        stripped = [_strip(tables, ref, done, depth + 1) for ref in kept]
        if len(kept) < len(operands) or not graph.located_loops.isdisjoint(kept):
            graph.located_loops.add(node)
        if is_loop or stripped != refs:
            done[node] = tables.shared((LOOP if is_loop else NODE,), stripped)
    return done[node]
