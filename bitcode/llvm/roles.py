"""What each block, record and operand of LLVM bitcode means, as tables. A new record is one row.

A layout is a row of words. A plain word names a literal. `name:X`, or `X` alone, has role X.
The words after `*` repeat to the end of the record. Records grow at the end from release to
release, so only the operands that are present count.
"""

from enum import Enum, IntEnum, auto
from functools import cache, lru_cache
from typing import NamedTuple

from bitcode.llvm.graph import Shape, Sort


class OperandRole(IntEnum):
    LITERAL = 0
    V = 1
    """A relative value id, followed by its type if it is defined later."""
    R = 2
    """A relative value id."""
    S = 3
    """A signed relative value id."""
    A = 4
    """An absolute value id."""
    T = 5
    """A type id."""
    B = 6
    """The index of a basic block."""
    P = 7
    """An attribute list's number plus one; 0 is none."""
    M = 8
    """A metadata id plus one; 0 is null."""
    M0 = 9
    """A metadata id."""
    A1 = 10
    """An absolute value id plus one; 0 is none."""
    COMDAT = 11
    # These are numbers of names, and become the name itself.
    SECTION = 12
    GC = 13
    SCOPE = 14
    TAG = 15


NAME_ROLES = frozenset({OperandRole.SECTION, OperandRole.GC, OperandRole.SCOPE, OperandRole.TAG})


class Layout(NamedTuple):
    shape: Shape
    overlong: Shape
    """The shape of a record that has more operands than we know of."""
    head: tuple[OperandRole, ...]
    repeat: tuple[OperandRole, ...]


def layout(
    record: str, sort: Sort, words: str = "", *, distinct: bool = False, editable: bool = False
) -> Layout:
    head, _, repeat = words.partition("*")
    literals, refs, roles = _fields(head)
    shape = Shape(record, sort, literals, refs, distinct=distinct, editable=editable)
    overlong = Shape(
        record, sort, literals, refs, distinct=distinct, editable=editable, opaque=True
    )
    return Layout(shape, overlong, roles, _fields(repeat)[2])


@cache
def _fields(words: str) -> tuple[tuple[str, ...], tuple[str, ...], tuple[OperandRole, ...]]:
    """The names of the literals and of the references, and the role of every operand."""
    literals: list[str] = []
    refs: list[str] = []
    roles = []
    for word in words.split():
        name, _, letter = word.rpartition(":")
        role = _ROLES.get(letter)
        (refs if role and role not in NAME_ROLES else literals).append(name if role else word)
        roles.append(role or OperandRole.LITERAL)
    return tuple(literals), tuple(refs), tuple(roles)


_ROLES = {role.name: role for role in OperandRole}


# Types, constants and globals.


def _type(record: str, words: str = "", *, named: bool = False) -> Layout:
    return layout(f"TYPE_{record}", Sort.TYPE, words, distinct=named, editable=named)


TYPES = {
    2: _type("VOID"),
    3: _type("FLOAT"),
    4: _type("DOUBLE"),
    5: _type("LABEL"),
    6: _type("OPAQUE", "packed", named=True),
    7: _type("INTEGER", "width"),
    8: _type("POINTER", "pointee:T addrspace"),
    10: _type("HALF"),
    11: _type("ARRAY", "count element:T"),
    12: _type("VECTOR", "count element:T scalable"),
    13: _type("X86_FP80"),
    14: _type("FP128"),
    15: _type("PPC_FP128"),
    16: _type("METADATA"),
    17: _type("X86_MMX"),
    18: _type("STRUCT_ANON", "packed * T"),
    20: _type("STRUCT_NAMED", "packed * T", named=True),
    21: _type("FUNCTION", "vararg result:T * T"),
    22: _type("TOKEN"),
    23: _type("BFLOAT"),
    24: _type("X86_AMX"),
    25: _type("OPAQUE_POINTER", "addrspace"),
    # `count` types follow, then literals.
    26: _type("TARGET", "count * literal", named=True),
}
VOID, LABEL, METADATA, FUNCTION_TYPE = (TYPES[code].shape for code in (2, 5, 16, 21))


def _constant(record: str, words: str = "") -> Layout:
    """The layout of a constant.

    The first reference is the constant's type, which the last SETTYPE record gives.
    """
    compound = "A" in words.split()
    return layout(f"CST_{record}", Sort.CONSTANT, f"type:T {words}", editable=compound)


