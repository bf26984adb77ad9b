"""Resolves a function's body."""

from collections.abc import Callable, Iterator, Sequence
from itertools import chain, cycle, repeat
from typing import Any, ClassVar

from bitcode.bitstream.blocks import Block
from bitcode.llvm import roles as codes
from bitcode.llvm.graph import ARGUMENT, BASIC_BLOCK, DEBUG_LOC, NULL, Body, UseList, signed, text
from bitcode.llvm.resolve.metadata import attach, read_metadata
from bitcode.llvm.resolve.tables import UNFIT, Tables
from bitcode.llvm.resolve.values import read_constants
from bitcode.llvm.roles import (
    CALLEE,
    FUNCTION_TYPE,
    INSTRUCTIONS,
    LABEL,
    METADATA,
    VOID,
    BlockId,
    Effect,
    InstructionLayout,
    OperandRole,
)

_LITERAL, _V, _R, _S, _A, _M0 = (
    OperandRole.LITERAL,
    OperandRole.V,
    OperandRole.R,
    OperandRole.S,
    OperandRole.A,
    OperandRole.M0,
)
_VALUE, _DEBUG, _PREFIX, _CALL = Effect.VALUE, Effect.DEBUG, Effect.PREFIX, Effect.CALL
_EXPLICIT_TYPE, _EXPLICIT_INVOKE_TYPE, _HAS_FAST_MATH = 1 << 15, 1 << 13, 1 << 17
_LOW_32 = 0xFFFFFFFF
_MAX_LOCATION = 7
_ENTRY, _BBENTRY, _ATTACHMENT = 1, 2, 11


class Draft:
    """A body that has been read but may yet be dropped. Its nodes are the last in the graph.

    `commit` adds its names, locations and attachments to the graph's tables.
    """

    def __init__(self, function: int, body: Body, first: int = 0) -> None:
        self.function = function
        self.body = body
        self.first = first
        """The first node that is the body's own. Its constants, which are shared, come before."""
        self.names: dict[int, str] = {}
        self.locations: dict[int, int] = {}
        self.attachments: dict[int, dict[str, list[int]]] = {}
        self.forward_types: dict[int, list[int]] = {}
        self.use_lists: list[UseList] = []

    def commit(self, tables: Tables) -> None:
        graph = tables.graph
        graph.bodies[self.function] = self.body
        graph.names.update(self.names)
        graph.locations.update(self.locations)
        graph.forward_types.update(self.forward_types)
        graph.use_lists += self.use_lists
        for node, attached in self.attachments.items():
            tables.attach(node, attached)


def read_function(tables: Tables, function: int, block: Block) -> Draft:
    """Adds the nodes of a function's body to the graph, and gives them as a draft.

    A body with a record that we cannot read is kept raw: its later value ids are unknown.
    """
    graph = tables.graph
    first, values, metadata = len(graph.labels), len(tables.values), len(tables.metadata)
    draft = Draft(function, Body(range(0), [], [], []))
    try:
        _BodyReader(tables, draft).read(block)
    except UNFIT:
        tables.forget(function, first)
        graph.numbering.pop(("constant", function), None)
        stream = [graph.add(label, []) for label in tables.raw_block(block)]
        draft = Draft(function, Body(range(0), [], stream, []), first)
    draft.body.nodes = range(first, len(graph.labels))
    del tables.values[values:], tables.metadata[metadata:]
    return draft


def signature(tables: Tables, function: int) -> list[int]:
    """The result and parameter types. Before LLVM 3.7 a function has a pointer to its type."""
    graph = tables.graph
    node = graph.refs[function][0]
    return graph.refs[node if graph.shape(node) is FUNCTION_TYPE else graph.refs[node][0]]


