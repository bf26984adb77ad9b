"""Reports the callees that one side inlined and the other did not.

A missing call is no evidence by itself. The callee must be found in the caller: by its name in
`inlinedAt` chains, or else by its operations.
"""

from collections import Counter
from collections.abc import Hashable, Iterator
from functools import partial
from typing import NamedTuple

from bitcode.comparison import Impact, Kind, Row
from bitcode.hashed_names import without_hashes
from bitcode.llvm.explain.changes import ChangeWriter
from bitcode.llvm.explain.groups import Remark
from bitcode.llvm.explain.index import Index
from bitcode.llvm.graph import NULL, Sort
from bitcode.llvm.resolve.summary import call_edges
from bitcode.llvm.resolve.values import FUNCTION_SLOT, attributes_of
from bitcode.llvm.spelling import clip

_MIN_SHARE = 0.6
"""How much of a callee must be found. Optimisers rewrite the rest to suit the arguments."""
_PLUMBING = ("BASIC_BLOCK", "INST_ALLOCA", "INST_BR", "INST_PHI", "INST_RET", "INST_UNREACHABLE")


class _Caller(NamedTuple):
    """What one side shows of a function's callees, by their symbols' names."""

    side: str
    calls: Counter[str]
    edges: set[str]
    has_locations: bool
    inlined: Counter[str]
    inlined_symbols: set[str]
    """The keys of `inlined`, without their hashes."""
    source_names: dict[str, str]
    """Each inlined callee's name in the source. With line tables only, it has no other name."""

    def row(self, callee: str) -> str:
        facts = [f"calls of {clip(callee)}: {self.calls[callee]}"]
        if self.has_locations:
            facts.append(f"inlined copies: {self.inlined[callee]}")
        if callee in self.edges:
            facts.append("a call edge in the summary")
        return ", ".join(facts)


def report_inlining(changes: ChangeWriter, functions: dict[int, Impact]) -> None:
    """Reports each callee that only one side inlined into one of these functions.

    `functions` gives the worst difference in each function of A that has one.
    """
    a, b = changes.a.index, changes.b.index
    if not functions:
        return
    defined = {
        index.name(node)
        for index in (a, b)
        for node in {*index.graph.bodies, *index.graph.left_out}
    }
    bodies = _Bodies(changes)
    for x, impact in functions.items():
        y = changes.mapping.a.partner[x]
        if y not in b.graph.bodies:
            continue
        changes.mapping.budget.check()
        ours, theirs = _caller("A", a, x), _caller("B", b, y)
        verdicts: dict[str, str] = {}
        for evidence in (_calls, _edges, _chains):
            for more, fewer in ((ours, theirs), (theirs, ours)):
                for callee, verdict in evidence(more, fewer, defined):
                    if evidence is _chains:
                        # A lambda's name in the source holds its line; its symbol's does not.
                        found = without_hashes(callee) not in fewer.inlined_symbols
                    else:
                        traced = _traced(callee, more, fewer)
                        found = traced or bodies.was_inlined(callee, x, y, in_a=fewer is ours)
                    if found:
                        verdicts.setdefault(callee, verdict)
        for callee, verdict in verdicts.items():
            rows = (Row(ours.row(callee), theirs.row(callee)),)
            sentence = f"{a.spoken_name(x)} {verdict}"
            note = partial(Remark, sentence, rows, (callee,), a.name(x), a.location(x))
            changes.groups.add(Kind.CHANGED, impact, "INLINING", note)


