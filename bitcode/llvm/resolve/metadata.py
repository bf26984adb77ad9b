"""Resolves metadata blocks and attachments, and takes the nodes of loops apart.

`llvm.loop` points at a distinct node that lists itself, two locations if there is debug info, and
the properties. The inliner copies that node only to update the locations, so under -g one loop
node may stand for several.
"""

from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from itertools import accumulate, pairwise
from operator import itemgetter
from typing import NamedTuple

from bitcode.bitstream.bits import spread, vbr6_run
from bitcode.bitstream.blocks import Block
from bitcode.llvm import roles as roles
from bitcode.llvm.graph import LOOP_ID, NAMED_NODE, STRING, Graph, Label, Shape, Sort, text
from bitcode.llvm.resolve.tables import Tables
from bitcode.llvm.roles import Layout, OperandRole, layout, record_name

VALUE = Shape("VALUE", Sort.METADATA, refs=("type", "value"))
NODE = Shape("NODE", Sort.METADATA, editable=True)
DISTINCT_NODE = Shape("DISTINCT_NODE", Sort.METADATA, distinct=True, editable=True)
ARG_LIST = Shape("ARG_LIST", Sort.DEBUG_INFO)

_STRING, _NAME, _KIND, _NAMED_NODE, _GLOBAL_ATTACHMENT = 1, 4, 6, 10, 36
_OFFSETS = (38, 39)
_DEFINES_NO_ID = frozenset(
    {_NAME, _KIND, _NAMED_NODE, roles.STRINGS, _GLOBAL_ATTACHMENT, *_OFFSETS}
)
_MODULE_FLAGS = "llvm.module.flags"
_MAX_HEAD = 32
"""No layout names this many operands, so longer records can share one plan."""

_Picker = Callable[[list[int]], Sequence[int]]

LOOP = Shape("LOOP", Sort.METADATA)
"""A node that we make of a loop's properties, without its identity and its locations."""
_IDENTITY = Shape("LOOP_LOCATIONS", Sort.METADATA, distinct=True, editable=True)
"""What is left of the loop's own node."""
_MAX_DEPTH = 8
"""A property may hold the loop that follows a transformation. Deeper nodes stay as they are."""


class _Plan(NamedTuple):
    """How to take apart the debug info records of one code, length and revision."""

    shape: Shape
    literals: _Picker
    refs: _Picker
    unbiased: int | None
    """The position of the operand that is an id rather than an id plus one."""


def read_metadata(
    tables: Tables, block: Block, function: int, twin: Graph | None = None
) -> list[tuple[list[int], int]]:
    """Reads a METADATA block into the graph.

    Gives the references, and value ids, of the nodes that wrap a value not yet defined.
    `twin` is the graph of a block that differs from this one at most in the text of its leading
    strings, with the same nodes for all ids. The nodes after the strings are then taken from it.
    """
    graph, table = tables.graph, tables.metadata
    strings = {index: _strings(block, index) for index in block.blobs}
    idless = [index for index, record in enumerate(block.records) if record[0] in _DEFINES_NO_ID]
    count = sum(map(len, strings.values())) + len(block.records) - len(idless)
    nodes = range(len(graph.labels), len(graph.labels) + count)
    if count:
        graph.numbering.setdefault(("metadata", function), (len(table) - 1, []))[1].extend(nodes)
    table += nodes
    forward = _read_nodes(tables, block, strings, 1 if twin else None)
    if twin:
        graph.labels += twin.labels[len(graph.labels) : nodes.stop]
        graph.refs += twin.refs[len(graph.refs) : nodes.stop]
    for index in idless:
        if function and index not in strings:
            raise ValueError(function)
        _read_idless(tables, block, index)
    return forward


def _read_nodes(
    tables: Tables, block: Block, strings: dict[int, list[bytes]], stop: int | None
) -> list[tuple[list[int], int]]:
    """Reads the records that define ids, up to the index `stop`."""
    table, values = tables.metadata, tables.values
    labels, refs = tables.graph.labels, tables.graph.refs
    modern = tables.version >= 2
    forward = []
    for index, (code, operands) in enumerate(block.records[:stop]):
        label: Label
        if code in _DEFINES_NO_ID:
            if code == roles.STRINGS:
                labels += [(STRING, string) for string in strings[index]]
                refs += [[]] * len(strings[index])
            continue
        if code == roles.NODE or code == roles.DISTINCT_NODE:
            label = (NODE,) if code == roles.NODE else (DISTINCT_NODE,)
            targets = [table[operand] for operand in operands]
        elif code == roles.VALUE:
            type_id, value = operands
            label, targets = (VALUE,), [tables.types[type_id]]
            if value < len(values):
                targets.append(values[value])
            else:
                forward.append((targets, value))
        elif code == _STRING:
            label, targets = (STRING, bytes(operands)), []
        elif code == roles.ARG_LIST:
            label, targets = (ARG_LIST,), [table[operand + 1] for operand in operands]
        elif operands and (plan := _plan(modern, code, len(operands), operands[0] & 7)):
            shape, literals, picked, unbiased = plan
            label = (shape, *literals(operands))
            if unbiased:
                operands = operands[:]
                operands[unbiased] += 1
            targets = [table[operand] for operand in picked(operands)]
        else:
            label, targets = tables.raw(block, index), []
        labels.append(label)
        refs.append(targets)
    return forward


