"""Prints nodes so that they read like textual IR.

A reference is printed in place, to a fixed depth, because an id would mean nothing to the reader.
"""

from collections.abc import Callable, Sequence
from itertools import islice, zip_longest
from typing import Any

from bitcode.llvm import spelling
from bitcode.llvm.explain.index import Index
from bitcode.llvm.graph import (
    BASIC_BLOCK,
    DEBUG_LOC,
    NAMED_NODE,
    NULL,
    STRING,
    UNKNOWN,
    Graph,
    Sort,
    signed,
    text,
)
from bitcode.llvm.match.mapping import NodeMapping
from bitcode.llvm.resolve.metadata import VALUE
from bitcode.llvm.resolve.values import FUNCTION_SLOT, LIST, Attribute, attributes_of
from bitcode.llvm.roles import CALLEE, CALLS, CONSTANTS
from bitcode.llvm.spelling import clip, excerpts, joined, quoted

MAX_LINE = 400
_DEPTH = 3
_MAX_OPERAND = 240
_SILENT_FIELDS = frozenset({"revision", "op", "predicate", "count", "clauses", "partition_size"})
_GEP_WITH_INDEX = CONSTANTS[24].shape
"""Before LLVM 19, `inrange` marked one operand, whose number is above the `inbounds` bit."""
_TYPE_FORMS = {
    "TYPE_INTEGER": "i{0}",
    "TYPE_ARRAY": "[{0} x {types}]",
    "TYPE_VECTOR": "<{0} x {types}>",
    "TYPE_STRUCT_ANON": "{{ {types} }}",
    "TYPE_STRUCT_NAMED": "{{ {types} }}",
    "TYPE_POINTER": "{types}{space}*",
    "TYPE_OPAQUE_POINTER": "ptr{space}",
}

_BOOLEANS = {"i1 0": "i1 false", "i1 -1": "i1 true"}
_ZEROS = {
    "TYPE_INTEGER": "0",
    "TYPE_HALF": "0.0",
    "TYPE_FLOAT": "0.0",
    "TYPE_DOUBLE": "0.0",
    "TYPE_POINTER": "null",
    "TYPE_OPAQUE_POINTER": "null",
}
_PRINTED_ORDER: dict[str, Sequence[int]] = {
    "INST_ALLOCA": (0, 2),
    "INST_BR": (2, 0, 1),
    "INST_LOAD": (1, 0),
    "INST_LOADATOMIC": (1, 0),
    "INST_STORE": (1, 0),
    "INST_STOREATOMIC": (1, 0),
    "INST_VSELECT": (2, 0, 1),
}
"""Where textual IR gives the operands in another order than the record."""
_MAX_PAIRS = 200
"""How many pairs of nodes are searched for the difference that two look-alikes hide."""