class _Bodies:
    """Looks for the operations of a callee among those of its caller."""

    def __init__(self, changes: ChangeWriter) -> None:
        self._budget = changes.mapping.budget
        self._indexes = changes.a.index, changes.b.index
        self._sides = changes.mapping.a, changes.mapping.b
        self._defined = [{i.name(node): node for node in i.graph.bodies} for i in self._indexes]
        self._known: dict[tuple[int, int, bool], Counter[Hashable]] = {}

    def was_inlined(self, name: str, x: int, y: int, *, in_a: bool) -> bool:
        """Whether the caller, which is `x` in A and `y` in B, gained the callee on one side."""
        here, there = (0, 1) if in_a else (1, 0)
        callers = x, y
        self._budget.check()
        side, callee = here, self._defined[here].get(name, NULL)
        if called := self._defined[there].get(name, NULL):
            twin = self._sides[there].partner[called]
            # Under another name, the callee may be called as often as before.
            if self._calls(here, callers[here], twin) >= self._calls(there, callers[there], called):
                return False
            side, callee = (
                (here, twin) if twin in self._indexes[here].graph.bodies else (there, called)
            )
        if not callee or (side == here and self._is_noinline(side, callee)):
            return False
        gained = self._operations(here, callers[here]) - self._operations(there, callers[there])
        wanted = self._operations(side, callee, as_callee=True)
        return bool(wanted) and (wanted & gained).total() >= _MIN_SHARE * wanted.total()

    def _calls(self, side: int, caller: int, callee: int) -> int:
        index = self._indexes[side]
        return sum(index.callee(node) == callee for node in index.graph.bodies[caller].stream)

    def _is_noinline(self, side: int, function: int) -> bool:
        graph = self._indexes[side].graph
        attributes = attributes_of(graph, graph.refs[graph.ref(function, "attributes")])
        return any(slot == FUNCTION_SLOT and one.name == "noinline" for slot, one, _ in attributes)

    def _operations(
        self, side: int, function: int, *, as_callee: bool = False
    ) -> Counter[Hashable]:
        """Each instruction's kind, with its constants.

        A caller's also count without them, since inlining turns arguments into constants.
        """
        if (key := (side, function, as_callee)) in self._known:
            return self._known[key]
        index = self._indexes[side]
        graph = index.graph
        found = self._known[key] = Counter[Hashable]()
        for node in graph.bodies[function].code():
            shape, refs = graph.shape(node), graph.refs[node]
            spilled = (
                shape.record in ("INST_LOAD", "INST_STORE")
                and refs[:1]
                and (graph.shape(refs[0]).record == "INST_ALLOCA")
            )
            if shape.record in _PLUMBING or spilled:
                continue
            operation = graph.literal(node, "op"), graph.literal(node, "predicate")
            kind = shape.record, operation, without_hashes(index.name(index.callee(node)))
            constants = [
                graph.labels[ref] for ref in refs if graph.shape(ref).sort is Sort.CONSTANT
            ]
            found.update({(kind, *constants)} if as_callee else {(kind, *constants), (kind,)})
        return found


def _traced(callee: str, more: _Caller, fewer: _Caller) -> bool:
    """Whether debug info shows more inlined copies on the side that has fewer calls."""
    return more.has_locations and fewer.inlined[callee] > more.inlined[callee]


def _calls(more: _Caller, fewer: _Caller, defined: set[str]) -> Iterator[tuple[str, str]]:
    for callee in more.calls - fewer.calls:
        certain = _traced(callee, more, fewer)
        if certain or callee in defined:
            where = f"more often in {more.side}" if fewer.calls[callee] else f"in {more.side}"
            how = "inlined" if certain else "probably inlined"
            yield callee, f"calls {clip(callee)} {where}; in {fewer.side} it was {how}"


def _edges(more: _Caller, fewer: _Caller, defined: set[str]) -> Iterator[tuple[str, str]]:
    for callee in sorted((more.edges - fewer.edges - fewer.calls.keys()) & defined):
        yield callee, f"has a call edge to {clip(callee)} only in {more.side}'s summary"


def _chains(more: _Caller, fewer: _Caller, _: set[str]) -> Iterator[tuple[str, str]]:
    theirs = set(fewer.source_names.values())
    for callee, name in more.source_names.items():
        if fewer.has_locations and name not in theirs:
            yield callee, f"holds code inlined from {clip(name)} only in {more.side}"


def _caller(side: str, index: Index, function: int) -> _Caller:
    graph = index.graph
    stream = graph.bodies[function].stream
    callees = (index.callee(node) for node in stream)
    calls = Counter(index.name(node) for node in callees if graph.shape(node).sort is Sort.GLOBAL)
    edges = {index.name(callee) for callee in call_edges(graph, function)}
    locations = [location for node in stream if (location := index.debug_location(node))]
    names = [
        (graph.string(graph.ref(callee, "linkageName")) or index.name(callee), index.name(callee))
        for callee in _inlined(index, locations)
    ]
    inlined = Counter(symbol for symbol, _ in names)
    symbols = set(map(without_hashes, inlined))
    return _Caller(side, calls, edges, bool(locations), inlined, symbols, dict(names))


def _inlined(index: Index, locations: list[int]) -> list[int]:
    """The subprogram that was inlined at each call site in these locations' chains."""
    graph = index.graph
    callees: dict[int, int] = {}
    for location in locations:
        while (site := graph.ref(location, "inlinedAt")) and site not in callees:
            callees[site] = index.subprogram(graph.ref(location, "scope"))
            location = site
    return [callee for callee in callees.values() if callee != NULL]
