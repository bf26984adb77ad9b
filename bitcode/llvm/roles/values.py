"""The operands of types, constants and globals."""

from bitcode.llvm.graph import Sort
from bitcode.llvm.roles.layout import Layout, layout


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
