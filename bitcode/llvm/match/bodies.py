"""Matches the arguments, blocks, instructions and debug records of two functions."""

from collections.abc import Hashable
from itertools import pairwise

from bitcode.alignment import Pair, align, gaps, in_order, pair_equal, pair_unique
from bitcode.llvm.graph import BASIC_BLOCK, NULL, Body
from bitcode.llvm.match.mapping import (
    Key,
    MatchSide,
    NodeMapping,
    PairingFunction,
    pair_by,
    wording,
)
from bitcode.llvm.roles import CALLEE, CALLS


def match_code(mapping: NodeMapping, body_a: Body, body_b: Body) -> list[int]:
    """Matches all but the debug records, and gives the matched nodes of A."""
    a, b = mapping.a, mapping.b
    for x, y in zip(body_a.arguments, body_b.arguments, strict=False):
        mapping.pair(x, y)
    code_a, code_b = body_a.code(), body_b.code()
    if len(code_a) == len(code_b) and _by_position(a, code_a) == _by_position(b, code_b):
        for x, y in zip(code_a, code_b, strict=True):
            mapping.pair(x, y)
        return code_a
    instructions_a, instructions_b = _instructions(a, code_a), _instructions(b, code_b)
    numbers: dict[Hashable, int] = {}
    values = {a: _value_numbers(a, code_a, numbers), b: _value_numbers(b, code_b, numbers)}
    pair_by(mapping, instructions_a, instructions_b, lambda side, n: values[side][n], pair_unique)
    _fill_gaps(mapping, instructions_a, instructions_b, lambda side, n: values[side][n])
    _fill_gaps(mapping, instructions_a, instructions_b, _content)
    pair_by(mapping, instructions_a, instructions_b, lambda side, n: values[side][n])
    _fill_gaps(mapping, instructions_a, instructions_b, outer_content)
    pair_by(mapping, instructions_a, instructions_b, _content, pair_unique)
    _fill_gaps(mapping, instructions_a, instructions_b, _operation)
    _fill_gaps(mapping, instructions_a, instructions_b, _arguments, _with_another_callee(mapping))
    _match_blocks(mapping, code_a, code_b)
    return [node for node in code_a if a.partner[node] >= 0]


def match_debug(mapping: NodeMapping, body_a: Body, body_b: Body) -> list[int]:
    """Matches debug records, first by content and then by place."""
    a, b = mapping.a, mapping.b
    places = {a: _places(a, body_a), b: _places(b, body_b)}

    def placed(key: Key) -> Key:
        return lambda side, node: (places[side][node], key(side, node))

    matched = []
    for key in (placed(_located), _located, placed(_variable), _variable, placed(_operation)):
        matched += pair_by(mapping, body_a.debug, body_b.debug, key)
    return matched


def _by_position(side: MatchSide, code: list[int]) -> list[object]:
    """What must be equal for instruction n of one function to be instruction n of the other."""
    labels, refs, colour = side.graph.labels, side.graph.refs, side.colour
    position = {node: (index,) for index, node in enumerate(code)}
    return [
        [labels[node] for node in code],
        [position.get(ref) or colour[ref] for node in code for ref in refs[node]],
    ]


def _instructions(side: MatchSide, code: list[int]) -> list[int]:
    return [node for node in code if side.graph.labels[node][0] is not BASIC_BLOCK]


def _value_numbers(
    side: MatchSide, code: list[int], numbers: dict[Hashable, int]
) -> dict[int, Hashable]:
    """Equal for instructions that compute the same from the same, wherever they stand."""
    labels, refs, colour = side.graph.labels, side.graph.refs, side.colour
    known: dict[int, Hashable] = {}
    for node in code:
        key = (labels[node], *[known.get(ref) or colour[ref] for ref in refs[node]])
        known[node] = (numbers.setdefault(key, len(numbers)),)
    return known


def _fill_gaps(
    mapping: NodeMapping,
    nodes_a: list[int],
    nodes_b: list[int],
    key: Key,
    pairing: PairingFunction = align,
) -> None:
    """Aligns the free instructions that lie between the same two matched ones."""
    mapping.budget.check()
    position = {node: index for index, node in enumerate(nodes_b)}
    partner = mapping.a.partner
    pairs = [(i, position[partner[node]]) for i, node in enumerate(nodes_a) if partner[node] >= 0]
    for left, right in gaps(in_order(pairs), len(nodes_a), len(nodes_b)):
        between = nodes_a[left.start : left.stop], nodes_b[right.start : right.stop]
        pair_by(mapping, *between, key, pairing)


def _match_blocks(mapping: NodeMapping, code_a: list[int], code_b: list[int]) -> None:
    """Pairs basic blocks by where their terminators went, or else their other instructions."""
    homes = []
    for side, code in ((mapping.a, code_a), (mapping.b, code_b)):
        home, block = {}, NULL
        for node in code:
            block = node if side.graph.labels[node][0] is BASIC_BLOCK else block
            home[node] = block
        homes.append(home)
    home_a, home_b = homes
    last = [node for node, after in pairwise([*code_a, NULL]) if home_a.get(after) != home_a[node]]
    for node in last + code_a:
        if (other := mapping.a.partner[node]) >= 0:
            mapping.pair(home_a[node], home_b[other])
    blocks = [list(dict.fromkeys(home.values())) for home in homes]
    pair_by(mapping, blocks[0], blocks[1], _operation, pair_equal)


def _places(side: MatchSide, body: Body) -> dict[int, int]:
    """For each debug record, the colour of the next instruction that is matched."""
    debug, place, places = set(body.debug), NULL, {}
    for node in reversed(body.stream):
        if node in debug:
            places[node] = place
        elif side.colour[node] >= 0:
            place = side.colour[node]
    return places


def _content(side: MatchSide, node: int) -> Hashable:
    return side.labels[node], *map(side.colour.__getitem__, side.graph.refs[node])


def outer_content(side: MatchSide, node: int) -> Hashable:
    """An instruction's label and operands, leaving out those that are other instructions."""
    labels = side.graph.labels
    sort = labels[node][0].sort
    outer = [side.colour[ref] for ref in side.graph.refs[node] if labels[ref][0].sort is not sort]
    return labels[node], *outer


def _operation(side: MatchSide, node: int) -> Hashable:
    graph = side.graph
    shape = graph.shape(node)
    return shape.record, side.names.get(graph.refs[node][CALLEE]) if shape in CALLS else None


def _arguments(side: MatchSide, node: int) -> Hashable:
    """Equal for calls that have the same type and arguments, whatever they call."""
    refs = side.graph.refs[node]
    if side.graph.shape(node) not in CALLS:
        return side, node
    return side.graph.shape(node), *[side.colour[ref] for ref in (refs[1], *refs[CALLEE + 1 :])]


def _with_another_callee(mapping: NodeMapping) -> PairingFunction:
    def pairing(ours: list[Hashable], theirs: list[Hashable]) -> list[Pair]:
        pairs = align(ours, theirs)
        # Beside other changes, such as inlined code, the two calls may have nothing in common.
        alone = len(pairs) == len(ours) == len(theirs)
        return pairs if alone else []

    return pairing


def _located(side: MatchSide, node: int) -> Hashable:
    return _content(side, node), _content(side, side.graph.locations.get(node, NULL))


def _variable(side: MatchSide, node: int) -> Hashable:
    graph = side.graph
    described = [ref for ref in graph.refs[node] if graph.shape(ref).record == "LOCAL_VAR"]
    return graph.shape(node).record, *[wording(side, ref) for ref in described]
