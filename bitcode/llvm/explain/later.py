"""Warns of differences that leave the code equal, yet can change what a later step makes of it."""

from collections import defaultdict
from dataclasses import replace

from bitcode.comparison import MAX_ROWS, Finding, Impact, Kind, Row, worst
from bitcode.llvm.explain.groups import Note, few, finding
from bitcode.llvm.explain.printer import Printer
from bitcode.llvm.explain.spelling import clip, joined
from bitcode.llvm.graph import NULL, Graph, Sort, UseList
from bitcode.llvm.match.mapping import NodeMapping
from bitcode.llvm.resolve.attributes import attributes_of

_FULL_DEBUG, _LINE_TABLES = 1, 2
_READ_BY_SAMPLE_PROFILES = frozenset(
    {"DEBUG_LOC", "LEXICAL_BLOCK_FILE", "LOCATION", "SOURCE_LINE", "SUBPROGRAM", "INLINING"}
)


def warned(one: Finding, how: str) -> Finding:
    summary = f"{one.summary}; this can change a later step, as {how}"
    return replace(one, summary=summary, affects_later_steps=True)


def with_later_steps(findings: list[Finding], a: Graph, b: Graph) -> list[Finding]:
    """Marks the findings about debug info that an optimiser or an assembler goes by."""
    if worst(one.impact for one in findings) is not Impact.DEBUG:
        return findings
    if _uses_sample_profile(a):
        how = "a sample profile is matched to the code by lines and discriminators"
        findings = [
            warned(one, how) if one.record in _READ_BY_SAMPLE_PROFILES else one for one in findings
        ]
    if a.triple().startswith("nvptx") and _debugs_ptx(a) != _debugs_ptx(b):
        how = "PTX with debug info names `debug` as its target, which stops ptxas optimising"
        findings = [warned(findings[0], how), *findings[1:]]
    return findings


def _uses_sample_profile(graph: Graph) -> bool:
    attributes = attributes_of(graph, graph.numbering["attribute group", NULL][1])
    return any(attribute.name == '"use-sample-profile"' for _, attribute, _ in attributes)


def _debugs_ptx(graph: Graph) -> bool:
    kinds = {graph.literal(unit, "emissionKind") for unit in graph.named_node("llvm.dbg.cu")}
    return not kinds.isdisjoint((_FULL_DEBUG, _LINE_TABLES))


def moved_uses(mapping: NodeMapping, part: str, *, beside_debug: bool) -> Finding | None:
    """A finding about the values whose uses are recorded in another order, if there are any.

    `beside_debug` leaves out the values whose uses follow from differences in debug calls.
    """
    a, b, partner = mapping.a.graph, mapping.b.graph, mapping.a.partner
    ours, theirs = _by_value(a), _by_value(b)
    values = [
        x
        for x in dict.fromkeys([*ours, *(mapping.b.partner[y] for y in theirs)])
        if x > NULL
        and partner[x] > NULL
        and not (beside_debug and _is_used_by_debug_calls(a, x))
        and _orders(ours[x]) != _orders(theirs[partner[x]])
    ]
    if not values:
        return None
    printer = Printer(a)
    index, notes = printer.index, []
    for x in values[:MAX_ROWS]:
        old, new = ours[x], theirs[partner[x]]
        function = old[0].function if old else max(mapping.b.partner[new[0].function], NULL)
        value = printer.operand(x)
        if a.shape(x).sort is Sort.LOCAL and x not in a.names and index.has_result(x):
            value = f"`{clip(printer.line(x), 80)}`"
        row = Row(f"uses of {value}: {_spelled(old)}", f"uses of {value}: {_spelled(new)}")
        sentence = clip(value) + (f" in {index.spoken_name(function)}" if function else "")
        notes.append(
            Note(sentence, (row,), (index.name(x),), index.name(function), index.location(x))
        )
    where = joined(few(note.sentence for note in notes), most=3)
    summary = f"the recorded order of uses differs for {where}"
    found = finding(Kind.ENCODING, Impact.ENCODING, part, "USELIST", len(values), summary, notes)
    return warned(found, "optimisers and back ends visit uses in that order")


def _is_used_by_debug_calls(graph: Graph, node: int) -> bool:
    """Their callees, and plain constants, whose uses no pass walks: LLVM 21 dropped those lists."""
    plain = graph.shape(node).sort is Sort.CONSTANT and len(graph.refs[node]) == 1
    return plain or node in graph.debug_roots


def _by_value(graph: Graph) -> defaultdict[int, list[UseList]]:
    lists = defaultdict(list)
    for uses in graph.use_lists:
        lists[uses.value].append(uses)
    return lists


def _orders(lists: list[UseList]) -> list[tuple[int, ...]]:
    return [uses.order for uses in lists]


def _spelled(lists: list[UseList]) -> str:
    return "; ".join(f"in the order {joined(uses.order, most=48)}" for uses in lists) or "as read"
