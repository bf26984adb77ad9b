"""Resolves types, constants and attributes."""

from collections.abc import Iterator
from itertools import islice, takewhile
from typing import NamedTuple

from bitcode.bitstream.blocks import Block
from bitcode.errors import MalformedError
from bitcode.llvm.graph import NULL, Graph, Label, Shape, Sort, signed, text
from bitcode.llvm.resolve.tables import UNFIT, Tables
from bitcode.llvm.roles import CONSTANTS, TYPES, UNTYPED_GEPS, OperandRole
from bitcode.llvm.spelling import ATTRIBUTES

_NUMENTRY, _STRUCT_NAME, _TARGET_TYPE = 1, 19, 26
_SETTYPE = 1
_I32 = (TYPES[7].shape, 32)

_Pending = dict[int, tuple[Label, list[int]]]
"""Constants by value id. In their references, `~id` stands for a value yet to be looked up."""

GROUP = Shape("ATTRIBUTE_GROUP", Sort.ATTRIBUTES, ("slot",))
"""Its further literals are Attributes; its references, the types of those that have one."""
LIST = Shape("ATTRIBUTE_LIST", Sort.ATTRIBUTES)
FUNCTION_SLOT = 0xFFFFFFFF
_GROUP_ENTRY, _LIST_ENTRY = 3, 2
_FLAG, _INTEGER, _, _KEY, _KEY_AND_VALUE, _NO_TYPE, _TYPE, _RANGE, _RANGES = range(9)


def read_types(tables: Tables, block: Block) -> None:
    graph, types = tables.graph, tables.types
    count = sum(code not in (_NUMENTRY, _STRUCT_NAME) for code, _ in block.records)
    types += range(len(graph.labels), len(graph.labels) + count)
    name = ""
    for index, (code, operands) in enumerate(block.records):
        if code == _NUMENTRY:
            if operands != [count]:
                raise MalformedError("the type table is not the size that it says", block.start)
        elif code == _STRUCT_NAME:
            name = text(operands)
        elif code not in TYPES:
            graph.add(tables.raw(block, index), [])
        else:
            label, roles = tables.roles(TYPES[code], len(operands))
            refs = []
            parameters = range(1, 1 + operands[0]) if code == _TARGET_TYPE else ()
            for position, (operand, role) in enumerate(zip(operands, roles, strict=False)):
                if role is OperandRole.T or position in parameters:
                    refs.append(types[operand])
                else:
                    label.append(operand)
            node = graph.add(tuple(label), refs)
            if label[0].distinct:
                graph.names[node], name = name, ""
    tables.i32 = next((n for n, node in enumerate(types) if graph.labels[node] == _I32), len(types))
    graph.numbering["type", NULL] = (0, types)


def read_constants(tables: Tables, block: Block, function: int) -> None:
    values, first = tables.values, len(tables.values)
    pending: _Pending = {}
    type_id = tables.i32
    for index, (code, operands) in enumerate(block.records):
        if code == _SETTYPE:
            (type_id,) = operands
            continue
        if code not in CONSTANTS:
            values.append(tables.graph.add(tables.raw(block, index), [tables.types[type_id]]))
            continue
        untyped = code in UNTYPED_GEPS and len(operands) % 2 == 0
        layout = (UNTYPED_GEPS if untyped else CONSTANTS)[code]
        label, roles = tables.roles(layout, len(operands) + 1)
        refs = []
        for operand, role in zip((type_id, *operands), roles, strict=False):
            if role is OperandRole.LITERAL:
                label.append(operand)
            else:
                refs.append(tables.types[operand] if role is OperandRole.T else ~operand)
        if min(refs) < 0:
            pending[len(values)] = (tuple(label), refs)
            values.append(NULL)
        else:
            values.append(tables.shared(tuple(label), refs))
    _finish(tables, pending, block)
    tables.graph.numbering["constant", function] = (first, values[first:])


