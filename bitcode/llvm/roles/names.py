"""Names any record by its block and code."""

from bitcode.llvm.roles import metadata
from bitcode.llvm.roles.blocks import PLAIN_RECORDS, BlockId
from bitcode.llvm.roles.instructions import INSTRUCTIONS
from bitcode.llvm.roles.values import CONSTANTS, TYPES

_LAID_OUT: dict[int, dict[int, str]] = {
    BlockId.TYPE: {code: layout.shape.record for code, layout in TYPES.items()},
    BlockId.CONSTANTS: {code: layout.shape.record for code, layout in CONSTANTS.items()},
    BlockId.FUNCTION: {code: known.layout.shape.record for code, known in INSTRUCTIONS.items()},
    BlockId.METADATA: {
        metadata.VALUE: "VALUE",
        metadata.NODE: "NODE",
        metadata.DISTINCT_NODE: "DISTINCT_NODE",
        metadata.ARG_LIST: "ARG_LIST",
        **{code: node.record for code, node in metadata.MODERN.items()},
    },
}


def record_name(block_id: int, code: int) -> str:
    return (
        PLAIN_RECORDS.get(block_id, {}).get(code)
        or _LAID_OUT.get(block_id, {}).get(code)
        or f"CODE_{code}"
    )
