"""Reports the callees that one side inlined and the other did not.

The evidence is of three sorts: calls, the call edges of a summary, and `inlinedAt` chains.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from bitcode.comparison import Impact, Kind, Row
from bitcode.llvm.explain.changes import ChangeWriter
from bitcode.llvm.explain.groups import Note
from bitcode.llvm.explain.index import Index
from bitcode.llvm.explain.spelling import clip
from bitcode.llvm.graph import NULL, Sort
from bitcode.llvm.resolve.summary import call_edges


@dataclass(frozen=True, slots=True)
class _Caller:
    """What one side shows of a function's callees, by their symbols' names."""

    side: str
    calls: Counter[str]
    edges: set[str]
    has_locations: bool
    inlined: Counter[str]
    source_names: dict[str, str]
    """Of the inlined callees. Line tables alone hold no other name."""

    def row(self, callee: str) -> str:
        facts = [f"calls of {clip(callee)}: {self.calls[callee]}"]
        if self.has_locations:
            facts.append(f"inlined copies: {self.inlined[callee]}")
        if callee in self.edges:
            facts.append("a call edge in the summary")
        return ", ".join(facts)


def report_inlining(changes: ChangeWriter, functions: dict[int, Impact]) -> None:
    """`functions` gives the worst difference in each function of A that has one."""
    a, b = changes.a.index, changes.b.index
    defined = {index.name(node) for index in (a, b) for node in index.graph.bodies}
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
                    verdicts.setdefault(callee, verdict)
        for callee, verdict in verdicts.items():
            rows = (Row(ours.row(callee), theirs.row(callee)),)
            sentence = f"{a.spoken_name(x)} {verdict}"
            note = partial(Note, sentence, rows, (callee,), a.name(x), a.location(x))
            changes.groups.add(Kind.CHANGED, impact, "INLINING", note)


def _calls(more: _Caller, fewer: _Caller, defined: set[str]) -> Iterator[tuple[str, str]]:
    for callee in more.calls - fewer.calls:
        certain = more.has_locations and fewer.inlined[callee] > more.inlined[callee]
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
    return _Caller(side, calls, edges, bool(locations), inlined, dict(names))


def _inlined(index: Index, locations: list[int]) -> list[int]:
    """The subprogram that was inlined at each call site in these locations' chains."""
    graph = index.graph
    callees: dict[int, int] = {}
    for location in locations:
        while (site := graph.ref(location, "inlinedAt")) and site not in callees:
            callees[site] = index.subprogram(graph.ref(location, "scope"))
            location = site
    return [callee for callee in callees.values() if callee != NULL]