CONSTANTS = {
    2: _constant("NULL"),
    3: _constant("UNDEF"),
    4: _constant("INTEGER", "value"),
    5: _constant("WIDE_INTEGER", "* word"),
    6: _constant("FLOAT", "* word"),
    7: _constant("AGGREGATE", "* A"),
    8: _constant("STRING", "* character"),
    9: _constant("CSTRING", "* character"),
    10: _constant("BINOP", "op A A flags"),
    11: _constant("CAST", "op T A"),
    12: _constant("GEP", "T * T A"),
    13: _constant("SELECT", "A A A"),
    14: _constant("EXTRACTELT", "T A T A"),
    15: _constant("INSERTELT", "A A T A"),
    16: _constant("SHUFFLEVEC", "A A A"),
    17: _constant("CMP", "T A A predicate"),
    18: _constant("INLINEASM", "* character"),
    19: _constant("SHUFFLEVEC", "T A A A"),
    20: _constant("INBOUNDS_GEP", "T * T A"),
    21: _constant("BLOCKADDRESS", "T A block"),
    22: _constant("DATA", "* element"),
    23: _constant("INLINEASM", "* character"),
    24: _constant("GEP", "T flags * T A"),
    25: _constant("UNOP", "op A"),
    26: _constant("POISON"),
    27: _constant("DSO_LOCAL_EQUIVALENT", "T A"),
    28: _constant("INLINEASM", "* character"),
    29: _constant("NO_CFI", "T A"),
    30: _constant("INLINEASM", "T * character"),
    31: _constant("GEP", "T flags width low high * T A"),
    32: _constant("GEP", "T flags * T A"),
    33: _constant("PTRAUTH", "* A"),
    34: _constant("PTRAUTH", "* A"),
}

UNTYPED_GEPS = {12: _constant("GEP", "* T A"), 20: _constant("INBOUNDS_GEP", "* T A")}
"""Before LLVM 3.7 these lack the leading type, and so have an even length."""


def _global(record: str, words: str) -> Layout:
    return layout(record, Sort.GLOBAL, words, distinct=True, editable=True)


_ALIAS = "aliasee:A linkage visibility dll thread_local unnamed_addr"

# From LLVM 5, two operands that place the name in STRTAB come before these.
GLOBALS = {
    7: _global(
        "GLOBALVAR",
        "type:T flags initializer:A1 linkage align section:SECTION visibility thread_local"
        " unnamed_addr externally_initialized dll comdat:COMDAT attributes:P dso_local"
        " partition partition_size sanitizer code_model",
    ),
    8: _global(
        "FUNCTION",
        "type:T cc declaration linkage attributes:P align section:SECTION visibility gc:GC"
        " unnamed_addr prologue:A1 dll comdat:COMDAT prefix:A1 personality:A1 dso_local addrspace"
        " partition partition_size",
    ),
    9: _global("ALIAS", f"type:T {_ALIAS}"),
    14: _global("ALIAS", f"type:T addrspace {_ALIAS} dso_local partition partition_size"),
    18: _global(
        "IFUNC", "type:T addrspace resolver:A linkage visibility dso_local partition partition_size"
    ),
}

LOCAL_LINKAGES = frozenset({3, 9, 13, 14})
AVAILABLE_EXTERNALLY = 12


# The records in a function's body.


class Effect(Enum):
    """What a record does to the numbering of values, instructions and blocks."""

    VALUE = auto()
    VOID = auto()
    CALL = auto()
    """Defines a value unless the callee returns void."""
    PREFIX = auto()
    """Belongs to the next instruction, and is not one itself."""
    DEBUG = auto()
    """Written after the instruction that it comes before, and is not one itself."""


class InstructionLayout(NamedTuple):
    layout: Layout
    effect: Effect
    ends_block: bool


def _record(record: str, effect: Effect, words: str, ends_block: bool = False) -> InstructionLayout:
    return InstructionLayout(layout(record, Sort.LOCAL, words, distinct=True), effect, ends_block)


def _value(record: str, words: str) -> InstructionLayout:
    return _record(f"INST_{record}", Effect.VALUE, words)


def _void(record: str, words: str) -> InstructionLayout:
    return _record(f"INST_{record}", Effect.VOID, words)


def _terminator(record: str, words: str = "", effect: Effect = Effect.VOID) -> InstructionLayout:
    return _record(f"INST_{record}", effect, words, ends_block=True)


def _debug(record: str, words: str) -> InstructionLayout:
    return _record(f"DEBUG_RECORD_{record}", Effect.DEBUG, f"location:M0 {words}")


_VARIABLE = "variable:M0 expression:M0"
_ATOMIC = "ordering syncscope:SCOPE"

