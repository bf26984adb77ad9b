"""Matches two graphs, from the surest evidence to the weakest, and code before debug info.

A poor match can only make a difference look larger than it is: verify.py trusts none of this.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable
from functools import cache
from itertools import compress, count
from operator import ne

from bitcode.alignment import pair_unique
from bitcode.budget import Budget
from bitcode.hashed_names import HASH, hashes_in, without_hashes
from bitcode.llvm.graph import NULL, STRING, Graph, Label, Shape, Sort, stem, text
from bitcode.llvm.match.bodies import match_code, match_debug, outer_content
from bitcode.llvm.match.mapping import UNMATCHED, MatchSide, NodeMapping, follow, pair_by
from bitcode.llvm.resolve.metadata import VALUE
from bitcode.llvm.resolve.module import COMDAT
from bitcode.llvm.roles import LOCAL_LINKAGES

MAX_ROUNDS = 12
"""What still looks alike after this many rounds is told apart by its use."""

_ELSEWHERE = (Sort.LOCAL, Sort.FACT, Sort.SUMMARY)


def match(a: Graph, b: Graph, code_a: set[int], budget: Budget) -> NodeMapping:
    """Pairs each node of A with its counterpart in B, where it has one.

    `code_a` holds the nodes of A that the program depends on.
    """
    mapping = NodeMapping(a, b, budget)
    if (replaced := replaced_texts(a, b)) is None:
        match_the_rest(mapping, code_a)
        return mapping
    for side in (mapping.a, mapping.b):
        side.partner[:] = side.colour[:] = range(len(a.labels))
        for node in replaced:
            if a.shape(node) is STRING:
                side.partner[node] = side.colour[node] = UNMATCHED
    return mapping


def match_the_rest(mapping: NodeMapping, code_a: set[int]) -> None:
    """Matches the nodes that are still free, including any that the graphs have gained."""
    a, b, partner = mapping.a.graph, mapping.b.graph, mapping.a.partner
    mapping.a.grow()
    mapping.b.grow()
    _hide_hashes(mapping)
    for title, node in a.facts.items():
        if title in b.facts:
            mapping.pair(node, b.facts[title])
    named_a, named_b = ([*graph.globals, *_structs(graph)] for graph in (a, b))
    pair_by(mapping, named_a, named_b, lasting_name, pair_unique)
    _match_files(mapping)
    _ignore_shifted_lines(mapping)
    _match_by_content(mapping)
    if _symbols(a) != _symbols(b):
        # The code differs in any case, so debug info may help to tell local symbols apart.
        for key in (_definition, _declared_at):
            pair_by(mapping, a.globals, b.globals, key, pair_unique)
        # The linker merges structs that have one layout, and the first name that it meets stays.
        _match_by_content(mapping, struct_names=False)
        _match_renamed_definitions(mapping)

    _follow_code(mapping, [node for node in sorted(code_a) if partner[node] >= 0])
    for key in (_name, lasting_name):
        _follow_code(mapping, pair_by(mapping, named_a, named_b, key))

    follow(mapping, [node for node, other in enumerate(partner) if other > NULL], debug=True)
    _match_by_content(mapping)
    for function, body in a.bodies.items():
        if body.debug and partner[function] in b.bodies:
            follow(mapping, match_debug(mapping, body, b.bodies[partner[function]]), debug=True)
    # Nodes that are built on the ones just matched, and any that nothing uses.
    _match_by_content(mapping)
    pair_by(mapping, list(range(len(a.labels))), list(range(len(b.labels))), _look)


def replaced_texts(a: Graph, b: Graph) -> list[int] | None:
    """If node n of A is node n of B, but for some new strings and facts, those; otherwise None."""
    if (a.refs, a.facts, a.attachments, a.locations) != (
        b.refs,
        b.facts,
        b.attachments,
        b.locations,
    ):
        return None
    if any(a.names[node] != b.names.get(node) for node in (*a.globals, *_structs(a))):
        return None
    provenance = a.debug_roots.difference(a.globals)
    replaced = list(compress(count(), map(ne, a.labels, b.labels)))
    for node in replaced:
        shape = a.shape(node)
        if shape is not b.shape(node) or not (shape is STRING or node in provenance):
            return None
    old, new = ({graph.labels[node] for node in replaced} for graph in (a, b))
    return replaced if old.isdisjoint(new) else None


def _follow_code(mapping: NodeMapping, nodes: list[int]) -> None:
    """Matches the code that these matched nodes lead to, with the bodies of functions.

    Matching a call may match a local function, whose body is then matched in turn.
    """
    bodies_a, bodies_b = mapping.a.graph.bodies, mapping.b.graph.bodies
    while nodes:
        functions = [
            node for node in nodes + follow(mapping, nodes, debug=False) if node in bodies_a
        ]
        nodes = []
        for function in functions:
            if (other := mapping.a.partner[function]) in bodies_b:
                mapping.budget.check()
                nodes += match_code(mapping, bodies_a[function], bodies_b[other])


def _match_files(mapping: NodeMapping) -> None:
    """Pairs the FILE nodes by all their strings, then by path, then by file name.

    Nearly all debug info leads to a FILE, whose checksum or folder is often all that changed.
    """
    files = [
        [node for node, label in enumerate(side.graph.labels) if label[0].record == "FILE"]
        for side in (mapping.a, mapping.b)
    ]
    for key in (_strings, _path, _file_name):
        pair_by(mapping, files[0], files[1], key, pair_unique)


def _structs(graph: Graph) -> list[int]:
    _, types = graph.numbering.get(("type", NULL), (0, []))
    return [node for node in types if node in graph.names]


def _name(side: MatchSide, node: int) -> Hashable:
    return side.graph.shape(node).record, side.names[node]


def lasting_name(side: MatchSide, node: int) -> Hashable:
    """A key for a symbol or a struct that stays the same when modules are linked.

    The linker renames structs and local symbols that clash, in the order that it meets them.
    """
    graph = side.graph
    linkage = graph.literal(node, "linkage")
    fixed = linkage is not None and linkage not in LOCAL_LINKAGES
    return graph.shape(node).record, side.names[node] if fixed else stem(side.names[node])


def _symbols(graph: Graph) -> list[str]:
    return [graph.names[node] for node in graph.globals if node not in graph.debug_roots]


def _definition(side: MatchSide, node: int) -> Hashable:
    body = side.graph.bodies.get(node)
    return side.colour[node], *[outer_content(side, part) for part in (body.code() if body else ())]


def _declared_at(side: MatchSide, node: int) -> Hashable:
    graph = side.graph
    described = graph.described_by(node)
    return (
        side.colour[node],
        side.colour[graph.ref(described, "file")],
        graph.literal(described, "line"),
    )


def _strings(side: MatchSide, node: int) -> tuple[str, ...]:
    return tuple(map(side.graph.string, side.graph.refs[node]))


def _path(side: MatchSide, node: int) -> Hashable:
    return _strings(side, node)[:1]


def _file_name(side: MatchSide, node: int) -> Hashable:
    return tuple(path.replace("\\", "/").rpartition("/")[2] for path in _strings(side, node)[:1])


def _look(side: MatchSide, node: int) -> Hashable:
    """Equal only for nodes that content left alike. Instructions have no colour of their own."""
    return side.colour[node] if side.colour[node] < -1 else (side, node)


def _hide_hashes(mapping: NodeMapping) -> None:
    """Lets matching see through the hashes in names that only one side has.

    The names also stand in comdats and in metadata, such as alias scopes and linkage names.
    """
    sides = mapping.a, mapping.b
    hashes: set[str] = set()
    for key in (without_hashes, _unpromoted):
        keys = [
            {node: key(side.names[node]) for node in lone} for side, lone in _lone(mapping, str)
        ]
        shared = set(keys[0].values()).intersection(keys[1].values())
        if not shared:
            continue
        for side, by_node in zip(sides, keys, strict=True):
            renamed = {node: name for node, name in by_node.items() if name in shared}
            hashes.update(found for node in renamed for _, found in hashes_in(side.names[node]))
            side.names = side.names | renamed
    if hashes:
        texts = [{label for label in side.labels if label[0] in (STRING, COMDAT)} for side in sides]
        for side, own, other in zip(sides, texts, reversed(texts), strict=True):
            hidden = {
                label: (label[0], _hidden(label[1], hashes), *label[2:]) for label in own - other
            }
            side.labels = [hidden.get(label, label) for label in side.labels]


def _match_renamed_definitions(mapping: NodeMapping) -> None:
    """Pairs definitions that have unrelated names, where only one on each side has that content."""
    a, b = mapping.a, mapping.b
    free_a, free_b = (
        [node for node in side.free(lone) if _is_defined(side, node)]
        for side, lone in _lone(mapping, stem)
    )
    if not free_a or not free_b:
        return
    pairs = pair_unique([_content(a, x) for x in free_a], [_content(b, y) for y in free_b])
    if not pairs:
        return
    b.names = b.names | {free_b[j]: a.names[free_a[i]] for i, j in pairs}
    for i, j in pairs:
        mapping.pair(free_a[i], free_b[j])
        ours, theirs = a.graph.ref(free_a[i], "comdat"), b.graph.ref(free_b[j], "comdat")
        if ours and theirs:
            mapping.pair(ours, theirs)


def _lone(mapping: NodeMapping, key: Callable[[str], str]) -> list[tuple[MatchSide, list[int]]]:
    """Each side, with its globals whose name has a key that the other side lacks."""
    sides = mapping.a, mapping.b
    keys = [{node: key(side.names[node]) for node in side.graph.globals} for side in sides]
    present = [set(by_node.values()) for by_node in keys]
    return [
        (side, [node for node, name in by_node.items() if name not in other])
        for side, by_node, other in zip(sides, keys, reversed(present), strict=True)
    ]


def _unpromoted(name: str) -> str:
    """The name without hashes and without `.llvm.<hash>`.

    ThinLTO gives a local symbol this suffix only if another module imports it.
    """
    return without_hashes(name).removesuffix(f".llvm.{HASH}")


def _hidden(name: str | bytes, hashes: set[str]) -> Hashable:
    if isinstance(name, str):
        return without_hashes(name)
    # Other hexadecimal strings, such as a file's checksum, are no part of a renaming.
    found = hashes_in(text(name))
    return (
        without_hashes(text(name))
        if any(origin or one in hashes for origin, one in found)
        else name
    )


def _is_defined(side: MatchSide, node: int) -> bool:
    return node in side.graph.bodies or side.graph.ref(node, "initializer") != NULL


def _content(side: MatchSide, node: int) -> Hashable:
    """A definition, in which all the symbols that are still unmatched look alike."""
    graph = side.graph
    body = graph.bodies.get(node)
    parts = [node, *(body.arguments + body.code() if body else ())]
    position = {part: (index,) for index, part in enumerate(parts)}

    def operand(ref: int) -> Hashable:
        shape = graph.shape(ref)
        named = shape is COMDAT or (shape.sort is Sort.GLOBAL and side.partner[ref] < 0)
        return position.get(ref) or (None if named else side.colour[ref])

    return tuple((graph.labels[part], *map(operand, graph.refs[part])) for part in parts)


def _ignore_shifted_lines(mapping: NodeMapping) -> None:
    """Keeps line numbers out of matching when the source has moved.

    After two lines are inserted, the location of line 10 equals one that the other side has for
    its line 8, and matching by content would pair the two.
    """
    ours, theirs = (_positions(side.labels) for side in (mapping.a, mapping.b))
    if ours - theirs and theirs - ours:
        for side in (mapping.a, mapping.b):
            side.labels = [_without_lines(label) for label in side.labels]


def _positions(labels: list[Label]) -> set[Label]:
    """Each record's line, with the field after it, which for most is the column."""
    return {
        (label[0], *label[places[0] : places[0] + 2])
        for label in labels
        if (places := _line_places(label[0]))
    }


def _without_lines(label: Label) -> Label:
    for place in _line_places(label[0]):
        label = (*label[:place], 0, *label[place + 1 :])
    return label


@cache
def _line_places(shape: Shape) -> tuple[int, ...]:
    return tuple(n for n, name in enumerate(shape.literals, 1) if name in ("line", "scopeLine"))


def _match_by_content(mapping: NodeMapping, *, struct_names: bool = True) -> None:
    """Matches nodes by content, refining their colours until they are stable.

    A colour stands for a label and the colours of the references. Colours are numbers handed out by
    a dictionary, so they cannot collide. Nodes without an identity are coloured from the leaves up
    in one pass; distinct nodes, which cut the cycles, see one step further in each round.
    """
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
