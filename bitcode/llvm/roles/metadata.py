"""The operands of metadata records, in the LLVM 3.7 dialect that DXIL uses and in LLVM 14 to 22.

Operand 0 of a debug info record holds `distinct` in bit 0, and above it the flags that say which
revision of the record this is.
"""

from typing import NamedTuple

VALUE, NODE, DISTINCT_NODE, LOCATION, STRINGS, ARG_LIST = 2, 3, 5, 7, 35, 46


class Node(NamedTuple):
    record: str
    words: str
    needs: int = 0
    """Flags without which the record has an older layout, which we do not know."""
    sized_by: int = 0
    """The flag that makes `size` and `offset` references."""


_TYPE = "tag name:M file:M line scope:M baseType:M size align offset flags"
_COMPOSITE = f"{_TYPE} elements:M runtimeLang vtableHolder:M templateParams:M identifier:M"
_UNIT = (
    "language file:M producer:M isOptimized flags:M runtimeVersion splitDebugFilename:M"
    " emissionKind enums:M retainedTypes:M subprograms:M globals:M imports:M dwoId"
)
_SYMBOL = "scope:M name:M linkageName:M file:M line type:M"
_BOUNDS = "count:M lowerBound:M upperBound:M stride:M"

_BOTH = {
    7: Node("LOCATION", "line column scope:M0 inlinedAt:M isImplicitCode atomGroup atomRank"),
    12: Node("GENERIC_DEBUG", "tag version * M"),
    16: Node("FILE", "filename:M directory:M checksumKind checksum:M source:M"),
    19: Node("SUBROUTINE_TYPE", "flags types:M cc"),
    22: Node("LEXICAL_BLOCK", "scope:M file:M line column"),
    23: Node("LEXICAL_BLOCK_FILE", "scope:M file:M discriminator"),
    25: Node("TEMPLATE_TYPE", "name:M type:M defaulted"),
    29: Node("EXPRESSION", "* operation"),
    30: Node("OBJC_PROPERTY", "name:M file:M line getter:M setter:M attributes type:M"),
    31: Node("IMPORTED_ENTITY", "tag scope:M entity:M line name:M file:M elements:M"),
    33: Node("MACRO", "type line name:M value:M"),
    34: Node("MACRO_FILE", "type line file:M nodes:M"),
}

LLVM_3_7 = _BOTH | {
    13: Node("SUBRANGE", "count lowerBound"),
    14: Node("ENUMERATOR", "value name:M"),
    15: Node("BASIC_TYPE", "tag name:M size align encoding"),
    17: Node("DERIVED_TYPE", f"{_TYPE} extraData:M"),
    18: Node("COMPOSITE_TYPE", _COMPOSITE),
    20: Node("COMPILE_UNIT", _UNIT),
    21: Node(
        "SUBPROGRAM",
        f"{_SYMBOL} isLocal isDefinition scopeLine containingType:M virtuality virtualIndex flags"
        " isOptimized function:M templateParams:M declaration:M variables:M",
    ),
    24: Node("NAMESPACE", "scope:M file:M name:M line"),
    26: Node("TEMPLATE_VALUE", "tag name:M type:M value:M"),
    27: Node("GLOBAL_VAR", f"{_SYMBOL} isLocal isDefinition variable:M declaration:M"),
    28: Node("LOCAL_VAR", "tag scope:M name:M file:M line type:M arg flags"),
    32: Node("MODULE", "* M"),
}

MODERN = _BOTH | {
    13: Node("SUBRANGE", _BOUNDS, needs=4),
    14: Node("ENUMERATOR", "width name:M * value", needs=4),
    15: Node(
        "BASIC_TYPE", "tag name:M size align encoding flags extraInhabitants dataSize", sized_by=2
    ),
    17: Node("DERIVED_TYPE", f"{_TYPE} extraData:M addressSpace annotations:M ptrAuth", sized_by=2),
    18: Node(
        "COMPOSITE_TYPE",
        f"{_COMPOSITE} discriminator:M dataLocation:M associated:M allocated:M rank:M"
        " annotations:M extraInhabitants specification:M enumKind bitStride:M",
        sized_by=4,
    ),
    20: Node(
        "COMPILE_UNIT",
        f"{_UNIT} macros:M splitDebugInlining debugInfoForProfiling nameTableKind"
        " rangesBaseAddress sysroot:M sdk:M languageVersion",
    ),
    21: Node(
        "SUBPROGRAM",
        f"{_SYMBOL} scopeLine containingType:M spFlags virtualIndex flags unit:M templateParams:M"
        " declaration:M retainedNodes:M thisAdjustment thrownTypes:M annotations:M"
        " targetFuncName:M keyInstructions",
        needs=6,
    ),
    24: Node("NAMESPACE", "scope:M name:M"),
    26: Node("TEMPLATE_VALUE", "tag name:M type:M defaulted value:M"),
    27: Node(
        "GLOBAL_VAR",
        f"{_SYMBOL} isLocal isDefinition declaration:M templateParams:M align annotations:M",
        needs=4,
    ),
    28: Node(
        "LOCAL_VAR", "scope:M name:M file:M line type:M arg flags align annotations:M", needs=2
    ),
    32: Node("MODULE", "file:M scope:M name:M configMacros:M includePath:M apinotes:M line isDecl"),
    37: Node("GLOBAL_VAR_EXPR", "var:M expr:M"),
    40: Node("LABEL", "scope:M name:M file:M line column coroSuspendIdx"),
    41: Node(
        "STRING_TYPE",
        "tag name:M length:M lengthExpression:M locationExpression:M size align encoding",
        sized_by=2,
    ),
    44: Node("COMMON_BLOCK", "scope:M declaration:M name:M file:M line"),
    45: Node("GENERIC_SUBRANGE", _BOUNDS),
    47: Node("ASSIGN_ID", ""),
    48: Node(
        "SUBRANGE_TYPE",
        "name:M file:M line scope:M size align flags baseType:M lowerBound:M upperBound:M"
        " stride:M bias:M",
        sized_by=2,
    ),
    49: Node(
        "FIXED_POINT_TYPE", "tag name:M size align encoding flags kind factor * word", sized_by=2
    ),
}

PROVENANCE_NODES = ("llvm.dbg.", "dx.source.")
"""How the names of named nodes start that hold debug info, sources or arguments."""
PRODUCER_NODES = frozenset({"llvm.ident", "llvm.commandline"})

PROBES = "llvm.pseudo_probe_desc"
"""The named node without which a back end writes no pseudo probes."""

DEBUG_MODULE_FLAGS = frozenset(
    {
        "CodeView",
        "CodeViewGHash",
        "DWARF64",
        "Debug Info Version",
        "Dwarf Version",
        "debug-info-assignment-tracking",
    }
)
