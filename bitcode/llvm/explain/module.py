"""Checks the match between two modules, and reports what is left."""

from bitcode.comparison import Finding, Impact, Kind, worst
from bitcode.llvm.explain.attributes import AttributeChanges
from bitcode.llvm.explain.changes import ChangeWriter
from bitcode.llvm.explain.consumers import Consumers, report_probes
from bitcode.llvm.explain.groups import Groups
from bitcode.llvm.explain.inlining import report_inlining
from bitcode.llvm.explain.later import with_later_steps
from bitcode.llvm.explain.moves import MoveReporter
from bitcode.llvm.explain.printer import Printer
from bitcode.llvm.explain.renaming import report_renaming
from bitcode.llvm.explain.spelling import printable
from bitcode.llvm.graph import Sort
from bitcode.llvm.match.mapping import NodeMapping
from bitcode.llvm.match.reach import Reach
from bitcode.llvm.match.verify import Aspect, NodeDifference, Verifier
from bitcode.text import compare_text

PART = "MODULE"


def explain_mapping(mapping: NodeMapping, reach_a: Reach, reach_b: Reach) -> list[Finding]:
    """Checks the mapping, and reports all that it does not account for."""
    a, b = mapping.a.graph, mapping.b.graph
    code_a, code_b = reach_a.code, reach_b.code
    printers = Printer(a), Printer(b)
    groups = Groups(PART)
    changes = ChangeWriter(mapping, *printers, groups)
    consumers = Consumers(changes, code_a, code_b)
    differences = [*map(consumers.weigh, Verifier(mapping, code_a, code_b).differences())]
    moves = MoveReporter(mapping, *printers, PART).findings(code_a, code_b)

    summaries = {d for d in differences if Sort.SUMMARY in (a.shape(d.a).sort, b.shape(d.b).sort)}
    own = [difference for difference in differences if difference not in summaries]
    # A summary is computed from the code, so it is news only where the code is the same.
    impacts = [one.impact for one in own] + [one.impact for one in moves]
    derived = worst(impacts).rank >= Impact.CODE.rank
    report_inlining(changes, _changed_functions(changes, own))
    if own:
        report_probes(changes)
    _report(changes, report_renaming(changes, own if derived else differences))
    if derived and summaries:
        groups.say(Kind.DERIVED, Impact.ENCODING, "SUMMARY", "the summary follows from the code")
    findings = with_later_steps(groups.findings(), a, b)
    if any(finding.kind in (Kind.ADDED, Kind.REMOVED) for finding in findings):
        # Where records come and go, other ids are to be expected.
        moves = [finding for finding in moves if finding.kind is not Kind.RENUMBERED]
    return findings + moves


def _report(changes: ChangeWriter, differences: list[NodeDifference]) -> None:
    attributes, budget = AttributeChanges(changes), changes.mapping.budget
    rest = []
    for difference in differences:
        budget.check()
        aspect, impact, x, y, *_ = difference
        readable = aspect is Aspect.CONTENT and impact is not Impact.UNKNOWN
        if not readable or not (attributes.add(x, y, impact) or _source(changes, difference)):
            rest.append(difference)
    for difference in rest:
        budget.check()
        changes.add(difference)


def _source(changes: ChangeWriter, difference: NodeDifference) -> bool:
    """Reports an embedded source file as a text diff. True if that says it all."""
    a, b = changes.a.index, changes.b.index
    if a.graph.shape(difference.a).record not in ("NODE", "FILE"):
        return False
    ours, theirs = a.embedded_sources.get(difference.a), b.embedded_sources.get(difference.b)
    if not ours or not theirs:
        return False
    old, new = (
        index.graph.string(text, None)
        .encode(errors="surrogateescape")
        .decode(errors="backslashreplace")
        for index, (_, text) in ((a, ours), (b, theirs))
    )
    name, part = printable(ours[0]), changes.groups.part
    findings = compare_text(
        old, new, part=part, record="SOURCE", name=name, impact=difference.impact
    )
    for finding in findings:
        changes.groups.add_whole(finding)
    return bool(findings) and ours[0] == theirs[0] and a.graph.shape(difference.a).record == "NODE"


def _changed_functions(
    changes: ChangeWriter, differences: list[NodeDifference]
) -> dict[int, Impact]:
    """The functions of A in which instructions or their locations differ, with the worst impact."""
    a, b = changes.a.index, changes.b.index
    functions: dict[int, Impact] = {}
    for aspect, impact, x, y, *_ in differences:
        index, node = (a, x) if x else (b, y)
        if aspect is not Aspect.NAME and index.graph.shape(node).sort is Sort.LOCAL:
            function = a.function(x) if x else changes.mapping.b.partner[b.function(y)]
            if functions.get(function) is not Impact.CODE:
                functions[function] = Impact.DEBUG if impact is Impact.DEBUG else Impact.CODE
    return functions
