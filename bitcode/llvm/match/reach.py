"""Tells the nodes that the program depends on. A change to any other is a change to debug info."""

from itertools import chain
from typing import NamedTuple

from bitcode.llvm.graph import DEBUG_ATTACHMENTS, LOOP_ID, NULL, Graph


class Reach(NamedTuple):
    """The nodes that are code."""

    code: set[int]
    with_declarations: set[int]
    """The same, if the declarations that only debug info uses count as code."""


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
