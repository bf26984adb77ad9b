"""Tells which function bodies need no reading when two modules differ only in their paths.

That is the commonest difference between large modules, and bodies are most of the work.
"""

from bitcode.bitstream.blocks import Block
from bitcode.llvm.graph import NULL, STRING, Graph
from bitcode.llvm.match.matcher import replaced_texts
from bitcode.llvm.resolve.metadata import possible_strings
from bitcode.llvm.resolve.module import ModuleReader
from bitcode.llvm.roles.blocks import BlockId
from bitcode.llvm.roles.instructions import DEBUG_INTRINSICS, METADATA_INPUT, OPERAND_BUNDLE
from bitcode.llvm.roles.values import METADATA

_PROVENANCE = ("FILE", "COMPILE_UNIT")
_TAKE_NO_STRING = DEBUG_INTRINSICS | {"llvm.experimental.noalias.scope.decl"}
_WITH_STRINGS_OR_OFFSETS = (BlockId.BLOCKINFO, BlockId.METADATA, BlockId.VALUE_SYMTAB)


def equal_bodies(a: ModuleReader, b: ModuleReader) -> set[int]:
    """The positions of the bodies that are sure to mean the same on both sides.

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
    version = a.tables.version
    return {
        position
        for position, body in enumerate(a.functions)
        if not _may_name(body, operands, version)
    }


def _may_be_equal(a: Block, b: Block) -> bool:
    """Blocks that hold strings or offsets are judged by the graph that they gave."""
    return a.shares_content_with(b) or (a.id == b.id and a.id in _WITH_STRINGS_OR_OFFSETS)


def _only_provenance_uses(graph: Graph, strings: set[int]) -> bool:
    for label, refs in zip(graph.labels, graph.refs, strict=True):
        if not strings.isdisjoint(refs) and label[0].record not in _PROVENANCE:
            return False
    # Only an intrinsic can take a string as an argument, and only if it is declared here.
    types = {
        graph.refs[node][0] for node in graph.globals if graph.names[node] not in _TAKE_NO_STRING
    }
    return all(graph.shape(part) is not METADATA for node in types for part in graph.refs[node])


def _may_name(body: Block, operands: set[int], version: int) -> bool:
    for block in body.children(BlockId.METADATA):
        for code, fields in block.records:
            # The first test is the quick one; the second tells an id from a line number.
            if operands.isdisjoint(fields):
                continue
            if not operands.isdisjoint(possible_strings(version, code, fields)):
                return True
    return any(code == OPERAND_BUNDLE and METADATA_INPUT in inputs for code, inputs in body.records)