def _finish(tables: Tables, pending: _Pending, block: Block) -> None:
    """Makes the constants that are built from others, each after its operands."""
    values = tables.values
    opened = set()
    stack = list(reversed(pending))
    while stack:
        value = stack[-1]
        if value not in pending:
            stack.pop()
            continue
        label, refs = pending[value]
        waiting = [~ref for ref in refs if ~ref in pending]
        if not waiting:
            del pending[value]
            values[value] = tables.shared(label, [values[~ref] if ref < 0 else ref for ref in refs])
        elif value in opened:
            raise MalformedError("a constant contains itself", block.start)
        else:
            opened.add(value)
            stack += waiting


class Attribute(NamedTuple):
    name: str
    """A string attribute's name is in double quotes."""
    value: str | tuple[int, ...] = ()
    typed: bool = False


def read_attributes(tables: Tables, groups: list[Block], lists: list[Block]) -> None:
    graph = tables.graph
    by_id = {}
    for block in groups:
        with tables.reading(block):
            for index, (_, operands) in enumerate(block.records):
                by_id[operands[0]] = _group(tables, block, index)
    for block in lists:
        with tables.reading(block):
            for index, (code, operands) in enumerate(block.records):
                if code == _LIST_ENTRY:
                    node = tables.shared((LIST,), [by_id[group] for group in operands])
                else:
                    node = graph.add(tables.raw(block, index), [])
                tables.attributes.append(node)
    graph.numbering["attribute group", NULL] = (1, [by_id[n] for n in sorted(by_id)])
    graph.numbering["attribute list", NULL] = (1, tables.attributes[1:])


def attributes_of(graph: Graph, groups: list[int]) -> Iterator[tuple[int, Attribute, int]]:
    """Each attribute with its slot (0 for the result, n for parameter n) and its type."""
    for group in groups:
        shape, slot, *attributes = graph.labels[group]
        if shape is GROUP:
            types = iter(graph.refs[group])
            for attribute in attributes:
                yield slot, attribute, next(types) if attribute.typed else NULL


def _group(tables: Tables, block: Block, index: int) -> int:
    code, operands = block.records[index]
    if code == _GROUP_ENTRY:
        try:
            types: list[int] = []
            stream = iter(operands[2:])
            attributes = [_attribute(kind, stream, types) for kind in stream]
            label = (GROUP, operands[1], *attributes)
            return tables.shared(label, [tables.types[type_id] for type_id in types])
        except UNFIT:
            pass
    return tables.graph.add(tables.raw(block, index), [])


def _attribute(kind: int, stream: Iterator[int], types: list[int]) -> Attribute:
    if kind in (_KEY, _KEY_AND_VALUE):
        name = f'"{_string(stream)}"'
        return Attribute(name, _string(stream) if kind == _KEY_AND_VALUE else ())
    (key,) = islice(stream, 1)
    name = ATTRIBUTES.get(key, f"attribute{key}")
    if kind in (_FLAG, _NO_TYPE):
        return Attribute(name)
    (first,) = islice(stream, 1)
    if kind == _INTEGER:
        return Attribute(name, (first,))
    if kind == _TYPE:
        types.append(first)
        return Attribute(name, typed=True)
    if kind == _RANGE:
        return Attribute(name, (first, *_range(stream, first)))
    if kind == _RANGES:
        (width,) = islice(stream, 1)
        return Attribute(name, (width, *(n for _ in range(first) for n in _range(stream, width))))
    raise ValueError(kind)


def _string(stream: Iterator[int]) -> str:
    return text(list(takewhile(bool, stream)))


def _range(stream: Iterator[int], width: int) -> tuple[int, ...]:
    if width <= 64:
        low, high = islice(stream, 2)
        return signed(low), signed(high)
    (counts,) = islice(stream, 1)
    return counts, *islice(stream, (counts & 0xFFFFFFFF) + (counts >> 32))
