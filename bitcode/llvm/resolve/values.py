"""Resolves the type table and blocks of constants."""

from bitcode.bitstream.blocks import Block
from bitcode.errors import MalformedError
from bitcode.llvm.graph import NULL, Label, text
from bitcode.llvm.resolve.tables import Tables
from bitcode.llvm.roles.layout import OperandRole
from bitcode.llvm.roles.values import CONSTANTS, TYPES, UNTYPED_GEPS

_NUMENTRY, _STRUCT_NAME, _TARGET_TYPE = 1, 19, 26
_SETTYPE = 1
_I32 = (TYPES[7].shape, 32)

_Pending = dict[int, tuple[Label, list[int]]]
"""Constants by value id. In their references, `~id` stands for a value yet to be looked up."""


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
