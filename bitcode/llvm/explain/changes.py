"""Describes records that were changed, added, removed or renamed."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import chain, islice, zip_longest
from typing import Any

from bitcode.alignment import align, gaps, moved, pair_equal
from bitcode.comparison import Kind, Row
from bitcode.llvm import spelling
from bitcode.llvm.explain.groups import Groups, Remark, with_context
from bitcode.llvm.explain.printer import Contrast, Printer
from bitcode.llvm.graph import BASIC_BLOCK, DEBUG_LOC, LOOP_ID, NAMED_NODE, NULL, UNKNOWN, Sort
from bitcode.llvm.match.mapping import NodeMapping
from bitcode.llvm.match.verify import Aspect, NodeDifference
from bitcode.llvm.roles import CALLS
from bitcode.llvm.spelling import clip, excerpts, joined

_MAX_CHANGES = 4
_SHORT_LINE = 80
_Change = tuple[str, str | None, str | None]
"""A field's name, if it has one, and its value on each side."""


class ChangeWriter:
    """Puts each difference between nodes into words, and adds it to `groups`.

    `x` is always a node of A, and `y` its counterpart in B.
    """

    def __init__(self, mapping: NodeMapping, a: Printer, b: Printer, groups: Groups) -> None:
        self.mapping = mapping
        self.a, self.b = a, b
        self.groups = groups
        self.contrast = Contrast(mapping, a, b).of
        self._positions = 0
        """Keeps apart the rows of different lists whose operands are permuted."""

    def add(self, difference: NodeDifference) -> None:
        aspect, impact, x, y, attachment, reason = difference
        a, b = self.a.graph, self.b.graph
        record = (a.shape(x) if x else b.shape(y)).record
        add = partial(self.groups.add, reason=reason)
        if aspect is Aspect.CONTENT:
            kind = self._kind(x, y)
            if self._only_lines_differ(x, y):
                record = "SOURCE_LINE"
            elif kind in (Kind.ADDED, Kind.REMOVED):
                record = self._new_debug_item(kind, x, y) or record
            add(kind, impact, record, lambda: self._content(kind, x, y))
        elif aspect is Aspect.PRESENCE:
            add(_presence_kind(x, y), impact, record, lambda: self._presence(x, y))
        elif aspect is Aspect.NAME:
            local = a.shape(x).sort is Sort.LOCAL
            add(Kind.RENAMED, impact, "VALUE_NAME" if local else record, lambda: self._name(x, y))
        elif aspect is Aspect.LOCATION:
            kind = _presence_kind(a.locations.get(x), b.locations.get(y))
            add(kind, impact, "DEBUG_LOC", lambda: self._location(x, y))
        else:
            ours = a.attachments.get(x, {}).get(attachment, [])
            theirs = b.attachments.get(y, {}).get(attachment, [])
            kind = _presence_kind(ours, theirs)
            if ours and sorted(self.mapping.a.partner[node] for node in ours) == sorted(theirs):
                kind = Kind.PERMUTED
            name = "llvm.loop" if attachment == LOOP_ID else attachment
            add(kind, impact, "ATTACHMENT", lambda: self._attachment(x, y, name, ours, theirs))

    def _only_lines_differ(self, x: int, y: int) -> bool:
        """Whether two records differ in their line numbers alone.

        One inserted line moves every kind of debug record below it: that is one finding.
        """
        a, b = self.mapping.a, self.mapping.b
        same_refs = [a.partner[ref] for ref in a.graph.refs[x]] == b.graph.refs[y]
        shifted = a.labels[x] == b.labels[y] and a.graph.labels[x] != b.graph.labels[y]
        return same_refs and shifted

    def _new_debug_item(self, kind: Kind, x: int, y: int) -> str | None:
        """The kind of debug record that a list gained or lost, after which the finding is named."""
        side, node = (self.mapping.b, y) if kind is Kind.ADDED else (self.mapping.a, x)
        shapes = map(side.graph.shape, side.free(side.graph.refs[node]))
        return next((shape.record for shape in shapes if shape.sort is Sort.DEBUG_INFO), None)

    def _kind(self, x: int, y: int) -> Kind:
        a, b = self.a.graph, self.b.graph
        ours: list[Any] = [self.mapping.a.partner[ref] for ref in a.refs[x]]
        theirs: list[Any] = b.refs[y]
        shape = a.shape(x)
        if a.labels[x] != b.labels[y] or ours == theirs or shape.sort is Sort.DEBUG_INFO:
            return Kind.CHANGED
        if shape.record == "INST_PHI":
            # A value belongs with its block: only whole pairs can move.
            ours, theirs = (
                [r[:1]] + [r[n : n + 2] for n in range(1, len(r), 2)] for r in (ours, theirs)
            )
        if sorted(ours) == sorted(theirs):
            return Kind.PERMUTED
        if shape.sort in (Sort.METADATA, Sort.FACT) and len(ours) != len(theirs):
            if set(ours) <= set(theirs) and len(ours) < len(theirs):
                return Kind.ADDED
            if set(theirs) <= set(ours) and len(theirs) < len(ours):
                return Kind.REMOVED
        return Kind.CHANGED

    def note(
        self, x: int, y: int, sentence: str, *rows: Row, names: tuple[str, ...] = ()
    ) -> Remark:
        """Adds the function, the names and the source line that the nodes concern."""
        index, node = (self.a.index, x) if x else (self.b.index, y)
        owner = index.owner(node)
        function = owner if owner in index.graph.bodies else index.function(owner)
        described = index.variable(node) if index.graph.shape(node).sort is Sort.LOCAL else NULL
        about = described or index.callee(node) or owner
        name = index.name(about) if about != function else ""
        if index.graph.shape(owner) is NAMED_NODE:
            name = index.graph.literal(owner, "name")
        location = index.location(owner) or self.b.index.location(y)
        return Remark(
            sentence, rows, (*names, name), index.name(function), location, self.place(x, y)
        )

    def place(self, x: int, y: int) -> str:
        """Where a record is, such as `in main (a.hlsl:5)` or `in !dx.entryPoints`."""
        printer = self.a if x else self.b
        index = printer.index
        node = index.owner(x or y)
        sort = index.graph.shape(node).sort
        if sort in (Sort.FACT, Sort.SUMMARY):
            return index.title(node)
        location = index.location(node) or self.b.index.location(y)
        line = f" ({location.file}:{location.line})" if location else ""
        if sort is Sort.LOCAL:
            return f"{index.spoken_name(index.function(node))}{line}"
        if sort is Sort.DEBUG_INFO:
            return f"{index.graph.shape(node).record} {clip(index.name(node))}".rstrip() + line
        return f"{index.spoken_name(node) or clip(printer.operand(node))}{line}"

    def _content(self, kind: Kind, x: int, y: int) -> Remark:
        row = Row(self.a.line(x), self.b.line(y))
        if kind is Kind.PERMUTED:
            return self._permuted_operands(x, y, row)
        changes = list(islice(chain(self._literals(x, y), self._refs(x, y)), _MAX_CHANGES + 1))
        if self.a.graph.shape(x).record == "TYPE_TARGET":
            changes = [("", *self.contrast(x, y))]
        changes = changes or self._last_resort(x, y)
        what = _sentences(changes) or "the same content, written for another release"
        line, sort = self.a.line(x), self.a.graph.shape(x).sort
        if sort is Sort.LOCAL:
            what += f" in `{clip(line)}`"
        elif sort is Sort.METADATA and (attachment := self.a.index.attachment_kind(x)):
            what += f" in !{attachment.removesuffix(' id')}"
        elif sort is Sort.METADATA and len(line) < _SHORT_LINE:
            what += f" in `{line}`"
        if row.a != row.b and "…" not in line:
            return self.note(x, y, what, row)
        # The lines are cut short, so the fields that differ get rows of their own.
        return self.note(x, y, what, *_rows(row, changes))

    def _last_resort(self, x: int, y: int) -> list[_Change]:
        """Changes of attributes and of stated types, which are shown only if no field differs."""
        a, b, partner = self.a.graph, self.b.graph, self.mapping.a.partner
        stated = zip(a.forward_types.get(x, ()), b.forward_types.get(y, ()), strict=False)
        pairs = [("attributes", a.ref(x, "attributes"), b.ref(y, "attributes"))]
        pairs += [("an operand's type", old, new) for old, new in stated]
        return [(name, *self.contrast(old, new)) for name, old, new in pairs if partner[old] != new]

    def _permuted_operands(self, x: int, y: int, whole: Row) -> Remark:
        if self.a.graph.shape(x).sort is Sort.LOCAL:
            old, new = clip(whole.a or ""), clip(whole.b or "")
            if old == new:
                changes = list(islice(self._refs(x, y), _MAX_CHANGES + 1))
                what = f"operands permuted in `{old}`: {_sentences(changes)}"
                return self.note(x, y, what, *_rows(whole, changes))
            what = f"operands permuted: `{old}` → `{new}`"
            return self.note(x, y, what, whole)
        ours, theirs = self.a.graph.refs[x], self.b.graph.refs[y]
        pairs = pair_equal([self.mapping.a.partner[ref] for ref in ours], theirs)
        out_of_place = moved(pairs)
        start = self._positions
        self._positions += len(ours)
        rows = [
            Row(self.a.operand(ours[i]), self.b.operand(theirs[j]), start + i, start + j, stayed)
            for i, j, stayed in with_context(pairs, out_of_place)
        ]
        items = joined(out_of_place, lambda pair: clip(self.a.operand(ours[pair[0]])), 2)
        return self.note(x, y, f"operands permuted: {items} moved", *rows)

    def _literals(self, x: int, y: int) -> Iterator[_Change]:
        (shape, *ours), (other, *theirs) = self.a.graph.labels[x], self.b.graph.labels[y]
        here, there = self.a.fields(x), self.b.fields(y)
        if shape.sort is Sort.LOCAL and self.a.mnemonic(x) != self.b.mnemonic(y):
            yield "", self.a.mnemonic(x), self.b.mnemonic(y)
            here, there = (
                {k: v for k, v in f.items() if k not in _IN_MNEMONIC} for f in (here, there)
            )
        for name in here | there:
            old, new = here.get(name, 0), there.get(name, 0)
            shown = "" if name == "value" else name
            if isinstance(old, str) and isinstance(new, str) and old != new:
                yield shown, *excerpts(old, new)
            elif (old or 0) != (new or 0):
                before, after = (
                    spelling.literal(shape, name, old),
                    spelling.literal(other, name, new),
                )
                if before == after:
                    before, after = f"{before} (stored as {old})", f"{after} (stored as {new})"
                yield shown, before, after
        rests = zip_longest(ours[len(shape.literals) :], theirs[len(other.literals) :])
        for position, pair in enumerate(rests, len(shape.literals) - (shape is UNKNOWN)):
            if pair[0] != pair[1]:
                old, new = (None if value is None else clip(str(value)) for value in pair)
                if old == new:
                    old, new = excerpts(*map(str, pair))
                yield f"operand {position}", old, new

    def _refs(self, x: int, y: int) -> Iterator[_Change]:
        a, b, partner = self.a.graph, self.b.graph, self.mapping.a.partner
        shape, ours, theirs = a.shape(x), a.refs[x], b.refs[y]
        other = b.shape(y)
        # Releases differ in which fields are references, so fields go by name where they have one.
        if shape.sort in (Sort.DEBUG_INFO, Sort.GLOBAL) or shape is DEBUG_LOC:
            for name in dict.fromkeys(shape.refs + other.refs):
                old, new = a.ref(x, name), b.ref(y, name)
                if partner[old] != new and name != "attributes":
                    yield name, *self.contrast(old, new)
            ours, theirs = ours[len(shape.refs) :], theirs[len(other.refs) :]
        elif shape in CALLS:
            # The attributes have findings of their own.
            ours, theirs = ours[1:], theirs[1:]
        if len(ours) == len(theirs) and shape.sort is Sort.LOCAL:
            same = [(n, n) for n, ref in enumerate(ours) if partner[ref] == theirs[n]]
        else:
            same = align([partner[ref] for ref in ours], theirs)
        for left, right in gaps(same, len(ours), len(theirs)):
            for i, j in zip_longest(left, right):
                if i is None:
                    yield "", None, self.b.operand(theirs[j])
                elif j is None:
                    yield "", self.a.operand(ours[i]), None
                else:
                    yield "", *self.contrast(ours[i], theirs[j])

    def _presence(self, x: int, y: int) -> Remark:
        printer, node = (self.a, x) if x else (self.b, y)
        line, shape = printer.line(node), printer.graph.shape(node)
        side, row = ("A", Row(line, None)) if x else ("B", Row(None, line))
        if shape is BASIC_BLOCK:
            sentence = f"only {side} has the block {printer.operand(node)}"
        elif shape.sort is Sort.LOCAL:
            sentence = f"only {side} has `{clip(line)}`"
        elif shape.sort in (Sort.GLOBAL, Sort.FACT, Sort.SUMMARY):
            noun = f"the {shape.record.lower()} " if shape.sort is Sort.GLOBAL else ""
            sentence = f"only {side} has {noun}{self.place(x, y) or line}"
            return self.note(x, y, sentence, row)._replace(place="")
        else:
            sentence = f"only {side} has {clip(line)}, which nothing uses"
        return self.note(x, y, sentence, row)

    def _name(self, x: int, y: int) -> Remark:
        old, new = self.a.index.name(x), self.b.index.name(y)
        before, after = self.a.operand(x), self.b.operand(y)
        if before == after or "…" in before:
            before, after = excerpts(old, new)
        row = Row(self.a.line(x), self.b.line(y))
        rows = _rows(row, [("", before, after)] if row.a == row.b else [])
        note = self.note(x, y, f"{before} → {after}", *rows, names=(old, new))
        return note if self.a.graph.shape(x).sort is Sort.LOCAL else note._replace(place="")

    def _location(self, x: int, y: int) -> Remark:
        here, there = self.a.graph.locations.get(x, NULL), self.b.graph.locations.get(y, NULL)
        old, new = here and self.a.operand(here), there and self.b.operand(there)
        what = _sentence("location", old or None, new or None)
        changes = []
        if old == new:
            changes = [*self._literals(here, there), *self._refs(here, there)]
            what = f"location {old}: {_sentences(changes)}"
        row = Row(_attached(self.a.line(x), "dbg", old), _attached(self.b.line(y), "dbg", new))
        function = self.a.index.spoken_name(self.a.index.function(x))
        return self.note(x, y, what, *_rows(row, changes))._replace(place=function)

    def _attachment(self, x: int, y: int, kind: str, ours: list[int], theirs: list[int]) -> Remark:
        old, new = joined(ours, self.a.operand), joined(theirs, self.b.operand)
        row = Row(_attached(self.a.line(x), kind, old), _attached(self.b.line(y), kind, new))
        if len(ours) == len(theirs) == 1 or old == new:
            pairs = zip(ours, theirs, strict=False)
            unlike = (pair for pair in pairs if self.mapping.a.partner[pair[0]] != pair[1])
            old, new = self.contrast(*next(unlike, (ours[-1], theirs[-1])))
        change = f"!{kind}", old or None, new or None
        rows = _rows(row, [change] if row.a == row.b else [])
        return self.note(x, y, _sentence(*change), *rows, names=(f"!{kind}",))


