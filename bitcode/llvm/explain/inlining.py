"""Reports the callees that one side inlined and the other did not.

The evidence is of three sorts: calls, the call edges of a summary, and `inlinedAt` chains.
"""

from collections import Counter
from dataclasses import dataclass
from functools import partial

from bitcode.comparison import Impact, Kind, Row
from bitcode.llvm.explain.changes import Changes
from bitcode.llvm.explain.groups import Note
from bitcode.llvm.explain.index import Index
from bitcode.llvm.explain.spelling import clip
from bitcode.llvm.graph import NULL, Sort
from bitcode.llvm.resolve.summary import FUNCTION_SUMMARY, call_edges


@dataclass(frozen=True, slots=True)
class _Caller:
    """What one side shows of a function's callees, by name."""

    side: str
    calls: Counter[str]
    edges: set[str]
    inlined: Counter[str] | None
    """None without debug info."""

    def row(self, callee: str) -> str:
        facts = [f"calls of {clip(callee)}: {self.calls[callee]}"]
        if self.inlined is not None:
            facts.append(f"inlined copies: {self.inlined[callee]}")
        if callee in self.edges:
            facts.append("a call edge in the summary")
        return ", ".join(facts)


def report_inlining(changes: Changes, functions: dict[int, Impact]) -> None:
    """`functions` gives the worst difference in each function of A that has one."""
    a, b = changes.a.index, changes.b.index
    defined = {index.name(node) for index in (a, b) for node in index.graph.bodies}
    for x, impact in functions.items():
        y = changes.mapping.a.partner[x]
        if y not in b.graph.bodies:
            continue
        changes.mapping.budget.check()
        ours, theirs = _caller("A", a, x), _caller("B", b, y)
        both_tell = ours.inlined is not None and theirs.inlined is not None
        callees = [*ours.calls, *theirs.calls, *sorted(ours.edges ^ theirs.edges)]
        if both_tell:
            callees += [*(ours.inlined or ()), *(theirs.inlined or ())]
        for callee in dict.fromkeys(callees):
            if sentence := _verdict(clip(a.name(x)), callee, ours, theirs, callee in defined):
                row = Row(ours.row(callee), theirs.row(callee))
                note = partial(Note, sentence, (row,), (callee,), a.name(x), a.location(x))
                changes.groups.add(Kind.CHANGED, impact, "INLINING", note)


def _verdict(caller: str, callee: str, a: _Caller, b: _Caller, defined: bool) -> str | None:
    name = clip(callee)
    for more, fewer in ((a, b), (b, a)):
        copies = [side.inlined[callee] for side in (more, fewer) if side.inlined is not None]
        seen_inlined = len(copies) == 2 and copies[0] < copies[1]
        if more.calls[callee] > fewer.calls[callee] and (defined or seen_inlined):
            often = " more often" if fewer.calls[callee] else ""
            how = "inlined" if seen_inlined else "probably inlined"
            return f"{caller} calls {name}{often} in {more.side}; in {fewer.side} it was {how}"
    for more, fewer in ((a, b), (b, a)):
        if (
            more.edges
            and defined
            and callee in more.edges - fewer.edges
            and not fewer.calls[callee]
        ):
            return f"only {more.side}'s summary has {caller} calling {name}; it may be inlined"
        told = more.inlined is not None and fewer.inlined is not None
        if told and callee in (more.inlined or ()) and callee not in (fewer.inlined or ()):
            return f"{caller} holds code inlined from {name} only in {more.side}"
    return None


def _caller(side: str, index: Index, function: int) -> _Caller:
    graph = index.graph
    stream = graph.bodies[function].stream
    callees = (index.callee(node) for node in stream)
    calls = Counter(index.name(node) for node in callees if graph.shape(node).sort is Sort.GLOBAL)
    summary = graph.facts.get((f"the summary of {index.name(function)}", 0), NULL)
    edges = call_edges(graph, summary) if graph.shape(summary) is FUNCTION_SUMMARY else []
    locations = [location for node in stream if (location := index.debug_location(node))]
    inlined = _inlined(index, locations) if locations else None
    return _Caller(side, calls, {index.name(edge) for edge in edges} - {""}, inlined)


def _inlined(index: Index, locations: list[int]) -> Counter[str]:
    """How many copies of each function the `inlinedAt` chains show: one for each call site."""
    graph = index.graph
    callees: dict[int, int] = {}
    for location in locations:
        while (site := graph.ref(location, "inlinedAt")) and site not in callees:
            callees[site] = index.subprogram(graph.ref(location, "scope"))
            location = site
    return Counter(
        graph.string(graph.ref(callee, "linkageName")) or index.name(callee)
        for callee in callees.values()
        if callee
    )
