"""Checks the match between two modules, and turns what is left into findings."""

from dataclasses import replace
from functools import partial

from bitcode.comparison import MAX_ROWS, Finding, Impact, Kind, Row, worst
from bitcode.hashed_names import HashOrigin, changed_hashes, hashes_in, without_hashes
from bitcode.llvm.explain.back_ends import Consumers, report_probes, with_later_steps
from bitcode.llvm.explain.changes import ChangeWriter
from bitcode.llvm.explain.groups import Groups, Remark, few, finding
from bitcode.llvm.explain.inlining import report_inlining
from bitcode.llvm.explain.moves import MoveReporter
from bitcode.llvm.explain.printer import Printer, slot_name
from bitcode.llvm.graph import NULL, STRING, Graph, Sort
from bitcode.llvm.match.mapping import NodeMapping
from bitcode.llvm.match.verify import Aspect, NodeDifference, Reach, Verifier
from bitcode.llvm.resolve.module import COMDAT
from bitcode.llvm.resolve.values import FUNCTION_SLOT, Attribute, attributes_of
from bitcode.llvm.spelling import clip, excerpts, joined, printable
from bitcode.text import compare_text
from bitcode.wording import counted

PART = "MODULE"

_MAX_TOPICS = 8
"""This many attributes get a finding each; the rest share one."""
_Typed = tuple[Attribute, int]
"""An attribute, and its type if it has one."""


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
    if any(one.kind in (Kind.ADDED, Kind.REMOVED) for one in findings):
        # Where records come and go, other ids are to be expected.
        moves = [one for one in moves if one.kind is not Kind.RENUMBERED]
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
    for one in findings:
        changes.groups.add_whole(one)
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


class AttributeChanges:
    def __init__(self, changes: ChangeWriter) -> None:
        self.changes = changes
        self._topics: list[str] = []

    def add(self, x: int, y: int, impact: Impact) -> bool:
        """Reports on a changed function or call. True if nothing else about it differs."""
        changes = self.changes
        a, b, partner = changes.a.graph, changes.b.graph, changes.mapping.a.partner
        list_a, list_b = a.ref(x, "attributes"), b.ref(y, "attributes")
        if "attributes" not in a.shape(x).refs or partner[list_a] == list_b:
            return False
        ours, theirs = _by_name(a, list_a), _by_name(b, list_b)
        rows = ((key, self._row(ours.get(key), theirs.get(key))) for key in ours | theirs)
        differing = {key: row for key, row in rows if row.a != row.b}
        for (slot, name), row in differing.items():
            if name not in self._topics and len(self._topics) < _MAX_TOPICS:
                self._topics.append(name)
            kind = Kind.CHANGED if row.a and row.b else Kind.REMOVED if row.a else Kind.ADDED
            note = partial(self._note, x, y, slot, name, row)
            changes.groups.add(kind, impact, "ATTRIBUTE", note, name * (name in self._topics))
        place = a.shape(x).refs.index("attributes")
        rest_a, rest_b = [partner[ref] for ref in a.refs[x]], b.refs[y][:]
        rest_a[place : place + 1] = rest_b[place : place + 1] = [NULL]
        return bool(differing) and a.labels[x] == b.labels[y] and rest_a == rest_b

    def _row(self, ours: _Typed | None, theirs: _Typed | None) -> Row:
        """An attribute on each side. The two read alike only if they are."""
        changes = self.changes
        row = Row(ours and changes.a.attribute(*ours), theirs and changes.b.attribute(*theirs))
        if not ours or not theirs:
            return row
        (name, old, _), (_, new, _) = ours[0], theirs[0]
        hides_the_change = row.a == row.b or "…" in str(row.a)
        if isinstance(old, str) and isinstance(new, str) and old != new and hides_the_change:
            before, after = _unlike_items(old, new)
            return Row(f"{name}={before}", f"{name}={after}")
        return row

    def _note(self, x: int, y: int, slot: int, name: str, row: Row) -> Remark:
        changes = self.changes
        subject = [changes.place(x, y)]
        if callee := changes.a.index.callee(x):
            subject.append(f"call of {changes.a.operand(callee)}")
        if slot != FUNCTION_SLOT:
            subject.append(slot_name(slot))
        place = " / ".join(subject)
        what = f"{row.a} → {row.b}"
        if not (row.a and row.b):
            what = f"only {'A' if row.a else 'B'} has {row.a or row.b}"
        shown = Row(row.a and f"{place}: {row.a}", row.b and f"{place}: {row.b}")
        return changes.note(x, y, what, shown, names=(name.strip('"'),))._replace(place=place)


