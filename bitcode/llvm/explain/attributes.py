"""Reports the attributes that differ, by function and name."""

from dataclasses import replace
from functools import partial

from bitcode.comparison import Impact, Kind, Row
from bitcode.llvm.explain.changes import ChangeWriter
from bitcode.llvm.explain.groups import Note
from bitcode.llvm.explain.printer import Printer, slot_name
from bitcode.llvm.graph import NULL
from bitcode.llvm.resolve.attributes import FUNCTION_SLOT, attributes_of

_MAX_TOPICS = 8
"""This many attributes get a finding each; the rest share one."""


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
        ours, theirs = _spelled(changes.a, list_a), _spelled(changes.b, list_b)
        differing = [key for key in ours | theirs if ours.get(key) != theirs.get(key)]
        for slot, name in differing:
            if name not in self._topics and len(self._topics) < _MAX_TOPICS:
                self._topics.append(name)
            row = Row(ours.get((slot, name)), theirs.get((slot, name)))
            kind = Kind.CHANGED if row.a and row.b else Kind.REMOVED if row.a else Kind.ADDED
            note = partial(self._note, x, y, slot, name, row)
            changes.groups.add(kind, impact, "ATTRIBUTE", note, name * (name in self._topics))
        place = a.shape(x).refs.index("attributes")
        rest_a, rest_b = [partner[ref] for ref in a.refs[x]], b.refs[y][:]
        rest_a[place : place + 1] = rest_b[place : place + 1] = [NULL]
        return bool(differing) and a.labels[x] == b.labels[y] and rest_a == rest_b

    def _note(self, x: int, y: int, slot: int, name: str, row: Row) -> Note:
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
        return replace(changes.note(x, y, what, shown, names=(name.strip('"'),)), place=place)


def _spelled(printer: Printer, attribute_list: int) -> dict[tuple[int, str], str]:
    graph = printer.graph
    return {
        (slot, attribute.name): printer.attribute(attribute, type_node)
        for slot, attribute, type_node in attributes_of(graph, graph.refs[attribute_list])
    }
