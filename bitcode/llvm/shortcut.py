"""Tells which function bodies need no reading when two modules differ only in their paths.

That is the commonest difference between large modules, and bodies are most of the work.
"""

from bisect import bisect_right
from itertools import accumulate, compress
from operator import itemgetter, not_

from bitcode.bitstream.blocks import Block, Record
from bitcode.llvm.graph import DEBUG_ATTACHMENTS, STRING, Graph
from bitcode.llvm.match.matcher import replaced_texts
from bitcode.llvm.resolve.loops import is_loop
from bitcode.llvm.resolve.metadata import possible_strings
from bitcode.llvm.resolve.module import ModuleReader
from bitcode.llvm.roles.blocks import BlockId
from bitcode.llvm.roles.instructions import DEBUG_INTRINSICS
from bitcode.llvm.roles.metadata import DISTINCT_NODE, LOCATION, NODE, STRINGS, VALUE
from bitcode.llvm.roles.values import METADATA

_PROVENANCE = ("FILE", "COMPILE_UNIT")
_TAKE_NO_STRING = DEBUG_INTRINSICS | {"llvm.experimental.noalias.scope.decl"}
_WITH_STRINGS_OR_OFFSETS = (BlockId.BLOCKINFO, BlockId.METADATA, BlockId.VALUE_SYMTAB)
_METADATA_INPUTS = [(0x2820820820 << shift).to_bytes(7, "little")[1:5] for shift in range(8)]
"""The middle of METADATA_INPUT as a record spells it, for each bit at which it can start."""


def equal_bodies(a: ModuleReader, b: ModuleReader) -> set[int]:
    """The functions whose bodies are sure to mean the same on both sides.

    That needs every body to have the same records, and every id to stand for the same node. Of
    those, the bodies that name a string that differs are still read, so that it is reported. The
    readers have read all but the bodies.
    """
    ours, theirs = a.graph, b.graph
    blocks_a, blocks_b = a.module.block.blocks, b.module.block.blocks
    if len(blocks_a) != len(blocks_b) or not all(map(_may_be_equal, blocks_a, blocks_b)):
        return set()
    replaced = replaced_texts(ours, theirs)
    if (
        replaced is None
        or (ours.numbering, ours.globals) != (theirs.numbering, theirs.globals)
        or ours.spelling != theirs.spelling
    ):
        return set()
    strings = {node for node in replaced if ours.shape(node) is STRING}
    if not _only_provenance_uses(ours, strings):
        return set()
    search = _StringSearch(a, strings)
    return {node for node, body in a.bodies.items() if not (strings and search.may_use(body))}


def _may_be_equal(a: Block, b: Block) -> bool:
    """Whether two blocks are equal, as far as their bytes can tell.

    Blocks that hold strings or offsets are judged by the graph that they gave.
    """
    return a.shares_content_with(b) or (a.id == b.id and a.id in _WITH_STRINGS_OR_OFFSETS)


def _only_provenance_uses(graph: Graph, strings: set[int]) -> bool:
    users = compress(graph.labels, map(not_, map(strings.isdisjoint, graph.refs)))
    if any(label[0].record not in _PROVENANCE for label in users):
        return False
    # Only an intrinsic can take a string as an argument, and only if it is declared here.
    types = {
        graph.refs[node][0] for node in graph.globals if graph.names[node] not in _TAKE_NO_STRING
    }
    return all(graph.shape(part) is not METADATA for node in types for part in graph.refs[node])


class _StringSearch:
    """Tells which bodies may use some strings of their module, without decoding their code."""

    def __init__(self, reader: ModuleReader, strings: set[int]) -> None:
        self._reader, self._graph, self._strings = reader, reader.graph, strings
        self._nodes = reader.tables.metadata
        """The module's metadata by operand, which is an id plus one."""
        self._operands = {operand for operand, node in enumerate(self._nodes) if node in strings}
        self._clean: set[int] = set()
        """Nodes that are known not to lead to the strings."""

    def may_use(self, body: Block) -> bool:
        """A body uses metadata in operand bundles, in its own metadata, and in its attachments."""
        data = self._reader.module.data
        if any(data.find(mark, body.start, body.end) >= 0 for mark in _METADATA_INPUTS):
            return True
        blocks = body.head(unwanted={LOCATION}).children(BlockId.METADATA)
        records = [record for block in blocks for record in block.records]
        return self._names_one(records) or self._attaches_one(body, records)

    def _names_one(self, records: list[Record]) -> bool:
        # The first test is the quick one; the second tells an id from a line number.
        hits = map(not_, map(self._operands.isdisjoint, map(itemgetter(1), records)))
        return any(
            not self._operands.isdisjoint(possible_strings(self._reader.tables.version, *record))
            for record in compress(records, hits)
            if record[0] != LOCATION
        )

    def _attaches_one(self, body: Block, records: list[Record]) -> bool:
        """Whether an attachment that is not debug info may lead to one, as through a DIFile."""
        blocks = body.last_blocks()
        if blocks and blocks[-1].id == BlockId.USELIST:  # Only that follows the attachments.
            blocks = body.load().blocks
        attached = {
            (self._reader.tables.kinds.get(kind), target + 1)
            for block in blocks
            if block.id == BlockId.METADATA_ATTACHMENT
            for _, operands in block.records
            for kind, target in zip(operands[-2::-2], operands[::-2], strict=False)
        }
        # The locations that a loop lists are debug info.
        pending = [
            (kind == "llvm.loop", n) for kind, n in attached if kind not in DEBUG_ATTACHMENTS
        ]
        first, seen, roots = len(self._nodes), set(pending), set()
        starts = list(accumulate(map(_id_count, records), initial=first))
        for may_be_loop, operand in pending:
            if operand >= starts[-1]:
                return True
            if operand < first:
                roots.update(self._as_code(self._nodes[operand], may_be_loop))
                continue
            code, operands = records[bisect_right(starts, operand) - 1]
            if code not in (NODE, DISTINCT_NODE, VALUE, STRINGS):
                return True
            own = may_be_loop and code == DISTINCT_NODE and operands[:1] == [operand]
            for inner in operands[own:] if code in (NODE, DISTINCT_NODE) else ():
                if (
                    not (own and self._is_location(inner, records, starts))
                    and (False, inner) not in seen
                ):
                    seen.add((False, inner))
                    pending.append((False, inner))
        return self._lead_to_one(roots)

    def _is_location(self, operand: int, records: list[Record], starts: list[int]) -> bool:
        if operand < len(self._nodes):
            return self._graph.shape(self._nodes[operand]).record == "LOCATION"
        return operand < starts[-1] and records[bisect_right(starts, operand) - 1][0] == LOCATION

    def _as_code(self, node: int, may_be_loop: bool) -> list[int]:
        graph = self._graph
        if not may_be_loop or not is_loop(graph, node):
            return [node]
        return [ref for ref in graph.refs[node][1:] if graph.shape(ref).record != "LOCATION"]

    def _lead_to_one(self, roots: set[int]) -> bool:
        reached, frontier = set(), roots - self._clean
        while frontier:
            self._reader.tables.budget.check()
            if not self._strings.isdisjoint(frontier):
                return True
            reached |= frontier
            frontier = {ref for node in frontier for ref in self._graph.refs[node]}
            frontier = frontier - reached - self._clean
        self._clean |= reached
        return False


def _id_count(record: Record) -> int:
    """How many ids a record of a function's metadata defines. A run of locations is one record."""
    code, operands = record
    return operands[0] if code == STRINGS or (code == LOCATION and len(operands) == 1) else 1