def _by_name(graph: Graph, attribute_list: int) -> dict[tuple[int, str], _Typed]:
    return {
        (slot, attribute.name): (attribute, type_node)
        for slot, attribute, type_node in attributes_of(graph, graph.refs[attribute_list])
    }


def _unlike_items(old: str, new: str) -> tuple[str, str]:
    """Two long values, such as lists of target features, without the items that both have."""
    shared = set(old.split(",")) & set(new.split(","))
    ours, theirs = (
        ",".join(["…", *(item for item in value.split(",") if item not in shared)])
        for value in (old, new)
    )
    return excerpts(ours, theirs) if shared and ours != theirs else excerpts(old, new)


def report_renaming(
    changes: ChangeWriter, differences: list[NodeDifference]
) -> list[NodeDifference]:
    """Gives the differences that a renaming does not account for."""
    a, b = changes.a.graph, changes.b.graph
    names = {
        one: (a.names[one.a], b.names.get(one.b, ""))
        for one in differences
        if one.aspect is Aspect.NAME and a.shape(one.a).sort is Sort.GLOBAL
    }
    hashed = {
        one: pair
        for one, pair in names.items()
        if without_hashes(pair[0]) == without_hashes(pair[1])
    }
    renamed = set(names.values())
    echoes = [
        one
        for one in (differences if names else ())
        if _is_comdat_of(changes, one, renamed) or (hashed and _differs_in_hash(changes, one))
    ]
    if not (hashed or echoes):
        return differences
    if hashed:
        impact = worst(one.impact for one in (*hashed, *echoes))
        notes = [
            Remark("", (_row(*pair),), pair, pair[0] * (one.a in a.bodies))
            for one, pair in list(hashed.items())[:MAX_ROWS]
        ]
        hashes = list(
            dict.fromkeys(each for pair in hashed.values() for each in changed_hashes(*pair))
        )
        summary = _summary(list(hashed.values()), hashes, len(echoes))
        part = changes.groups.part
        whole = finding(Kind.RENAMED, impact, part, "SYMBOL_NAME", len(hashed), summary, notes)
        clues = few(origin and origin.clue for origin, _, _ in hashes)
        changes.groups.add_whole(replace(whole, clues=tuple(clues)))
    told = {*hashed, *echoes}
    return [one for one in differences if one not in told]


def _is_comdat_of(changes: ChangeWriter, one: NodeDifference, names: set[tuple[str, str]]) -> bool:
    ours, theirs = changes.a.graph.labels[one.a], changes.b.graph.labels[one.b]
    both = ours[0] is theirs[0] is COMDAT
    return both and (ours[1], theirs[1]) in names and ours[2:] == theirs[2:]


def _differs_in_hash(changes: ChangeWriter, one: NodeDifference) -> bool:
    """Whether two strings or comdats differ only in the hashes that matching hid."""
    ours, theirs = changes.mapping.a.labels[one.a], changes.mapping.b.labels[one.b]
    return ours[0] in (STRING, COMDAT) and ours == theirs


def _row(old: str, new: str) -> Row:
    # Most hashes end a name, so a long name loses its middle, unless the hash stands there.
    short = [name if len(name) <= 300 else f"{name[:150]}…{name[-150:]}" for name in (old, new)]
    if short[0] == short[1]:
        short = [" ".join(found for _, found in hashes_in(name)) for name in (old, new)]
    return Row(f"@{short[0][:301]}", f"@{short[1][:301]}")


def _summary(
    names: list[tuple[str, str]], hashes: list[tuple[HashOrigin | None, str, str]], echoes: int
) -> str:
    patterns = list(dict.fromkeys(without_hashes(old) for old, _ in names))
    summary = (
        f"{counted(len(names), 'symbol')} renamed: only the hash differs in"
        f" {joined(patterns, clip, 2)} ({joined(hashes, lambda h: f'{h[1]} → {h[2]}', 1)})"
    )
    if origins := few(origin and origin.words for origin, _, _ in hashes):
        summary += f", which is {' or '.join(origins)}"
    return summary + f"; the same hashes stand in {counted(echoes, 'other record')}" * bool(echoes)
