"""Tells which function bodies need no reading when two modules differ only in their paths.

That is the commonest difference between large modules, and bodies are most of the work.
"""

from itertools import compress
from operator import itemgetter, not_

from bitcode.bitstream.blocks import Block
from bitcode.llvm.graph import NULL, STRING, Graph
from bitcode.llvm.match.matcher import replaced_texts
from bitcode.llvm.resolve.metadata import possible_strings
from bitcode.llvm.resolve.module import ModuleReader
from bitcode.llvm.roles.blocks import BlockId
from bitcode.llvm.roles.instructions import DEBUG_INTRINSICS
from bitcode.llvm.roles.metadata import LOCATION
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
    _, nodes = ours.numbering.get(("metadata", NULL), (0, []))
    operands = {number + 1 for number, node in enumerate(nodes) if node in strings}
    return {node for node, body in a.bodies.items() if not _may_name(a, body, operands)}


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


def _may_name(reader: ModuleReader, body: Block, operands: set[int]) -> bool:
    """Whether a body may refer to one of the strings that `operands` stand for.

    A body names a string in its metadata, which precedes its code, or in an operand bundle.
    """
    if not operands:
        return False
    data = reader.module.data
    if any(data.find(mark, body.start, body.end) >= 0 for mark in _METADATA_INPUTS):
        return True
    for block in body.head(unwanted={LOCATION}).children(BlockId.METADATA):
        # The first test is the quick one; the second tells an id from a line number.
        hits = map(not_, map(operands.isdisjoint, map(itemgetter(1), block.records)))
        for code, fields in compress(block.records, hits):
            if not operands.isdisjoint(possible_strings(reader.tables.version, code, fields)):
                return True
    return False
