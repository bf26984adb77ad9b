"""A module as a graph, in which no id is left: every reference points at a node.

A node is an index into parallel lists, because a module has millions and objects are dear.
"""

from dataclasses import dataclass, field
from enum import Enum, auto
from itertools import chain
from typing import Any, NamedTuple

NULL = 0
"""The node that an absent reference points at."""
_MAX_NAME = 4096


class Sort(Enum):
    TYPE = auto()
    ATTRIBUTES = auto()
    CONSTANT = auto()
    GLOBAL = auto()
    METADATA = auto()
    DEBUG_INFO = auto()
    LOCAL = auto()
    """An argument, block, instruction or location: it is matched within its function."""
    FACT = auto()
    """A record that stands alone, such as the triple or a named metadata node."""
    SUMMARY = auto()


@dataclass(frozen=True, slots=True, eq=False)
class Shape:
    """What kind of record a node is, and the names of its fields. Compared by identity."""

    record: str
    sort: Sort
    literals: tuple[str, ...] = ()
    refs: tuple[str, ...] = ()
    distinct: bool = False
    """Two such nodes with equal content are still two nodes."""
    editable: bool = False
    """A node with other content, used in the same place, is this node changed."""
    opaque: bool = False
    """The literals past the named ones have a meaning that we do not know."""


Label = tuple[Any, ...]
"""A node's Shape, then its literal operands."""

NOTHING = Shape("NULL", Sort.FACT)
UNKNOWN = Shape("UNKNOWN", Sort.FACT, distinct=True, opaque=True)
"""A record that we cannot read. Its literals are its name, then its operands as they stand."""

ARGUMENT = Shape("ARGUMENT", Sort.LOCAL, ("number",), distinct=True)
BASIC_BLOCK = Shape("BASIC_BLOCK", Sort.LOCAL, distinct=True)
DEBUG_LOC = Shape(
    "DEBUG_LOC",
    Sort.LOCAL,
    ("line", "column", "isImplicitCode", "atomGroup", "atomRank"),
    ("scope", "inlinedAt"),
)
STUB = Shape("STUB", Sort.LOCAL, ("number",), distinct=True)
"""Stands for a body that both sides have, and refers to what it uses outside itself."""
STRING = Shape("STRING", Sort.METADATA, ("text",))
NAMED_NODE = Shape("NAMED_NODE", Sort.FACT, ("name",))

TRIPLE = "the target triple"
LOOP_ID = "llvm.loop id"
"""The attachment that keeps a loop's own node; `llvm.loop` holds only its properties."""
DEBUG_ATTACHMENTS = frozenset({"dbg", "DIAssignID", "heapallocsite"})


@dataclass(slots=True)
class Body:
    """A function's definition."""

    nodes: range
    """The nodes that were made while reading it."""
    arguments: list[int]
    stream: list[int]
    """Blocks, instructions and debug records, in the order that the IR would print them."""
    debug: list[int]
    """The debug calls and records among `stream`."""

    def code(self) -> list[int]:
        debug = set(self.debug)
        return [node for node in self.stream if node not in debug]


class Origin(NamedTuple):
    """What debug info says of a function."""

    name: str
    file: str
    line: int


class UseList(NamedTuple):
    """The order of a value's uses, as a permutation of the order in which a reader meets them."""

    function: int
    value: int
    order: tuple[int, ...]


@dataclass(slots=True)
class Graph:
    labels: list[Label] = field(default_factory=lambda: [(NOTHING,)])
    refs: list[list[int]] = field(default_factory=lambda: [[]])
    names: dict[int, str] = field(default_factory=dict)
    """Of globals, structs and local values. A name is no part of a label."""
    attachments: dict[int, dict[str, list[int]]] = field(default_factory=dict)
    locations: dict[int, int] = field(default_factory=dict)
    forward_types: dict[int, list[int]] = field(default_factory=dict)
    """The types that an instruction states for operands that are defined after it."""

    globals: list[int] = field(default_factory=list)
    bodies: dict[int, Body] = field(default_factory=dict)
    stubs: dict[int, Origin] = field(default_factory=dict)
    """The functions whose body is only STUB nodes."""
    facts: dict[tuple[str, int], int] = field(default_factory=dict)
    """By title, and by how many with that title came before."""
    debug_roots: set[int] = field(default_factory=set)
    """The facts and globals that are debug info or provenance."""
    located_loops: set[int] = field(default_factory=set)
    use_lists: list[UseList] = field(default_factory=list)

    numbering: dict[tuple[str, int], tuple[int, list[int]]] = field(default_factory=dict)
    """By id space and function (NULL for the module): the first id, and the nodes in id order."""
    derived: dict[str, list[Any]] = field(default_factory=dict)
    """Hashes and offsets, by record."""
    spelling: dict[str, list[Any]] = field(default_factory=dict)
    """What has no bearing on the module's meaning, by record."""
    unread: list[str] = field(default_factory=list)
    """The records that may hold ids which we could not follow."""

    def add(self, label: Label, refs: list[int]) -> int:
        self.labels.append(label)
        self.refs.append(refs)
        return len(self.refs) - 1

    def shape(self, node: int) -> Shape:
        shape: Shape = self.labels[node][0]
        return shape

    def literal(self, node: int, name: str) -> Any:
        """The literal field of that name, or None."""
        label = self.labels[node]
        names = label[0].literals
        return label[at] if name in names and (at := names.index(name) + 1) < len(label) else None

    def ref(self, node: int, name: str) -> int:
        """The reference field of that name, or NULL."""
        names, refs = self.labels[node][0].refs, self.refs[node]
        return refs[at] if name in names and (at := names.index(name)) < len(refs) else NULL

    def string(self, node: int, most: int | None = _MAX_NAME) -> str:
        """The text of a metadata string, up to `most` bytes; empty for any other node."""
        label = self.labels[node]
        return text(label[1][:most]) if label[0] is STRING else ""

    def described_by(self, node: int) -> int:
        """The debug info of a function or a variable, or NULL."""
        described = self.attachments.get(node, {}).get("dbg", [NULL])[0]
        return self.ref(described, "var") or described

    def spread(self, roots: set[int], reached: set[int], first: int = NULL) -> set[int]:
        """Adds the roots and all that they lead to, NULL included, to `reached`, and gives that.

        The references of the nodes before `first` are not followed.
        """
        frontier = roots
        while frontier:
            reached |= frontier
            users = [node for node in frontier if node >= first] if first else frontier
            frontier = set(chain.from_iterable(map(self.refs.__getitem__, users))) - reached
        return reached

    def triple(self) -> str:
        triple: str = self.literal(self.facts.get((TRIPLE, 0), NULL), "value") or ""
        return triple

    def named_node(self, name: str) -> list[int]:
        return self.refs[self.facts.get((f"!{name}", 0), NULL)]


def text(characters: bytes | list[int]) -> str:
    """Decodes without loss, so that different bytes never give equal names."""
    return bytes(characters).decode("utf-8", "surrogateescape")


def signed(operand: int) -> int:
    """The sign is in the low bit, and "minus zero" is the least 64-bit number."""
    return -(operand >> 1 or 1 << 63) if operand & 1 else operand >> 1


def stem(name: str) -> str:
    """A name without the numbers that LLVM appends to keep it unique."""
    parts = name.split(".")
    while len(parts) > 1 and parts[-1].isdigit():
        parts.pop()
    return ".".join(parts)
