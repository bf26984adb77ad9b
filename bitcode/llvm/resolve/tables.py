"""The id tables of a module while it is being read, and the reading of operands against them."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain, cycle
from typing import Any

from bitcode.bitstream.blocks import Block
from bitcode.budget import Budget
from bitcode.errors import MalformedError
from bitcode.llvm.file import StringTable
from bitcode.llvm.graph import NULL, UNKNOWN, Graph, Label, UseList
from bitcode.llvm.roles import PLAIN_RECORDS, Layout, OperandRole, block_name, record_name

_USES_OF_BLOCK = 2

UNFIT = (IndexError, KeyError, ValueError)
"""What reading raises when a record is too short, or an id or a character is out of range."""


class Tables:
    """Each table gives the node, or the name, that an id stands for."""

    def __init__(self, strings: StringTable, budget: Budget) -> None:
        self.graph = Graph()
        self.strings = strings
        self.budget = budget
        self.version = 0
        self.types: list[int] = []
        self.i32 = 0
        """The id of the type that constants have until a SETTYPE record says otherwise."""
        self.values: list[int] = []
        # A table whose ids count from 1 starts with the entry for "none".
        self.metadata = [NULL]
        self.attributes = [NULL]
        self.comdats = [NULL]
        self.sections = [""]
        self.collectors = [""]
        self.scopes: list[str] = []
        self.tags: list[str] = []
        self.kinds: dict[int, str] = {}
        self.parameter_roles: dict[int, list[OperandRole]] = {}
        self.stripped_loops: dict[int, int] = {}
        self._shared: dict[tuple[Any, ...], int] = {}
        self._titles: Counter[str] = Counter()

    def shared(self, label: Label, refs: list[int]) -> int:
        """The one node with this content: each function lists its constants anew."""
        key = (label, *refs)
        node = self._shared.get(key)
        if node is None:
            node = self._shared[key] = self.graph.add(label, refs)
        return node

    def fact(self, title: str, label: Label, refs: list[int], *, debug: bool = False) -> None:
        node = self.graph.add(label, refs)
        self.graph.facts[title, self._titles[title]] = node
        self._titles[title] += 1
        if debug:
            self.graph.debug_roots.add(node)

    def attach(self, node: int, attached: dict[str, list[int]]) -> None:
        present = self.graph.attachments.setdefault(node, attached)
        if present is not attached:
            for kind, targets in attached.items():
                present.setdefault(kind, []).extend(targets)

    def forget(self, function: int, first: int) -> None:
        """Drops the nodes from `first` on, which were made while reading a function's body."""
        graph = self.graph
        graph.numbering.pop(("metadata", function), None)
        for index in (self._shared, graph.facts):
            while index and next(reversed(index.values())) >= first:
                index.popitem()
        del graph.labels[first:], graph.refs[first:]

    def raw(self, block: Block, index: int) -> Label:
        """The label of a record that we cannot read."""
        code, operands = block.records[index]
        name = f"{block_name(block.id)} record {record_name(block.id, code)}"
        self.graph.unread.append(name)
        blob = [block.blobs[index]] if index in block.blobs else []
        return (UNKNOWN, name, *operands, *blob)

    def raw_block(self, block: Block) -> list[Label]:
        labels: list[Label] = []
        for inner in block.walk():
            name = f"{block_name(inner.id)} block"
            self.graph.unread.append(name)
            labels.append((UNKNOWN, name, inner.id, inner.position))
            labels += [self.raw(inner, index) for index in range(len(inner.records))]
        return labels

    def keep(self, *labels: Label) -> None:
        """Keeps unreadable records that define no id, to be compared as they stand."""
        for label in labels:
            self.fact(label[1], label, [])

    def use_lists(self, block: Block, function: int, blocks: list[int]) -> list[UseList]:
        """Reads a USELIST block.

        A record ends in the id of a value, or of one of the function's `blocks`.
        """
        found = []
        for index, (code, operands) in enumerate(block.records):
            if code not in PLAIN_RECORDS[block.id]:
                self.keep(self.raw(block, index))
                continue
            self.graph.spelling.setdefault("USELIST", []).append((code, operands))
            table = blocks if code == _USES_OF_BLOCK else self.values
            if operands and operands[-1] < len(table):
                found.append(UseList(function, table[operands[-1]], tuple(operands[:-1])))
        return found

    def roles(self, layout: Layout, count: int) -> tuple[list[Any], Iterator[OperandRole]]:
        """The start of a record's label, and a role for each of its `count` operands."""
        shape = layout.shape
        if count > len(layout.head) and not layout.repeat:
            shape = layout.overlong
            self.graph.unread.append(f"{shape.record} record with further operands")
        return [shape], chain(layout.head, cycle(layout.repeat or (OperandRole.LITERAL,)))

    @contextmanager
    def reading(self, block: Block) -> Iterator[None]:
        self.budget.check(block.start)
        try:
            yield
        except UNFIT:
            message = f"a record in a {block_name(block.id)} block is short or has a bad operand"
            raise MalformedError(message, block.start) from None
