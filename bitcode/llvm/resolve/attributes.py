"""Resolves attribute groups, and the lists that functions and calls refer to."""

from collections.abc import Iterator
from itertools import islice, takewhile
from typing import NamedTuple

from bitcode.bitstream.blocks import Block
from bitcode.llvm.graph import NULL, Graph, Shape, Sort, signed, text
from bitcode.llvm.resolve.tables import UNFIT, Tables
from bitcode.llvm.roles.words import ATTRIBUTES

GROUP = Shape("ATTRIBUTE_GROUP", Sort.ATTRIBUTES, ("slot",))
"""Its further literals are Attributes; its references, the types of those that have one."""
LIST = Shape("ATTRIBUTE_LIST", Sort.ATTRIBUTES)
FUNCTION_SLOT = 0xFFFFFFFF

_GROUP_ENTRY, _LIST_ENTRY = 3, 2
_FLAG, _INTEGER, _, _KEY, _KEY_AND_VALUE, _NO_TYPE, _TYPE, _RANGE, _RANGES = range(9)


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
