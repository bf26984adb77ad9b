"""Spares most of the work on large modules, whose function bodies are most of their size.

`equal_bodies`: where two modules differ only in their paths, which is the commonest case, most
bodies need no reading at all.

`read_shared_bodies`: otherwise two bodies of one name are read, and compared node by node. If they
differ at most in the nodes that they use outside themselves, each is replaced by a stub that lists
those nodes. The verifier holds the stubs to the mapping like any other node, which proves the
bodies equal; where that would fail, the bodies are read again, so that the difference can be
explained. Once many bodies prove to have other instructions, the verdict is sure, and the rest are
left out.
"""

from bisect import bisect_right
from collections import Counter
from itertools import accumulate, chain, compress
from operator import itemgetter, not_

from bitcode.alignment import pair_unique
from bitcode.bitstream.blocks import Block, Record
from bitcode.llvm import roles as codes
from bitcode.llvm.graph import DEBUG_ATTACHMENTS, NULL, STRING, STUB, Body, Graph, Origin, Sort
from bitcode.llvm.match.mapping import MatchSide, NodeMapping
from bitcode.llvm.match.matcher import lasting_name, replaced_texts
from bitcode.llvm.resolve.function import Draft
from bitcode.llvm.resolve.metadata import NODE, is_loop, possible_strings
from bitcode.llvm.resolve.module import ModuleReader
from bitcode.llvm.roles import CALLEE, CALLS, DEBUG_INTRINSICS, METADATA, BlockId

_ATTACHMENTS = BlockId.METADATA_ATTACHMENT
_PROVENANCE = ("FILE", "COMPILE_UNIT")
_TAKE_NO_STRING = DEBUG_INTRINSICS | {"llvm.experimental.noalias.scope.decl"}
_WITH_STRINGS_OR_OFFSETS = (BlockId.BLOCKINFO, BlockId.METADATA, BlockId.VALUE_SYMTAB)
_METADATA_INPUTS = [(0x2820820820 << shift).to_bytes(7, "little")[1:5] for shift in range(8)]
"""The middle of METADATA_INPUT as a record spells it, for each bit at which it can start."""

MIN_BYTES = 1 << 18
"""A smaller module takes too little time and memory for stubs to matter."""
MIN_BYTES_TO_SAMPLE = 1 << 20
REWRITTEN_ENOUGH = 16
"""How many functions with other instructions show that the code differs throughout."""
_LARGE_BODY = 8192
_REWRITTEN_SHARE = 4
"""They must also be one in this many of the functions read so far."""


def equal_bodies(a: ModuleReader, b: ModuleReader) -> set[int]:
    """The functions whose bodies are sure to mean the same on both sides.

    That needs every body to have the same records, and every id to stand for the same node. Of
    those, the bodies that name a string that differs are still read, so that it is reported. The
    readers have read all but the bodies.
    """
    ours, theirs = a.graph, b.graph
    blocks_a, blocks_b = a.module.block.blocks, b.module.block.blocks
    if len(blocks_a) != len(blocks_b) or not all(map(_may_be_equal, blocks_a, blocks_b)):
        return set()
    replaced = replaced_texts(ours, theirs)
    if (
        replaced is None
        or (ours.numbering, ours.globals) != (theirs.numbering, theirs.globals)
        or ours.spelling != theirs.spelling
    ):
        return set()
    strings = {node for node in replaced if ours.shape(node) is STRING}
    if not _only_provenance_uses(ours, strings):
        return set()
    search = _StringSearch(a, strings)
    return {node for node, body in a.bodies.items() if not (strings and search.may_use(body))}


def _may_be_equal(a: Block, b: Block) -> bool:
    """Whether two blocks are equal, as far as their bytes can tell.

    Blocks that hold strings or offsets are judged by the graph that they gave.
    """
    return a.shares_content_with(b) or (a.id == b.id and a.id in _WITH_STRINGS_OR_OFFSETS)


def _only_provenance_uses(graph: Graph, strings: set[int]) -> bool:
    users = compress(graph.labels, map(not_, map(strings.isdisjoint, graph.refs)))
    if any(label[0].record not in _PROVENANCE for label in users):
        return False
    # Only an intrinsic can take a string as an argument, and only if it is declared here.
    types = {
        graph.refs[node][0] for node in graph.globals if graph.names[node] not in _TAKE_NO_STRING
    }
    return all(graph.shape(part) is not METADATA for node in types for part in graph.refs[node])


