"""The ids of blocks, and the name of any record by its block and code."""

from enum import IntEnum
from functools import lru_cache

from bitcode.llvm.roles import metadata
from bitcode.llvm.roles.instructions import INSTRUCTIONS
from bitcode.llvm.roles.values import CONSTANTS, TYPES

_SUMMARY = {
    1: "PERMODULE",
    2: "PERMODULE_PROFILE",
    3: "PERMODULE_GLOBALVAR_INIT_REFS",
    7: "ALIAS",
    10: "VERSION",
    11: "TYPE_TESTS",
    12: "TYPE_TEST_ASSUME_VCALLS",
    13: "TYPE_CHECKED_LOAD_VCALLS",
    14: "TYPE_TEST_ASSUME_CONST_VCALL",
    15: "TYPE_CHECKED_LOAD_CONST_VCALL",
    16: "VALUE_GUID",
    17: "CFI_FUNCTION_DEFS",
    18: "CFI_FUNCTION_DECLS",
    19: "PERMODULE_RELBF",
    20: "FLAGS",
    22: "TYPE_ID_METADATA",
    23: "PERMODULE_VTABLE_GLOBALVAR_INIT_REFS",
    24: "BLOCK_COUNT",
}


class BlockId(IntEnum):
    BLOCKINFO = 0
    MODULE = 8
    PARAMATTR = 9
    PARAMATTR_GROUP = 10
    CONSTANTS = 11
    FUNCTION = 12
    IDENTIFICATION = 13
    VALUE_SYMTAB = 14
    METADATA = 15
    METADATA_ATTACHMENT = 16
    TYPE = 17
    USELIST = 18
    MODULE_STRTAB = 19
    SUMMARY = 20
    OPERAND_BUNDLE_TAGS = 21
    METADATA_KIND = 22
    STRTAB = 23
    FULL_LTO_SUMMARY = 24
    SYMTAB = 25
    SYNC_SCOPE_NAMES = 26


def block_name(block_id: int) -> str:
    return _BLOCK_NAMES.get(block_id, "UNKNOWN_BLOCK")


_BLOCK_NAMES = {block.value: block.name for block in BlockId}


PLAIN_RECORDS: dict[int, dict[int, str]] = {
    BlockId.BLOCKINFO: {1: "SETBID", 2: "BLOCKNAME", 3: "SETRECORDNAME"},
    BlockId.MODULE: {
        1: "VERSION",
        2: "TRIPLE",
        3: "DATALAYOUT",
        4: "ASM",
        5: "SECTIONNAME",
        6: "DEPLIB",
        7: "GLOBALVAR",
        8: "FUNCTION",
        9: "ALIAS_OLD",
        11: "GCNAME",
        12: "COMDAT",
        13: "VSTOFFSET",
        14: "ALIAS",
        16: "SOURCE_FILENAME",
        17: "HASH",
        18: "IFUNC",
    },
    BlockId.PARAMATTR: {1: "ENTRY_OLD", 2: "ENTRY"},
    BlockId.PARAMATTR_GROUP: {3: "ENTRY"},
    BlockId.CONSTANTS: {1: "SETTYPE"},
    BlockId.FUNCTION: {1: "DECLAREBLOCKS", 33: "DEBUG_LOC_AGAIN", 35: "DEBUG_LOC"},
    BlockId.IDENTIFICATION: {1: "PRODUCER", 2: "EPOCH"},
    BlockId.VALUE_SYMTAB: {1: "VST_ENTRY", 2: "BBENTRY", 3: "FNENTRY"},
    BlockId.METADATA: {
        1: "STRING",
        4: "NAME",
        6: "KIND",
        8: "OLD_NODE",
        9: "OLD_FN_NODE",
        10: "NAMED_NODE",
        35: "STRINGS",
        36: "GLOBAL_DECL_ATTACHMENT",
        38: "INDEX_OFFSET",
        39: "INDEX",
    },
    BlockId.METADATA_ATTACHMENT: {11: "ATTACHMENT"},
    BlockId.TYPE: {1: "NUMENTRY", 19: "STRUCT_NAME"},
    BlockId.USELIST: {1: "USELIST_CODE_DEFAULT", 2: "USELIST_CODE_BB"},
    BlockId.SUMMARY: _SUMMARY,
    BlockId.OPERAND_BUNDLE_TAGS: {1: "OPERAND_BUNDLE_TAG"},
    BlockId.METADATA_KIND: {6: "KIND"},
    BlockId.STRTAB: {1: "BLOB"},
    BlockId.FULL_LTO_SUMMARY: _SUMMARY,
    BlockId.SYMTAB: {1: "BLOB"},
    BlockId.SYNC_SCOPE_NAMES: {1: "SYNC_SCOPE_NAME"},
}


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


@lru_cache(maxsize=1024)
def record_name(block_id: int, code: int) -> str:
    return (
        PLAIN_RECORDS.get(block_id, {}).get(code)
        or _LAID_OUT.get(block_id, {}).get(code)
        or f"CODE_{code}"
    )
