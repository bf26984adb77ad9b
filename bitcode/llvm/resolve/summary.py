"""Resolves the summary that link-time optimisation reads in place of the module."""

from typing import Any

from bitcode.bitstream.blocks import Block
from bitcode.llvm.graph import NULL, Graph, Shape, Sort
from bitcode.llvm.resolve.tables import Tables
from bitcode.llvm.roles import block_name, record_name

_FUNCTION = Shape(
    "FUNCTION_SUMMARY",
    Sort.SUMMARY,
    ("flags", "instructions", "function_flags", "references", "read_only", "write_only"),
    ("function",),
)
"""After the function come the globals that it refers to, then those that it calls."""
_VARIABLE = Shape("VARIABLE_SUMMARY", Sort.SUMMARY, ("flags", "variable_flags"), ("variable",))
_ALIAS = Shape("ALIAS_SUMMARY", Sort.SUMMARY, ("flags",), ("alias", "aliasee"))
_PLAIN = Shape("SUMMARY", Sort.SUMMARY, ("record",))
_GUID = Shape("GUID", Sort.CONSTANT, ("guid",))

_CALL_STRIDES = {1: 1, 2: 2, 19: 2}
"""The records of functions, and how many operands each call edge has."""
_VARIABLE_REFS, _ALIAS_RECORD, _VERSION, _VALUE_GUID, _TYPE_ID, _VTABLE = 3, 7, 10, 16, 22, 23
_OF_NEXT_FUNCTION = range(11, 16)
_NAME_LISTS = (17, 18)
_NUMBERS = (_VERSION, 20, 24)
_OLDEST_VERSION = 7


def read_summary(tables: Tables, block: Block) -> None:
    code, operands = block.records[0] if block.records else (None, [])
    if code != _VERSION or operands[0] < _OLDEST_VERSION:
        tables.keep(*tables.raw_block(block))
        return
    # A callee that is known only by its GUID has an id past those of the module's values.
    values = dict(enumerate(tables.graph.globals))
    for code, operands in block.records:
        if code == _VALUE_GUID:
            values[operands[0]] = tables.shared((_GUID, *operands[1:]), [])
    pending: list[Any] = []
    for index, (code, operands) in enumerate(block.records):
        title = f"{block_name(block.id)} {record_name(block.id, code)}"
        if code in _OF_NEXT_FUNCTION:
            pending.append((code, *operands))
        elif entry := _entry(code, operands):
            label, ids = entry
            refs = [values[value] for value in ids]
            tables.fact(_title(tables.graph, refs[0]), (*label, *pending), refs)
            pending = []
        elif code in _NUMBERS:
            tables.fact(title, (_PLAIN, title, *operands), [])
        elif code in _NAME_LISTS:
            names = map(tables.strings.name, operands[::2], operands[1::2])
            tables.fact(title, (_PLAIN, title, *names), [])
        elif code == _TYPE_ID:
            label = (_PLAIN, title, tables.strings.name(operands[0], operands[1]), *operands[2::2])
            tables.fact(title, label, [values[value] for value in operands[3::2]])
        elif code != _VALUE_GUID:
            tables.keep(tables.raw(block, index))
    if pending:
        raise ValueError(pending)


def call_edges(graph: Graph, function: int) -> list[int]:
    summary = graph.facts.get((_title(graph, function), 0), NULL)
    if graph.shape(summary) is not _FUNCTION:
        return []
    return graph.refs[summary][1 + graph.literal(summary, "references") :]


def _title(graph: Graph, node: int) -> str:
    return f"the summary of {graph.names.get(node, '')}"


def _entry(code: int, operands: list[int]) -> tuple[tuple[Any, ...], list[int]] | None:
    """The label and the value ids of the summary of one global."""
    if code in _CALL_STRIDES:
        calls = operands[7 + operands[4] :]
        edges, weights = (calls, []) if _CALL_STRIDES[code] == 1 else (calls[::2], calls[1::2])
        refs = operands[7 : 7 + operands[4]]
        return (_FUNCTION, *operands[1:7], code, *weights), [operands[0], *refs, *edges]
    if code == _VARIABLE_REFS:
        return (_VARIABLE, *operands[1:3]), [operands[0], *operands[3:]]
    if code == _VTABLE:
        slots = operands[4 + operands[3] :]
        refs = operands[4 : 4 + operands[3]]
        return (_VARIABLE, *operands[1:4], *slots[1::2]), [operands[0], *refs, *slots[::2]]
    if code == _ALIAS_RECORD:
        return (_ALIAS, operands[1]), [operands[0], *operands[2:]]
    return None
