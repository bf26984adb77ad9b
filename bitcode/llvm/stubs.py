"""Keeps the bodies that two large modules share out of their graphs.

Two bodies of one name are read, and compared node by node. If they differ at most in the nodes
that they use outside themselves, each is replaced by a stub that lists those nodes. The verifier
holds the stubs to the mapping like any other node, which proves the bodies equal; where that
would fail, the bodies are read again, so that the difference can be explained.
"""

from collections import Counter
from itertools import chain

from bitcode.alignment import pair_unique
from bitcode.llvm.graph import DEBUG_ATTACHMENTS, NULL, STUB, Body, Graph, Origin
from bitcode.llvm.match.mapping import MatchSide, NodeMapping
from bitcode.llvm.match.matcher import lasting_name
from bitcode.llvm.resolve.function import Draft
from bitcode.llvm.resolve.loops import is_loop
from bitcode.llvm.resolve.metadata import NODE
from bitcode.llvm.resolve.module import ModuleReader
from bitcode.llvm.roles.instructions import CALLEE, CALLS
from bitcode.llvm.roles.metadata import PROBES

MIN_BYTES = 1 << 18
"""A smaller module takes too little time and memory for stubs to matter."""
MIN_BYTES_TO_SAMPLE = 1 << 20
REWRITTEN_ENOUGH = 16
"""How many functions with other instructions show that the code differs throughout."""
_LARGE_BODY = 8192
_REWRITTEN_SHARE = 4
"""They must also be one in this many of the functions read so far."""


def read_shared_bodies(a: ModuleReader, b: ModuleReader) -> None:
    """Reads the bodies that both sides define, as stubs where they agree.

    Where the code proves to differ throughout, it stops, and marks the other bodies as left out.
    """
    size = min(reader.module.block.end - reader.module.block.start for reader in (a, b))
    # Probes are compared along chains of locations, which a stub does not keep.
    if size < MIN_BYTES or a.graph.named_node(PROBES) or b.graph.named_node(PROBES):
        return
    sides = MatchSide(a.graph), MatchSide(b.graph)
    names_a, names_b = ([lasting_name(side, n) for n in side.graph.globals] for side in sides)
    pairs = [(a.graph.globals[i], b.graph.globals[j]) for i, j in pair_unique(names_a, names_b)]
    pairs = [(x, y) for x, y in pairs if x in a.bodies and y in b.bodies]
    # The small ones come first: they tell as much, sooner, and their findings are easier to read.
    pairs.sort(key=lambda pair: a.bodies[pair[0]].end - a.bodies[pair[0]].start > _LARGE_BODY)
    rewritten = 0
    for count, (x, y) in enumerate(pairs, 1):
        unread = len(a.graph.unread) + len(b.graph.unread)
        ours, theirs = a.draft(x), b.draft(y)
        readable = unread == len(a.graph.unread) + len(b.graph.unread)
        plain = readable and x not in a.graph.attachments and y not in b.graph.attachments
        if plain and _replace_if_equal(a, ours, b, theirs):
            continue
        ours.commit(a.tables)
        theirs.commit(b.tables)
        rewritten += readable and _operations(a.graph, ours) != _operations(b.graph, theirs)
        is_throughout = rewritten >= REWRITTEN_ENOUGH and _REWRITTEN_SHARE * rewritten >= count
        if is_throughout and size >= MIN_BYTES_TO_SAMPLE:
            for reader in (a, b):
                reader.graph.left_out = reader.bodies.keys() - reader.graph.bodies.keys()
            return


def _operations(graph: Graph, draft: Draft) -> Counter[str]:
    """How many instructions of each kind a body has. If these differ, so does the code."""
    return Counter(graph.labels[node][0].record for node in draft.body.code())


def _replace_if_equal(a: ModuleReader, ours: Draft, b: ModuleReader, theirs: Draft) -> bool:
    if a.graph.labels[ours.first :] != b.graph.labels[theirs.first :]:
        return False
    (layout_a, nodes_a), (layout_b, nodes_b) = _flat(a.graph, ours), _flat(b.graph, theirs)
    if layout_a != layout_b or _inside(nodes_a, ours.first) != _inside(nodes_b, theirs.first):
        return False
    outside = zip(_outside(nodes_a, ours.first), _outside(nodes_b, theirs.first), strict=True)
    pairs = list(dict.fromkeys(outside))
    code, loops = _used_by_code(a.graph, ours)
    for side, (reader, draft) in enumerate(((a, ours), (b, theirs))):
        lists = [
            [pair[side] for pair in pairs if pair[0] in code],
            [pair[side] for pair in pairs if pair[0] not in code],
            [pair[side] for pair in pairs if pair[0] in loops],
        ]
        _stub(reader, draft, ours.function, *lists)
    return True


def _flat(graph: Graph, draft: Draft) -> tuple[list[object], list[int]]:
    """All that a body holds besides its labels: the nodes that it mentions, and the rest."""
    body, attachments = draft.body, draft.attachments
    named = sorted(draft.names)
    use_lists = [uses for uses in draft.use_lists if uses.value >= draft.first]
    lists = [
        *graph.refs[draft.first :],
        *(body.arguments, body.stream, body.debug, named, [uses.value for uses in use_lists]),
        *map(list, (draft.locations, draft.locations.values(), draft.forward_types, attachments)),
        *draft.forward_types.values(),
        *(targets for attached in attachments.values() for targets in attached.values()),
    ]
    layout: list[object] = [
        list(map(len, lists)),
        [draft.names[node] for node in named],
        [uses.order for uses in use_lists],
        list(map(list, attachments.values())),
    ]
    return layout, list(chain.from_iterable(lists))


