"""The operands of the records in a function's body."""

from enum import Enum, auto
from typing import NamedTuple

from bitcode.llvm.graph import Sort
from bitcode.llvm.roles.layout import Layout, layout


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