class Printer:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.index = Index(graph)
        self._lines: dict[int, str] = {}
        self._operands: dict[tuple[int, int], str] = {}

    def operand(self, node: int, depth: int = _DEPTH) -> str:
        """A node as it appears in the line of another."""
        if node == NULL:
            return "null"
        if (node, depth) not in self._operands:
            spell = _BY_SORT.get(self.graph.shape(node).sort, Printer._plain)
            self._operands[node, depth] = clip(spell(self, node, depth), _MAX_OPERAND)
        return self._operands[node, depth]

    def line(self, node: int) -> str:
        """A node's own line."""
        if node not in self._lines:
            self._lines[node] = self._line(node)
        return self._lines[node]

    def _line(self, node: int) -> str:
        graph = self.graph
        shape = graph.shape(node)
        if shape is BASIC_BLOCK:
            line = f"{self.operand(node)[1:]}:"
        elif shape.sort is Sort.LOCAL and shape is not DEBUG_LOC:
            line = self._instruction(node)
        elif shape.sort is Sort.GLOBAL:
            line = f"{self.operand(node)} = {shape.record.lower()} {self._fields(node)}"
        elif shape.sort is Sort.TYPE and shape.distinct:
            line = f"{self.operand(node)} = type {self._type_body(node, _DEPTH)}"
        elif shape.sort is Sort.DEBUG_INFO and shape.refs:
            line = f"{'distinct ' * shape.distinct}{self._class(node)}({self._fields(node)})"
        else:
            line = self.operand(node)
        return clip(line, MAX_LINE)

    def fields(self, node: int) -> dict[str, Any]:
        """The named literals."""
        shape, *values = self.graph.labels[node]
        return dict(zip(shape.literals, values, strict=False))

    def attribute(self, attribute: Attribute, type_node: int) -> str:
        name, value, typed = attribute
        if typed:
            return f"{name}({self.operand(type_node)})"
        if isinstance(value, str):
            return f"{name}={quoted(value)}"
        if name == "range" and value:
            return f"{name}(i{value[0]} {joined(value[1:])})"
        if len(value) == 1:
            return f"{name}({spelling.attribute_value(name, value[0])})"
        return f"{name}({joined(value)})" if value else name

    def characters(self, node: int) -> str | None:
        """The text of a metadata string or a string constant."""
        shape, *values = self.graph.labels[node]
        if shape is STRING:
            return text(values[0])
        textual = shape.record in ("CST_STRING", "CST_CSTRING")
        return text([value & 255 for value in values]) if textual else None

    def _all(self, nodes: list[int], depth: int) -> str:
        if depth <= 0 and nodes:
            return "…"
        return joined(nodes, lambda node: self.operand(node, depth - 1))

    def _fields(self, node: int, *, refs: bool = True) -> str:
        """The fields that are not zero or null."""
        shape = self.graph.shape(node)
        pairs = [
            f"{name}: {self.operand(ref, _DEPTH - 1)}"
            for name, ref in zip(shape.refs, self.graph.refs[node], strict=False)
            if ref and refs and name != "attributes"
        ]
        pairs += [
            f"{name}: {spelling.literal(shape, name, value)}".removesuffix(": yes")
            for name, value in self.fields(node).items()
            if value and name not in _SILENT_FIELDS
        ]
        if rest := self.graph.labels[node][1 + len(shape.literals) :]:
            pairs.append(f"[{joined(rest)}]")
        if attributes := self.graph.ref(node, "attributes"):
            pairs.append(self.operand(attributes))
        return ", ".join(pairs)

    def _plain(self, node: int, depth: int) -> str:
        shape, values = self.graph.shape(node), self.graph.labels[node][1:]
        if shape is NAMED_NODE:
            return f"!{values[0]} = !{{{self._all(self.graph.refs[node], depth + 1)}}}"
        if shape is UNKNOWN:
            return f"{values[0]} [{joined(values[1:], lambda value: clip(str(value)), 32)}]"
        if shape.literals == ("value",):
            spelled = joined(values, lambda value: spelling.literal(shape, "", value))
            return f"{shape.record.lower()} = {spelled}"
        parts = self._all(self.graph.refs[node], depth), self._fields(node, refs=False)
        return f"{shape.record.lower()}({', '.join(filter(None, parts))})"

    def _type(self, node: int, depth: int) -> str:
        name = self.graph.names.get(node)
        named = name and self.graph.shape(node).record != "TYPE_TARGET"
        return f"%{name}" if named else self._type_body(node, depth)

    def _type_body(self, node: int, depth: int) -> str:
        shape, values = self.graph.shape(node), self.graph.labels[node][1:]
        refs = self.graph.refs[node]
        if shape.record == "TYPE_FUNCTION":
            rest = ", ..." if values[:1] == (1,) else ""
            return f"{self._all(refs[:1], depth)} ({self._all(refs[1:], depth)}{rest})"
        if shape.record == "TYPE_TARGET":
            parameters = quoted(self.graph.names[node]), self._all(refs, depth), joined(values[1:])
            return f"target({', '.join(filter(None, parameters))})"
        if shape.record not in _TYPE_FORMS:
            return shape.record.removeprefix("TYPE_").lower()
        first = values[0] if values else 0
        space = f" addrspace({first})" if first else ""
        count = f"vscale x {first}" if self.graph.literal(node, "scalable") else first
        body = _TYPE_FORMS[shape.record].format(count, types=self._all(refs, depth), space=space)
        return f"<{body}>" if self.graph.literal(node, "packed") else body

    def _attributes(self, node: int, depth: int) -> str:
        groups = self.graph.refs[node] if self.graph.shape(node) is LIST else [node]
        items = [
            self.attribute(attribute, type_node)
            + ("" if slot == FUNCTION_SLOT else f" on {slot_name(slot)}")
            for slot, attribute, type_node in islice(attributes_of(self.graph, groups), 64)
        ]
        return f"{{{joined(items)}}}"

    def _global(self, node: int, depth: int) -> str:
        return f"@{self.graph.names[node] or '<unnamed>'}"

    def _constant(self, node: int, depth: int) -> str:
        shape, *values = self.graph.labels[node]
        if shape.record == "COMDAT":
            return f"${clip(values[0])} {spelling.literal(shape, 'selection', values[-1])}"
        if not shape.record.startswith("CST_"):
            return f"{shape.record.lower()}({joined(values)})"
        type_node, *refs = self.graph.refs[node]
        if (characters := self.characters(node)) is not None:
            return f"c{quoted(characters)}"
        kind = shape.record.removeprefix("CST_")
        if kind == "INLINEASM":
            return spelling.inline_assembly(values)
        if kind == "BLOCKADDRESS" and values:
            return f"blockaddress({self.operand(refs[-1])}, {self._block(refs[-1], values[0])})"
        if kind == "AGGREGATE":
            return f"[{self._all(refs, depth)}]"
        if kind == "DATA":
            body = f"[{joined(values, lambda bits: self.element(node, bits))}]"
        elif refs:
            operands = self._all(self._values(refs), depth)
            if kind == "CAST":
                operands += f" to {self.operand(type_node)}"
            elif kind.endswith("GEP") and len(refs) % 2:
                operands = f"{self.operand(refs[0])}, {operands}"
            return f"{self.mnemonic(node)} ({operands})"
        elif kind == "NULL":
            body = _ZEROS.get(self.graph.shape(type_node).record, "zeroinitializer")
        elif kind == "FLOAT":
            body = joined(
                values, lambda bits: spelling.real(self.graph.shape(type_node).record, bits)
            )
        else:
            body = joined(values, lambda value: str(signed(value))) or kind.lower()
        spelled = f"{self.operand(type_node)} {body}"
        return _BOOLEANS.get(spelled, spelled)

    def _block(self, function: int, number: int) -> str:
        stream = self.graph.bodies[function].stream if function in self.graph.bodies else []
        blocks = [node for node in stream if self.graph.shape(node) is BASIC_BLOCK]
        return self.operand(blocks[number]) if number < len(blocks) else f"block {number}"

    def element(self, data: int, bits: int) -> str:
        """One element of an array or vector of numbers."""
        graph = self.graph
        element = graph.shape(graph.ref(graph.refs[data][0], "element")).record
        return str(bits) if element == "TYPE_INTEGER" else spelling.real(element, bits)

    def _metadata(self, node: int, depth: int) -> str:
        shape, refs = self.graph.shape(node), self.graph.refs[node]
        if shape is STRING:
            return f"!{quoted(self.graph.string(node))}"
        if shape is VALUE:
            return self.operand(refs[-1], depth)
        if shape.distinct and refs[:1] == [node]:
            return f"distinct !{{self, {self._all(refs[1:], depth)}}}".replace(", }", "}")
        return f"{'distinct ' * shape.distinct}!{{{self._all(refs, depth)}}}"

    def _class(self, node: int) -> str:
        return f"!DI{self.graph.shape(node).record.title().replace('_', '')}"

    def _debug_info(self, node: int, depth: int) -> str:
        graph = self.graph
        if graph.shape(node).record == "LOCATION":
            return self._position(node, depth)
        if name := self.index.name(node):
            # Inlining gives each function a variable of its own for one static global.
            local = graph.shape(node).record == "LOCAL_VAR"
            home = local and self.index.name(self.index.subprogram(graph.ref(node, "scope")))
            return f"{self._class(node)}({quoted(name)}{f' in {home}' if home else ''})"
        if line := graph.literal(node, "line"):
            return f"{self._class(node)}(line: {line})"
        refs = [ref for ref in graph.refs[node] if ref]
        inside = self._all(refs[:3], min(depth, 1)) if refs else joined(graph.labels[node][2:])
        return f"{self._class(node)}({inside})"

    def _position(self, node: int, depth: int) -> str:
        graph = self.graph
        scope = graph.ref(node, "scope")
        file = self.index.name(graph.ref(scope, "file")) or "?"
        position = f"{file}:{graph.literal(node, 'line')}:{graph.literal(node, 'column')}"
        if not (site := graph.ref(node, "inlinedAt")):
            return position
        inlined = self.index.name(self.index.subprogram(scope))
        return f"{position} in {inlined} inlined at {self._all([site], min(depth, 2))}"

    def _local(self, node: int, depth: int) -> str:
        if self.graph.shape(node) is DEBUG_LOC:
            return self._position(node, depth)
        return f"%{self.graph.names.get(node) or self.index.slot(node)}"

    def _values(self, refs: list[int]) -> list[int]:
        return [ref for ref in refs if self.graph.shape(ref).sort is not Sort.TYPE]

    def mnemonic(self, node: int) -> str:
        kind = self.graph.shape(node).record.partition("_")[2]
        fields = self.fields(node)
        op, flags = fields.get("op", 0), fields.get("flags", 0)
        flag_names = spelling.FAST_MATH
        if kind == "BINOP" and self.index.is_float(node):
            name = spelling.FLOAT_OPERATIONS.get(op, f"op{op}")
        elif kind == "BINOP":
            name = spelling.INTEGER_OPERATIONS.get(op, f"op{op}")
            flag_names = spelling.INTEGER_FLAGS.get(name, {0: "exact"})
        elif kind == "CAST":
            name = spelling.CASTS.get(op, f"cast{op}")
            flag_names = spelling.INTEGER_FLAGS.get(name, flag_names)
        elif "predicate" in fields:
            predicate = fields["predicate"]
            name = f"{'fi'[predicate >= 32]}cmp {spelling.PREDICATES.get(predicate, predicate)}"
            flag_names = {0: "samesign"} if predicate >= 32 else flag_names
        elif kind == "ATOMICRMW":
            name = f"atomicrmw {spelling.ATOMIC_OPERATIONS.get(op, op)}"
        elif "cc" in fields:
            before, after = spelling.call(kind, fields["cc"])
            return " ".join([*before, kind.lower(), *_flags(flag_names, flags), *after])
        elif self.graph.shape(node) is _GEP_WITH_INDEX:
            return f"getelementptr{' inbounds' * (flags & 1)} inrange(operand {flags >> 1})"
        else:
            name = spelling.MNEMONICS.get(kind, kind.lower())
            flag_names = spelling.GEP_FLAGS if kind == "GEP" else flag_names
        spelled = " ".join([name, *_flags(flag_names, flags)])
        if "high" in fields:
            return f"{spelled} inrange({signed(fields['low'])}, {signed(fields['high'])})"
        return spelled

    def _instruction(self, node: int) -> str:
        graph = self.graph
        shape, refs = graph.shape(node), graph.refs[node]
        if shape.record.startswith("DEBUG_RECORD_"):
            name = shape.record.removeprefix("DEBUG_RECORD_").removesuffix("_SIMPLE").lower()
            return f"#dbg_{name}({self._all(refs[3:4] + refs[1:3] + refs[4:] + refs[:1], _DEPTH)})"
        fields = self.fields(node)
        if shape in CALLS:
            result = self._all(graph.refs[refs[1]][:1], _DEPTH)
            target = f"{self.operand(refs[CALLEE])}({self._all(refs[CALLEE + 1 :], _DEPTH)})"
            line = f"{self.mnemonic(node)} {result} {target}"
        elif shape.record == "INST_PHI":
            incoming = [refs[n : n + 2] for n in range(1, len(refs), 2)]
            edges = joined(incoming, lambda edge: f"[{self._all(edge, _DEPTH)}]")
            line = f"{self.mnemonic(node)} {self._all(refs[:1], _DEPTH)} {edges}"
        else:
            order = _PRINTED_ORDER.get(shape.record, range(len(refs)))
            operands = [self.operand(refs[n]) for n in order[:64] if n < len(refs)]
            operands += [
                f"{name} {spelling.literal(shape, name, value)}".removesuffix(" yes")
                for name, value in fields.items()
                if value and name != "flags" and name not in _SILENT_FIELDS
            ]
            operands += map(str, graph.labels[node][1 + len(shape.literals) :][:64])
            joint = " to " if shape.record == "INST_CAST" else ", "
            line = f"{self.mnemonic(node)} {joined(operands).replace(', ', joint, 1)}".rstrip()
        return f"{self.operand(node)} = {line}" if self.index.has_result(node) else line


def _flags(names: dict[int, str], bits: int) -> list[str]:
    all_fast = names is spelling.FAST_MATH and bits in spelling.ALL_FAST_MATH
    return ["fast"] if all_fast else spelling.flags(names, bits)


def slot_name(slot: int) -> str:
    return f"parameter {slot}" if slot else "the result"


_BY_SORT: dict[Sort, Callable[[Printer, int, int], str]] = {
    Sort.TYPE: Printer._type,
    Sort.ATTRIBUTES: Printer._attributes,
    Sort.CONSTANT: Printer._constant,
    Sort.GLOBAL: Printer._global,
    Sort.METADATA: Printer._metadata,
    Sort.DEBUG_INFO: Printer._debug_info,
    Sort.LOCAL: Printer._local,
}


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