def _inside(nodes: list[int], first: int) -> list[int]:
    return [node - first if node >= first else -1 for node in nodes]


def _outside(nodes: list[int], first: int) -> list[int]:
    return [node for node in nodes if node < first]


def _used_by_code(graph: Graph, draft: Draft) -> tuple[set[int], set[int]]:
    """The nodes that the body's code leads to, and the loop nodes that it shares with others."""
    first, debug = draft.first, set(draft.body.debug)
    roots = set(draft.body.stream) - debug
    loops = set()
    for node, attached in draft.attachments.items():
        for kind, targets in attached.items():
            if kind in DEBUG_ATTACHMENTS or node in debug:
                continue
            if kind != "llvm.loop" or len(targets) != 1 or not is_loop(graph, targets[0]):
                roots.update(targets)
            elif targets[0] < first:
                loops.update(targets)
            else:
                roots.update(_loop_properties(graph, targets[0], first))
    return graph.spread(roots, set(), first), loops


def _loop_properties(graph: Graph, loop: int, first: int) -> list[int]:
    """What a loop's node leads to without going through a source location."""
    lists, seen = [loop], {loop}
    properties: list[int] = []
    for node in lists:
        for ref in graph.refs[node]:
            if ref not in seen and graph.shape(ref).record != "LOCATION":
                seen.add(ref)
                nested = ref >= first and (graph.shape(ref) is NODE or is_loop(graph, ref))
                (lists if nested else properties).append(ref)
    return properties


def _stub(
    reader: ModuleReader,
    draft: Draft,
    number: int,
    code: list[int],
    debug: list[int],
    loops: list[int],
) -> None:
    """Replaces a drafted body by stubs that list the outside nodes that it uses.

    `number` is the same on both sides, so that a stub equals only the one it was made with.
    """
    graph, function = reader.graph, draft.function
    described = (draft.attachments.get(function, {}).get("dbg") or [NULL])[0]
    graph.stubs[function] = Origin(
        graph.string(graph.ref(described, "name")),
        graph.string(graph.ref(graph.ref(described, "file"), "filename")),
        graph.literal(described, "line") or 0,
    )
    graph.use_lists += [uses for uses in draft.use_lists if uses.value < draft.first]
    reader.tables.forget(function, draft.first)
    stream = [graph.add((STUB, number), refs) for refs in (debug, code, *([] for _ in loops))]
    for node, loop in zip(stream[2:], loops, strict=True):
        graph.attachments[node] = {"llvm.loop": [loop]}
    graph.bodies[function] = Body(range(draft.first, len(graph.labels)), [], stream, stream[:1])


def stubs_to_read(mapping: NodeMapping) -> tuple[set[int], set[int]]:
    """The functions of each side whose stubs hide what a finding needs.

    Those are the stubs that would fail the check, and those of callees that may have been inlined.
    """
    a, b = mapping.a, mapping.b
    if not a.graph.stubs and not b.graph.stubs:
        return set(), set()
    wanted = {*a.graph.stubs, *map(b.partner.__getitem__, b.graph.stubs)}
    wanted = {node for node in wanted if node > NULL and not _holds(mapping, node)}
    wanted.update(_unmatched_callees(a), map(b.partner.__getitem__, _unmatched_callees(b)))
    partners = {a.partner[node] for node in wanted if node > NULL}
    return wanted & a.graph.stubs.keys(), partners & b.graph.stubs.keys()


def replace_stubs(reader: ModuleReader, functions: set[int]) -> None:
    """Reads these functions' bodies after all."""
    graph = reader.graph
    for function in functions:
        del graph.stubs[function]
        for node in graph.bodies.pop(function).stream:
            graph.labels[node], graph.refs[node] = (STUB,), []
            graph.attachments.pop(node, None)
    graph.use_lists[:] = [uses for uses in graph.use_lists if uses.function not in functions]
    reader.read_bodies(sorted(functions), len(graph.labels))


def _holds(mapping: NodeMapping, function: int) -> bool:
    a, b, partner = mapping.a.graph, mapping.b.graph, mapping.a.partner

    def mapped(nodes: list[int]) -> list[int]:
        return [partner[node] for node in nodes]

    if function not in a.stubs or partner[function] not in b.stubs:
        return False
    stream = a.bodies[function].stream
    return mapped(stream) == b.bodies[partner[function]].stream and all(
        a.labels[node] == b.labels[partner[node]]
        and mapped(a.refs[node]) == b.refs[partner[node]]
        and {kind: mapped(targets) for kind, targets in a.attachments.get(node, {}).items()}
        == b.attachments.get(partner[node], {})
        for node in stream
    )


def _unmatched_callees(side: MatchSide) -> set[int]:
    graph = side.graph
    return {
        graph.refs[node][CALLEE]
        for function, body in graph.bodies.items()
        if side.partner[function] > NULL
        for node in side.free(body.stream)
        if graph.shape(node) in CALLS
    }