class _BodyReader:
    def __init__(self, tables: Tables, draft: Draft) -> None:
        self.tables = tables
        self.graph = tables.graph
        self.values = tables.values
        self.draft = draft
        self.function = draft.function
        self.stream, self.debug = draft.body.stream, draft.body.debug
        self.blocks: list[int] = []
        self.instructions: list[int] = []
        self.forward: list[tuple[list[int], int, int]] = []
        """References to patch once every value is defined: the list, the place, the value id."""
        self.nodes_by_role: dict[OperandRole, list[int]] = {
            OperandRole.T: tables.types,
            OperandRole.B: self.blocks,
            OperandRole.P: tables.attributes,
        }

    def read(self, block: Block) -> None:
        tables, graph = self.tables, self.graph
        code, (count,) = block.records[0]
        # Version 0 has absolute value ids.
        if code != codes.DECLAREBLOCKS or count > len(block.records) or not tables.version:
            raise ValueError(code)
        parameters, first = len(signature(tables, self.function)) - 1, len(self.values)
        self.values += [NULL] * parameters
        for inner in block.blocks:
            if inner.id == BlockId.CONSTANTS and inner.position <= 1:
                read_constants(tables, inner, self.function)
            elif inner.id not in self._TRAILING and (
                inner.id != BlockId.METADATA or inner.position > 1
            ):
                raise ValueError(inner.id)
        if any(NULL in graph.refs[constant] for constant in self.values[first + parameters :]):
            raise ValueError("a constant refers to an argument")
        self.draft.first = len(graph.labels)
        arguments = [graph.add((ARGUMENT, number), []) for number in range(parameters)]
        self.draft.body.arguments = self.values[first : first + parameters] = arguments
        self.blocks += [graph.add((BASIC_BLOCK,), []) for _ in range(count)]
        wrappers = []
        for inner in block.children(BlockId.METADATA):
            wrappers += read_metadata(tables, inner, self.function)
        self._read_records(block)
        for refs, place, value in self.forward:
            refs[place] = self.values[value]
        for refs, value in wrappers:
            refs.append(self.values[value])
        for inner in block.blocks:
            if inner.id in self._TRAILING:
                self._TRAILING[inner.id](self, inner)

    def _read_records(self, block: Block) -> None:
        labels, all_refs, locations = self.graph.labels, self.graph.refs, self.draft.locations
        stream, instructions, values = self.stream, self.instructions, self.values
        unopened = self.blocks[::-1]
        inside_block = False
        location = NULL
        waiting: list[int] = []
        for code, operands in block.records[1:]:
            if code == codes.DEBUG_LOC_RECORD:
                location = locations[instructions[-1]] = self._location(operands)
                continue
            if code == codes.DEBUG_LOC_AGAIN:
                locations[instructions[-1]] = location
                continue
            known = INSTRUCTIONS[code]
            effect = known.effect
            node = len(labels)
            label, refs = self._content(code, known, operands)
            labels.append(tuple(label))
            all_refs.append(refs)
            if effect is _DEBUG:
                self.debug.append(node)
                stream.insert(-1, node)
                continue
            if effect is _PREFIX:
                waiting.append(node)
                continue
            if not inside_block:
                stream.append(unopened.pop())
            inside_block = not known.ends_block
            if effect is _VALUE or (
                effect is _CALL and labels[all_refs[refs[1]][0]][0] is not VOID
            ):
                values.append(node)
            elif code == codes.CALL and refs[CALLEE] in self.graph.debug_roots and not waiting:
                self.debug.append(node)
            if waiting:
                stream += waiting
                waiting.clear()
            stream.append(node)
            instructions.append(node)
        stream += waiting
        if unopened or inside_block:
            raise ValueError(len(unopened))

    def _location(self, operands: list[int]) -> int:
        line, column, scope, inlined_at, *rest = operands
        if len(operands) > _MAX_LOCATION:
            raise ValueError(len(operands))
        table = self.tables.metadata
        return self.graph.add((DEBUG_LOC, line, column, *rest), [table[scope], table[inlined_at]])

    def _content(
        self, code: int, known: InstructionLayout, operands: list[int]
    ) -> tuple[list[Any], list[int]]:
        layout = known.layout
        label: list[Any] = [layout.shape]
        refs: list[int] = []
        if known.effect is _CALL:
            self._call(code, operands, label, refs)
            return label, refs
        if code == codes.PHI and len(operands) % 2 == 0:
            label.append(operands[-1])
            operands = operands[:-1]
        rest = iter(operands)
        roles = chain(layout.head, cycle(layout.repeat)) if layout.repeat else layout.head
        self._operands(roles, rest, label, refs)
        if further := list(rest):
            label = [layout.overlong, *label[1:], *further]
            self.graph.unread.append(f"{layout.shape.record} record with further operands")
        return label, refs

    def _operands(
        self,
        roles: Sequence[OperandRole] | Iterator[OperandRole],
        operands: Iterator[int],
        label: list[Any],
        refs: list[int],
    ) -> None:
        values = self.values
        count = len(values)
        for role, operand in zip(roles, operands, strict=False):
            if role is _LITERAL:
                label.append(operand)
            elif role is _M0:
                refs.append(self.tables.metadata[operand + 1])
            elif role is _V or role is _R:
                if 0 < operand <= count:
                    refs.append(values[-operand])
                elif operand == codes.METADATA_INPUT:
                    refs.append(self._metadata_argument(next(operands, _LOW_32)))
                else:
                    self._value((count - operand) & _LOW_32, refs)
                    if role is _V:
                        self._forward_type(operands)
            elif role in self.nodes_by_role:
                refs.append(self.nodes_by_role[role][operand])
            elif role is _S or role is _A:
                self._value(operand if role is _A else count - signed(operand), refs)
            elif role is OperandRole.M:
                refs.append(self._metadata_argument(operand))
            elif role is OperandRole.TAG:
                label.append(self.tables.tags[operand])
            else:
                label.append(self.tables.scopes[operand] if self.tables.scopes else operand)

    def _value(self, value: int, refs: list[int]) -> None:
        if value < 0:
            raise ValueError(value)
        if value < len(self.values):
            refs.append(self.values[value])
        else:
            self.forward.append((refs, len(refs), value))
            refs.append(NULL)

    def _forward_type(self, operands: Iterator[int]) -> None:
        types, instruction = self.tables.types, len(self.graph.labels)
        stated = types[next(operands, len(types))]
        self.draft.forward_types.setdefault(instruction, []).append(stated)

    def _metadata_argument(self, operand: int) -> int:
        """A metadata id, written as if it were a relative value id."""
        return self.tables.metadata[((len(self.values) - operand) & _LOW_32) + 1]

    def _call(self, code: int, operands: list[int], label: list[Any], refs: list[int]) -> None:
        attributes, convention = operands[:2]
        targets: list[int] = []
        label.append(convention)
        if code == codes.INVOKE:
            targets, start = operands[2:4], 4
        elif code == codes.CALLBR:
            start = 4 + operands[3]
            targets = [operands[2], *operands[4:start]]
        else:
            start = 3 if convention & _HAS_FAST_MATH else 2
            label += operands[2:start]
        function_type = self.tables.types[operands[start]]
        explicit = convention & (_EXPLICIT_INVOKE_TYPE if code == codes.INVOKE else _EXPLICIT_TYPE)
        if not explicit or self.graph.shape(function_type) is not FUNCTION_TYPE:
            raise ValueError(convention)
        refs += (self.tables.attributes[attributes], function_type)
        roles = chain(self._parameter_roles(function_type), repeat(_V))
        self._operands(roles, iter(operands[start + 1 :]), label, refs)
        refs += [self.blocks[target] for target in targets]
        if len(refs) <= CALLEE:
            raise ValueError(len(refs))

    def _parameter_roles(self, function_type: int) -> list[OperandRole]:
        """The roles of the callee and the fixed arguments. Here M is a metadata argument."""
        known = self.tables.parameter_roles
        if function_type not in known:
            special = {METADATA: OperandRole.M, LABEL: OperandRole.B}
            parameters = self.graph.refs[function_type][1:]
            known[function_type] = [_V, *(special.get(self.graph.shape(p), _R) for p in parameters)]
        return known[function_type]

    def _read_names(self, block: Block) -> None:
        names, named = self.draft.names, []
        for code, (number, *name) in block.records:
            node = {_ENTRY: self.values, _BBENTRY: self.blocks}[code][number]
            if self.graph.shape(node).sort is not ARGUMENT.sort or node in names:
                raise ValueError(number)
            names[node] = text(name)
            named.append(names[node])
        self.graph.spelling.setdefault("VALUE_SYMTAB", []).append(named)

    def _read_attachments(self, block: Block) -> None:
        for code, operands in block.records:
            if code != _ATTACHMENT:
                raise ValueError(code)
            on_instruction = len(operands) % 2
            node = self.instructions[operands[0]] if on_instruction else self.function
            attached = self.draft.attachments.setdefault(node, {})
            for kind, targets in attach(self.tables, operands[on_instruction:]).items():
                attached.setdefault(kind, []).extend(targets)

    def _read_use_lists(self, block: Block) -> None:
        self.draft.use_lists += self.tables.use_lists(block, self.function, self.blocks)

    _TRAILING: ClassVar[dict[int, Callable[["_BodyReader", Block], None]]] = {
        BlockId.VALUE_SYMTAB: _read_names,
        BlockId.METADATA_ATTACHMENT: _read_attachments,
        BlockId.USELIST: _read_use_lists,
    }
