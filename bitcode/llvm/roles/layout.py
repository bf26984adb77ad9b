"""The notation in which the tables give a record's operands.

A layout is a row of words. A plain word names a literal. `name:X`, or `X` alone, has role X.
The words after `*` repeat to the end of the record. Records grow at the end from release to
release, so only the operands that are present count.
"""

from enum import IntEnum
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
    head, _, repeat = (tuple(map(_field, part.split())) for part in words.partition("*"))
    literal = {OperandRole.LITERAL, *NAME_ROLES}
    literals = tuple(name for name, role in head if role in literal)
    refs = tuple(name for name, role in head if role not in literal)
    shape, overlong = (
        Shape(record, sort, literals, refs, distinct=distinct, editable=editable, opaque=opaque)
        for opaque in (False, True)
    )
    return Layout(
        shape, overlong, tuple(role for _, role in head), tuple(role for _, role in repeat)
    )


def _field(word: str) -> tuple[str, OperandRole]:
    name, _, role = word.rpartition(":")
    return (name, _ROLES[role]) if role in _ROLES else (word, OperandRole.LITERAL)


_ROLES = {role.name: role for role in OperandRole}
