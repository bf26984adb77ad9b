"""Reports the attributes that differ, by function and name."""

from functools import partial

from bitcode.comparison import Impact, Kind, Row
from bitcode.llvm.explain.changes import ChangeWriter
from bitcode.llvm.explain.groups import Note
from bitcode.llvm.explain.printer import slot_name
from bitcode.llvm.explain.spelling import excerpts
from bitcode.llvm.graph import NULL, Graph
from bitcode.llvm.resolve.attributes import FUNCTION_SLOT, Attribute, attributes_of

_MAX_TOPICS = 8
"""This many attributes get a finding each; the rest share one."""
_Typed = tuple[Attribute, int]
"""An attribute, and its type if it has one."""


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
