"""Resolves a module: its own records, then its blocks in the order that their ids need."""

from collections import defaultdict
from collections.abc import Container, Iterable
from functools import cached_property
from typing import Any

from bitcode.bitstream.blocks import Block
from bitcode.budget import Budget
from bitcode.errors import LimitError, MalformedError
from bitcode.llvm.file import ModuleBlocks
from bitcode.llvm.graph import NULL, TRIPLE, Graph, Shape, Sort, text
from bitcode.llvm.resolve.function import Draft, read_function, signature
from bitcode.llvm.resolve.metadata import read_kinds, read_metadata, separate_loops
from bitcode.llvm.resolve.summary import read_summary
from bitcode.llvm.resolve.tables import Tables
from bitcode.llvm.resolve.values import read_attributes, read_constants, read_types
from bitcode.llvm.roles import (
    DEBUG_INTRINSICS,
    GLOBALS,
    NAME_ROLES,
    PLAIN_RECORDS,
    BlockId,
    OperandRole,
)

COMDAT = Shape("COMDAT", Sort.CONSTANT, ("name", "selection"))
SOURCE_FILENAME = "the source file's name"

_VERSION, _SECTIONNAME, _FUNCTION, _GCNAME, _COMDAT, _VSTOFFSET, _HASH = 1, 5, 8, 11, 12, 13, 17
_ENTRY, _FNENTRY = 1, 3
_NEWEST_VERSION = 2
_UNEXPECTED = "a block holds an unexpected block or blob"


def _fact(record: str) -> Shape:
    return Shape(record, Sort.FACT, ("value",))


# The title, the shape, and whether the record is only provenance.
_TEXTS = {
    2: (TRIPLE, _fact("TRIPLE"), False),
    3: ("the data layout", _fact("DATALAYOUT"), False),
    4: ("the module's assembly", _fact("ASM"), False),
    6: ("a dependent library", _fact("DEPLIB"), False),
    16: (SOURCE_FILENAME, _fact("SOURCE_FILENAME"), True),
}
_VERSION_FACT, _PRODUCER, _EPOCH = _fact("VERSION"), _fact("PRODUCER"), _fact("EPOCH")