INSTRUCTIONS = {
    2: _value("BINOP", "V R op flags"),
    3: _value("CAST", "V to:T op flags"),
    6: _value("EXTRACTELT", "V V"),
    7: _value("INSERTELT", "V R V"),
    8: _value("SHUFFLEVEC", "V R R"),
    10: _terminator("RET", "V"),
    11: _terminator("BR", "B B condition:R"),
    12: _terminator("SWITCH", "T R B * A B"),
    15: _terminator("UNREACHABLE"),
    16: _value("PHI", "T * S B"),
    19: _value("ALLOCA", "T T size:A align addrspace"),
    20: _value("LOAD", "V type:T align volatile"),
    23: _value("VAARG", "T R T"),
    26: _value("EXTRACTVAL", "V * index"),
    27: _value("INSERTVAL", "V V * index"),
    28: _value("CMP2", "V R predicate flags"),
    29: _value("VSELECT", "V R condition:V flags"),
    31: _terminator("INDIRECTBR", "T R * B"),
    36: _void("FENCE", _ATOMIC),
    38: _value("ATOMICRMW", f"V R op volatile {_ATOMIC} align"),
    39: _terminator("RESUME", "V"),
    41: _value("LOADATOMIC", f"V type:T align volatile {_ATOMIC}"),
    43: _value("GEP", "flags T * V"),
    44: _void("STORE", "pointer:V value:V align volatile"),
    45: _void("STOREATOMIC", f"pointer:V value:V align volatile {_ATOMIC}"),
    46: _value("CMPXCHG", f"V V R volatile {_ATOMIC} failure_ordering weak align"),
    47: _value("LANDINGPAD", "T cleanup clauses * clause V"),
    48: _terminator("CLEANUPRET", "R B"),
    49: _terminator("CATCHRET", "R B"),
    50: _value("CATCHPAD", "R count * V"),
    51: _value("CLEANUPPAD", "R count * V"),
    52: _terminator("CATCHSWITCH", "R count * B", Effect.VALUE),
    55: _record("OPERAND_BUNDLE", Effect.PREFIX, "tag:TAG * V"),
    56: _value("UNOP", "V op flags"),
    58: _value("FREEZE", "V"),
    59: _value("ATOMICRMW", f"V V op volatile {_ATOMIC} align"),
    60: _record("BLOCKADDR_USERS", Effect.PREFIX, "* A"),
    61: _debug("VALUE", f"{_VARIABLE} value:M0"),
    62: _debug("DECLARE", f"{_VARIABLE} value:M0"),
    63: _debug("ASSIGN", f"{_VARIABLE} value:M0 id:M0 addressExpression:M0 address:M0"),
    64: _debug("VALUE_SIMPLE", f"{_VARIABLE} value:R"),
    65: _debug("LABEL", "variable:M0"),
    66: _debug("DECLARE_VALUE", f"{_VARIABLE} value:M0"),
    # The callee's type decides the roles of the arguments that follow it. Further targets of an
    # invoke or callbr become the last references.
    13: _terminator("INVOKE", "attributes:P cc type:T callee:V", Effect.CALL),
    34: _record("INST_CALL", Effect.CALL, "attributes:P cc flags type:T callee:V"),
    57: _terminator("CALLBR", "attributes:P cc type:T callee:V", Effect.CALL),
}

DECLAREBLOCKS, DEBUG_LOC_AGAIN, DEBUG_LOC_RECORD = 1, 33, 35
INVOKE, PHI, CALL, CALLBR = 13, 16, 34, 57

CALLS = frozenset(INSTRUCTIONS[code].layout.shape for code in (INVOKE, CALL, CALLBR))
CALLEE = 2
"""Where a call's references hold the callee, after the attributes and the type."""

METADATA_INPUT = 0x80000000
"""In an operand bundle, this comes before an input that is metadata."""

DEBUG_INTRINSICS = frozenset(
    f"llvm.dbg.{name}" for name in ("addr", "assign", "declare", "label", "value")
)


# Metadata, in the LLVM 3.7 dialect that DXIL uses and in LLVM 14 to 22. Operand 0 of a debug info
# record holds `distinct` in bit 0, and above it the flags that say which revision it is.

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


# The ids of blocks, and the name of any record by its block and code.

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
        VALUE: "VALUE",
        NODE: "NODE",
        DISTINCT_NODE: "DISTINCT_NODE",
        ARG_LIST: "ARG_LIST",
        **{code: node.record for code, node in MODERN.items()},
    },
}


@lru_cache(maxsize=1024)
def record_name(block_id: int, code: int) -> str:
    return (
        PLAIN_RECORDS.get(block_id, {}).get(code)
        or _LAID_OUT.get(block_id, {}).get(code)
        or f"CODE_{code}"
    )