_IN_MNEMONIC = ("op", "flags", "predicate", "cc")


def _rows(whole: Row, changes: list[_Change]) -> list[Row]:
    """A record's line, which is only context if it hides the change, and the fields that differ."""
    fields = [Row(_field(name, old), _field(name, new)) for name, old, new in changes]
    return [replace(whole, context=whole.a == whole.b), *fields]


def _presence_kind(in_a: object, in_b: object) -> Kind:
    return Kind.CHANGED if in_a and in_b else Kind.REMOVED if in_a else Kind.ADDED


def _sentences(changes: list[_Change]) -> str:
    shown = list(dict.fromkeys(changes[:_MAX_CHANGES]))
    parts = [_sentence(*change) for change in shown if None not in change]
    for side, lacking in (("A", 2), ("B", 1)):
        if items := [_field(c[0], c[3 - lacking]) for c in shown if c[lacking] is None]:
            parts.append(f"only {side} has {joined(items)}")
    return ", ".join(parts) + ", …" * (len(changes) > _MAX_CHANGES)


def _sentence(name: str, old: str | None, new: str | None) -> str:
    if old is None or new is None:
        return f"only {'B' if old is None else 'A'} has {_field(name, old or new)}"
    return f"{name} {old} → {new}".lstrip()


def _field(name: str, value: str | None) -> str | None:
    return value and f"{name} {value}".lstrip()


def _attached(line: str, kind: str, target: str | int) -> str:
    return f"{line}, !{kind} {target}" if target else line