def possible_strings(version: int, code: int, operands: list[int]) -> Sequence[int]:
    """The operands of a record that could be a string's id plus one."""
    if code in (roles.VALUE, roles.ARG_LIST, _STRING, roles.STRINGS):
        return ()
    plan = _plan(version >= 2, code, len(operands), operands[0] & 7)
    return plan.refs(operands) if plan and not plan.shape.opaque else operands


def attach(tables: Tables, operands: list[int]) -> dict[str, list[int]]:
    """Reads pairs of kind and metadata id. A global may have several of one kind."""
    attached: dict[str, list[int]] = {}
    for kind, target in zip(operands[::2], operands[1::2], strict=True):
        attached.setdefault(tables.kinds[kind], []).append(tables.metadata[target + 1])
    return attached


def read_kinds(tables: Tables, block: Block) -> None:
    for code, operands in block.records:
        if code == _KIND:
            tables.kinds[operands[0]] = text(operands[1:])


def _strings(block: Block, index: int) -> list[bytes]:
    """Splits the blob of a STRINGS record.

    The blob holds the lengths as a bitstream, and from `start` the characters.
    """
    code, (count, start) = block.records[index]
    blob = block.blobs[index]
    if code != roles.STRINGS or start > len(blob):
        raise ValueError(code)
    ends = list(accumulate(vbr6_run(spread(blob, 0, start), 0, count)[0], initial=start))
    if ends[-1] != len(blob):
        raise ValueError(ends[-1])
    return [blob[first:last] for first, last in pairwise(ends)]


def _read_idless(tables: Tables, block: Block, index: int) -> None:
    code, operands = block.records[index]
    if code == _NAME:
        following, targets = block.records[index + 1]
        if following != _NAMED_NODE:
            raise ValueError(following)
        _named_node(tables, text(operands), [tables.metadata[target + 1] for target in targets])
    elif code == _NAMED_NODE and block.records[index - 1][0] != _NAME:
        raise ValueError(code)
    elif code == _GLOBAL_ATTACHMENT:
        tables.attach(tables.values[operands[0]], attach(tables, operands[1:]))
    elif code in _OFFSETS:
        tables.graph.derived.setdefault(record_name(block.id, code), []).append(operands)


def _named_node(tables: Tables, name: str, targets: list[int]) -> None:
    graph = tables.graph
    if name == _MODULE_FLAGS:
        # A flag is a behaviour, a name and a value. The debug flags become a node of their own.
        debug_flags = [
            flag
            for flag in targets
            if len(graph.refs[flag]) == 3
            and graph.string(graph.refs[flag][1]) in roles.DEBUG_MODULE_FLAGS
        ]
        if debug_flags:
            tables.fact(f"the debug flags of !{name}", (NAMED_NODE, name), debug_flags, debug=True)
            taken = set(debug_flags)
            targets = [flag for flag in targets if flag not in taken]
            if not targets:
                return
    debug = name.startswith(roles.PROVENANCE_NODES) or name in roles.PRODUCER_NODES
    tables.fact(f"!{name}", (NAMED_NODE, name), targets, debug=debug)


@lru_cache(maxsize=4096)
def _plan(modern: bool, code: int, length: int, flags: int) -> _Plan | None:
    node = (roles.MODERN if modern else roles.LLVM_3_7).get(code)
    if node is None or flags & node.needs != node.needs:
        return None
    return _make_plan(node, min(length, _MAX_HEAD), flags)


@cache
def _make_plan(node: roles.Node, length: int, flags: int) -> _Plan:
    words = f"revision {node.words} "
    if flags & node.sized_by:
        words = words.replace(" size ", " size:M ").replace(" offset ", " offset:M ")
    known = _layout(node.record, words, bool(flags & 1))
    head = known.head[:length]
    literals = [n for n, role in enumerate(head) if role is OperandRole.LITERAL]
    refs = [n for n, role in enumerate(head) if role is not OperandRole.LITERAL]
    rest = len(head) if length > len(head) else None
    rest_are_refs = OperandRole.M in known.repeat
    return _Plan(
        known.overlong if rest and not known.repeat else known.shape,
        _picker(literals, None if rest_are_refs else rest),
        _picker(refs, rest if rest_are_refs else None),
        head.index(OperandRole.M0) if OperandRole.M0 in head else None,
    )


@cache
def _layout(record: str, words: str, distinct: bool) -> Layout:
    # Expressions are shared by unrelated records, so another one is a change to its user.
    editable = record != "EXPRESSION"
    return layout(record, Sort.DEBUG_INFO, words, distinct=distinct, editable=editable)


def _picker(positions: list[int], rest: int | None) -> _Picker:
    """Picks the operands at `positions`, and all from `rest` on."""
    if len(positions) > 1 and rest is None:
        return itemgetter(*positions)
    return lambda operands: [operands[n] for n in positions] + (operands[rest:] if rest else [])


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