class ModuleReader:
    """Reads a module into `graph`: all that lies outside functions at once, the rest on request.

    Raises MalformedError where a record refers to something that the module lacks. `like` is the
    reader of a module that may be nearly the same, whose work is then reused.
    """

    def __init__(
        self, module: ModuleBlocks, budget: Budget, like: "ModuleReader | None" = None
    ) -> None:
        self.module = module
        self.tables = Tables(module.strings, budget)
        self.graph = self.tables.graph
        self.unread: defaultdict[int, list[Block]] = defaultdict(list)
        for block in module.block.blocks:
            self.unread[block.id].append(block)
        self.definitions: list[int] = []
        self.functions = self._take(BlockId.FUNCTION)
        self._read_declarations(like)

    @cached_property
    def bodies(self) -> dict[int, Block]:
        """The block of each function that the module defines."""
        tables, top, functions = self.tables, self.module.block, self.functions
        if len(functions) != len(self.definitions):
            message = f"{len(self.definitions)} functions are defined by {len(functions)} bodies"
            raise MalformedError(message, top.start)
        with tables.reading(top):
            # Arguments take no bits, so many bodies of one wide type could stand for a huge graph.
            if sum(len(signature(tables, node)) for node in self.definitions) > top.end - top.start:
                raise LimitError("the functions have more arguments than bytes", top.start)
        return dict(zip(self.definitions, functions, strict=True))

    def draft(self, function: int) -> Draft:
        """Reads one body. Its records are let go at once, as they take more room than its nodes."""
        block = self.bodies[function].load()
        _check_nesting(block)
        with self.tables.reading(block):
            return read_function(self.tables, function, block)

    def read_bodies(self, functions: Iterable[int], first: int) -> None:
        """Reads bodies into the graph. The nodes before `first` have been through this already."""
        for function in functions:
            self.draft(function).commit(self.tables)
        separate_loops(self.tables, first)

    def finish(self, skip: Container[int] = ()) -> Graph:
        """Reads the summary and the remaining bodies, but for those of the functions in `skip`."""
        done = self.graph.bodies
        self.read_bodies([node for node in self.bodies if node not in skip and node not in done], 0)
        self._read_the_rest()
        return self.graph

    def _read_declarations(self, like: "ModuleReader | None") -> None:
        tables, top = self.tables, self.module.block
        self._check_structure()
        self._take(BlockId.BLOCKINFO)
        self._read_identification()
        self._read_name_tables()
        for block in self._take(BlockId.TYPE):
            with tables.reading(block):
                read_types(tables, block)
        read_attributes(tables, self._take(BlockId.PARAMATTR_GROUP), self._take(BlockId.PARAMATTR))
        with tables.reading(top):
            records = self._read_own_records()
        for block in self._take(BlockId.CONSTANTS):
            with tables.reading(block):
                read_constants(tables, block, NULL)
        with tables.reading(top):
            for node, (code, operands) in zip(self.graph.globals, records, strict=True):
                self._read_global(node, code, operands)
        for block in self._take(BlockId.VALUE_SYMTAB):
            with tables.reading(block):
                self._read_symbols(block)
        for block in self._take(BlockId.METADATA):
            with tables.reading(block):
                if read_metadata(tables, block, NULL, self._twin(like)):
                    raise MalformedError("metadata wraps a value that is missing", block.start)
        self._find_debug_intrinsics()

    def _twin(self, like: "ModuleReader | None") -> Graph | None:
        """The other reader's graph, if its metadata is sure to be ours but for the strings."""
        if like is None or like.graph.unread:
            return None
        ours, theirs = (reader.module.block.children(BlockId.METADATA) for reader in (self, like))
        if len(ours) != 1 or len(theirs) != 1 or not [*ours[0].blobs] == [*theirs[0].blobs] == [0]:
            return None
        here, there = self.tables, like.tables
        (_, strings), *records = ours[0].records
        same = (
            (strings[:1], records) == (theirs[0].records[0][1][:1], theirs[0].records[1:])
            and (here.version, here.types, here.values)
            == (there.version, there.types, there.values)
            and there.metadata[1:2] == [len(self.graph.labels)]
        )
        return like.graph if same else None

    def _take(self, *ids: int) -> list[Block]:
        return [block for block_id in ids for block in self.unread.pop(block_id, [])]

    def _check_structure(self) -> None:
        """Refuses a module whose blocks stand where we would misread them.

        Blocks are read by kind rather than in file order, which must not change any id.
        """
        top = self.module.block
        last_global = max((n for n, (c, _) in enumerate(top.records) if c in GLOBALS), default=-1)
        seen_function = False
        for block in top.blocks:
            seen_function |= block.id == BlockId.FUNCTION
            early = block.id in (BlockId.CONSTANTS, BlockId.FUNCTION) and (
                block.position <= last_global
            )
            if early or (seen_function and block.id in (BlockId.CONSTANTS, BlockId.METADATA)):
                raise MalformedError("the module's blocks are in an unusual order", block.start)
        if top.blobs:
            raise MalformedError(_UNEXPECTED, top.start)
        for block in top.blocks:
            if not block.undecoded:
                _check_nesting(block)

    def _read_identification(self) -> None:
        tables, block = self.tables, self.module.identification
        if block is None:
            return
        with tables.reading(block):
            for index, (code, operands) in enumerate(block.records):
                if code == 1:
                    tables.fact("the producer", (_PRODUCER, text(operands)), [], debug=True)
                elif code == 2:
                    tables.fact("the bitcode epoch", (_EPOCH, *operands), [])
                else:
                    tables.keep(tables.raw(block, index))

    def _read_name_tables(self) -> None:
        tables, spelling = self.tables, self.graph.spelling
        for block in self.unread[BlockId.METADATA]:
            with tables.reading(block):
                read_kinds(tables, block)
        for block_id, names in (
            (BlockId.METADATA_KIND, None),
            (BlockId.OPERAND_BUNDLE_TAGS, tables.tags),
            (BlockId.SYNC_SCOPE_NAMES, tables.scopes),
        ):
            for block in self._take(block_id):
                with tables.reading(block):
                    if any(code not in PLAIN_RECORDS[block_id] for code, _ in block.records):
                        tables.keep(*tables.raw_block(block))
                    if names is None:
                        read_kinds(tables, block)
                    else:
                        names += [text(operands) for _, operands in block.records]
        spelling["KIND"] = list(tables.kinds.items())
        spelling["OPERAND_BUNDLE_TAG"] = tables.tags
        spelling["SYNC_SCOPE_NAME"] = tables.scopes

    def _read_own_records(self) -> list[tuple[int, list[int]]]:
        """Gives the records of the globals, which wait for the constants that they refer to."""
        tables, top = self.tables, self.module.block
        waiting = []
        for index, (code, operands) in enumerate(top.records):
            if code in GLOBALS:
                self.graph.globals.append(self.graph.add((GLOBALS[code].shape,), []))
                waiting.append((code, operands))
            elif code in _TEXTS:
                title, shape, provenance = _TEXTS[code]
                tables.fact(title, (shape, text(operands)), [], debug=provenance)
            elif code == _VERSION:
                (tables.version,) = operands
                if tables.version > _NEWEST_VERSION:
                    raise MalformedError(f"module version {tables.version} is unknown", top.start)
                tables.fact("the module's version", (_VERSION_FACT, tables.version), [])
            elif code == _COMDAT:
                tables.comdats.append(self._comdat(operands))
            elif code in (_SECTIONNAME, _GCNAME):
                (tables.collectors if code == _GCNAME else tables.sections).append(text(operands))
            elif code in (_VSTOFFSET, _HASH):
                self.graph.derived.setdefault(PLAIN_RECORDS[top.id][code], []).append(operands)
            else:
                tables.keep(tables.raw(top, index))
        tables.values += self.graph.globals
        self.graph.numbering["comdat", NULL] = (1, tables.comdats[1:])
        return waiting

    def _comdat(self, operands: list[int]) -> int:
        if self.tables.version < 2:
            return self.graph.add((COMDAT, text(operands[2:]), *operands[:2]), [])
        name = self.tables.strings.name(operands[0], operands[1])
        return self.graph.add((COMDAT, name, *operands[2:]), [])

    def _read_global(self, node: int, code: int, operands: list[int]) -> None:
        tables, graph = self.tables, self.graph
        graph.names[node] = ""
        if tables.version >= 2:
            graph.names[node] = tables.strings.name(operands[0], operands[1])
            operands = operands[2:]
        label, roles = tables.roles(GLOBALS[code], len(operands))
        lookups: dict[OperandRole, list[Any]] = {
            OperandRole.T: tables.types,
            OperandRole.A: tables.values,
            OperandRole.P: tables.attributes,
            OperandRole.COMDAT: tables.comdats,
            OperandRole.SECTION: tables.sections,
            OperandRole.GC: tables.collectors,
        }
        refs = graph.refs[node]
        for operand, role in zip(operands, roles, strict=False):
            if role is OperandRole.LITERAL:
                label.append(operand)
            elif role is OperandRole.A1:
                refs.append(tables.values[operand - 1] if operand else NULL)
            else:
                (label if role in NAME_ROLES else refs).append(lookups[role][operand])
        fields = label[0].literals
        if "partition" in fields and (at := fields.index("partition") + 1) + 1 < len(label):
            label[at] = tables.strings.name(label[at], label[at + 1])
        graph.labels[node] = tuple(label)
        if code == _FUNCTION and not operands[2]:
            self.definitions.append(node)

    def _read_symbols(self, block: Block) -> None:
        graph, order = self.graph, []
        # An offset counts words, from one before the header of the module's first block.
        origin = (self.module.identification or self.module.block).start - 12
        starts = {
            node: (body.start - origin) // 4 - 2
            for node, body in zip(self.definitions, self.functions, strict=False)
        }
        for index, (code, operands) in enumerate(block.records):
            if code not in (_ENTRY, _FNENTRY):
                self.tables.keep(self.tables.raw(block, index))
                continue
            node = graph.globals[operands[0]]
            if code == _FNENTRY:
                graph.derived.setdefault("FNENTRY", []).append(operands[:2])
                if starts.get(node) != operands[1]:
                    self.tables.keep(self.tables.raw(block, index))
            if name := operands[2 if code == _FNENTRY else 1 :]:
                graph.names[node] = text(name)
                order.append(graph.names[node])
        if order:
            graph.spelling.setdefault("VALUE_SYMTAB", []).append(order)

    def _find_debug_intrinsics(self) -> None:
        graph = self.graph
        graph.debug_roots.update(
            node
            for node in graph.globals
            if graph.names[node] in DEBUG_INTRINSICS and graph.literal(node, "declaration")
        )

    def _read_the_rest(self) -> None:
        tables = self.tables
        for block in self._take(BlockId.USELIST):
            self.graph.use_lists += tables.use_lists(block, NULL, [])
        for block in self._take(BlockId.SUMMARY, BlockId.FULL_LTO_SUMMARY):
            with tables.reading(block):
                read_summary(tables, block)
        for block in self._take(*list(self.unread)):
            tables.keep(*tables.raw_block(block))


def _check_nesting(outer: Block) -> None:
    for block in outer.walk():
        if block.id in PLAIN_RECORDS and (
            (block.blocks and block.id != BlockId.FUNCTION)
            or (block.blobs and block.id != BlockId.METADATA)
        ):
            raise MalformedError(_UNEXPECTED, block.start)
