"""Pairs symbols whose names differ: by the name without its hash, or else by content."""

from collections.abc import Callable, Hashable

from bitcode.alignment import pair_unique
from bitcode.hashed_names import HASH, hashes_in, without_hashes
from bitcode.llvm.graph import NULL, STRING, Sort, stem, text
from bitcode.llvm.match.mapping import MatchSide, NodeMapping
from bitcode.llvm.resolve.module import COMDAT


def hide_hashes(mapping: NodeMapping) -> None:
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


def match_renamed_definitions(mapping: NodeMapping) -> None:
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