class _StringSearch:
    """Tells which bodies may use some strings of their module, without decoding their code."""

    def __init__(self, reader: ModuleReader, strings: set[int]) -> None:
        self._reader, self._graph, self._strings = reader, reader.graph, strings
        self._nodes = reader.tables.metadata
        """The module's metadata by operand, which is an id plus one."""
        self._operands = {operand for operand, node in enumerate(self._nodes) if node in strings}
        self._clean: set[int] = set()
        """Nodes that are known not to lead to the strings."""

    def may_use(self, body: Block) -> bool:
        """A body uses metadata in operand bundles, in its own metadata, and in its attachments."""
        data = self._reader.module.data
        if any(data.find(mark, body.start, body.end) >= 0 for mark in _METADATA_INPUTS):
            return True
        head = body.head(unwanted={codes.LOCATION})
        records = [record for block in head.children(BlockId.METADATA) for record in block.records]
        if self._names_one(records):
            return True
        rest = max((block.end for block in head.blocks), default=0)
        blocks = [*head.children(_ATTACHMENTS), *body.find(_ATTACHMENTS, rest)]
        return self._attaches_one(blocks, records)

    def _names_one(self, records: list[Record]) -> bool:
        # The first test is the quick one; the second tells an id from a line number.
        hits = map(not_, map(self._operands.isdisjoint, map(itemgetter(1), records)))
        return any(
            not self._operands.isdisjoint(possible_strings(self._reader.tables.version, *record))
            for record in compress(records, hits)
            if record[0] != codes.LOCATION
        )

    def _attaches_one(self, blocks: list[Block], records: list[Record]) -> bool:
        """Whether an attachment that is not debug info may lead to one, as through a DIFile."""
        attached = {
            (self._reader.tables.kinds.get(kind), target + 1)
            for block in blocks
            for _, operands in block.records
            for kind, target in zip(operands[-2::-2], operands[::-2], strict=False)
        }
        # The locations that a loop lists are debug info.
        pending = [
            (kind == "llvm.loop", n) for kind, n in attached if kind not in DEBUG_ATTACHMENTS
        ]
        if not pending:
            return False
        first, seen, roots = len(self._nodes), set(pending), set()
        starts = list(accumulate(map(_id_count, records), initial=first))
        for may_be_loop, operand in pending:
            if operand >= starts[-1]:
                return True
            if operand < first:
                roots.update(self._as_code(self._nodes[operand], may_be_loop))
                continue
            code, operands = records[bisect_right(starts, operand) - 1]
            if code not in (codes.NODE, codes.DISTINCT_NODE, codes.VALUE, codes.STRINGS):
                return True
            own = may_be_loop and code == codes.DISTINCT_NODE and operands[:1] == [operand]
            for inner in operands[own:] if code in (codes.NODE, codes.DISTINCT_NODE) else ():
                if (
                    not (own and self._is_location(inner, records, starts))
                    and (False, inner) not in seen
                ):
                    seen.add((False, inner))
                    pending.append((False, inner))
        return self._lead_to_one(roots)

    def _is_location(self, operand: int, records: list[Record], starts: list[int]) -> bool:
        if operand < len(self._nodes):
            return self._graph.shape(self._nodes[operand]).record == "LOCATION"
        return (
            operand < starts[-1] and records[bisect_right(starts, operand) - 1][0] == codes.LOCATION
        )

    def _as_code(self, node: int, may_be_loop: bool) -> list[int]:
        graph = self._graph
        if not may_be_loop or not is_loop(graph, node):
            return [node]
        return [ref for ref in graph.refs[node][1:] if graph.shape(ref).record != "LOCATION"]

    def _lead_to_one(self, roots: set[int]) -> bool:
        reached, frontier = set(), roots - self._clean
        while frontier:
            self._reader.tables.budget.check()
            if not self._strings.isdisjoint(frontier):
                return True
            reached |= frontier
            frontier = {ref for node in frontier for ref in self._graph.refs[node]}
            frontier = frontier - reached - self._clean
        self._clean |= reached
        return False


def _id_count(record: Record) -> int:
    """How many ids a record of a function's metadata defines. A run of locations is one record."""
    code, operands = record
    return (
        operands[0]
        if code == codes.STRINGS or (code == codes.LOCATION and len(operands) == 1)
        else 1
    )


def read_shared_bodies(a: ModuleReader, b: ModuleReader) -> None:
    """Reads the bodies that both sides define, as stubs where they agree.

    Where the code proves to differ throughout, it stops, and marks the other bodies as left out.
    """
    size = min(reader.module.block.end - reader.module.block.start for reader in (a, b))
    # Probes are compared along chains of locations, which a stub does not keep.
    if size < MIN_BYTES or a.graph.named_node(codes.PROBES) or b.graph.named_node(codes.PROBES):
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
    constants = ((x, y) for x, y in pairs if a.graph.shape(x).sort is Sort.CONSTANT)
    if any(a.graph.labels[x] != b.graph.labels[y] for x, y in constants):
        return False  # The finding will need the instruction, so a stub would only be read again.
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
