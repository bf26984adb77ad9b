"""Spells two operands that differ so that the reader sees how: never alike."""

from itertools import zip_longest

from bitcode.llvm.explain import spelling
from bitcode.llvm.explain.printer import Printer
from bitcode.llvm.explain.spelling import clip, excerpts
from bitcode.llvm.graph import Sort
from bitcode.llvm.match.mapping import NodeMapping

_MAX_PAIRS = 200
"""How many pairs of nodes are searched for the difference that two look-alikes hide."""


class Contrast:
    def __init__(self, mapping: NodeMapping, a: Printer, b: Printer) -> None:
        self._partner = mapping.a.partner
        self._a, self._b = a, b

    def of(self, x: int, y: int) -> tuple[str, str]:
        """A node of A and one of B, each cut to the place where they differ."""
        if shown := self._on_the_surface(x, y):
            return shown
        a, b = self._a.graph, self._b.graph
        alike = clip(self._a.operand(x))
        queue, seen = [(x, y, "")], {(x, y)}
        for here, there, path in queue:
            if path and (shown := self._on_the_surface(here, there)):
                return f"{alike} with {path} {shown[0]}", f"{alike} with {path} {shown[1]}"
            names = a.shape(here).refs
            for place, pair in enumerate(zip(a.refs[here], b.refs[there], strict=False)):
                if self._partner[pair[0]] != pair[1] and pair not in seen:
                    seen.add(pair)
                    name = names[place] if place < len(names) else ""
                    if len(queue) < _MAX_PAIRS:
                        queue.append((*pair, f"{path} {name or f'operand {place}'}".lstrip()))
        return alike, f"a separate copy of {alike}"

    def _on_the_surface(self, x: int, y: int) -> tuple[str, str] | None:
        """None if the two differ only in the nodes that they lead to, or in their identity."""
        a, b = self._a, self._b
        old, new = a.characters(x), b.characters(y)
        if old is not None and new is not None and old != new:
            return excerpts(old, new)
        (shape, *ours), (other, *theirs) = a.graph.labels[x], b.graph.labels[y]
        if shape.record == other.record == "CST_DATA":
            for position, (here, there) in enumerate(zip(ours, theirs, strict=False)):
                if here != there:
                    return (
                        f"[{position}] = {a.element(x, here)}",
                        f"[{position}] = {b.element(y, there)}",
                    )
        for old, new in ((a.operand(x), b.operand(y)), (a.line(x), b.line(y))):
            if old != new:
                old, new = (old, new) if clip(old, 200) != clip(new, 200) else excerpts(old, new)
                return clip(old, 200), clip(new, 200)
        alike = clip(a.operand(x))
        if shape.sort is Sort.GLOBAL and a.graph.names[x] != b.graph.names.get(y):
            return excerpts(a.graph.names[x], b.graph.names.get(y, ""))
        if shape.record != other.record:
            return f"{alike} ({shape.record})", f"{alike} ({other.record})"
        for position, pair in enumerate(zip_longest(ours, theirs)):
            if pair[0] != pair[1]:
                name = (*shape.literals, f"field {position}")[min(position, len(shape.literals))]
                old, new = (spelling.literal(shape, name, value) for value in pair)
                old, new = (old, new) if old != new else excerpts(*map(str, pair))
                return f"{alike} with {name} {old}", f"{alike} with {name} {new}"
        count_a, count_b = len(a.graph.refs[x]), len(b.graph.refs[y])
        if count_a != count_b:
            return f"{alike} with {count_a} operands", f"{alike} with {count_b} operands"
        return None
