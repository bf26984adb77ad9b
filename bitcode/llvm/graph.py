"""A module as a graph, in which no id is left: every reference points at a node.

A node is an index into parallel lists, because a module has millions, and an object for each would
be slow. The classes are written out because each dataclass delays the start of `diff`.
"""

from enum import Enum, auto
from itertools import chain
from typing import Any, Final, NamedTuple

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


class Shape:
    """What kind of record a node is, and the names of its fields. Compared by identity."""

    __slots__ = ("distinct", "editable", "literals", "opaque", "record", "refs", "sort")

    def __init__(
        self,
        record: str,
        sort: Sort,
        literals: tuple[str, ...] = (),
        refs: tuple[str, ...] = (),
        *,
        distinct: bool = False,
        editable: bool = False,
        opaque: bool = False,
    ) -> None:
        self.record: Final = record
        self.sort: Final = sort
        self.literals: Final = literals
        self.refs: Final = refs
        self.distinct: Final = distinct
        """Two such nodes with equal content are still two nodes."""
        self.editable: Final = editable
        """If B uses another such node in its place, that is reported as a change to this one."""
        self.opaque: Final = opaque
        """The literals past the named ones have a meaning that we do not know."""

    def __repr__(self) -> str:
        return f"<Shape {self.record}>"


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


class Body:
    """A function's definition."""

    __slots__ = ("arguments", "debug", "nodes", "stream")

    def __init__(
        self, nodes: range, arguments: list[int], stream: list[int], debug: list[int]
    ) -> None:
        self.nodes = nodes
        """The nodes that were made while reading it."""
        self.arguments = arguments
        self.stream = stream
        """Blocks, instructions and debug records, in the order that the IR would print them."""
        self.debug = debug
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


class Graph:
    """One module: its nodes, and the tables that say more about some of them."""

    def __init__(self) -> None:
        self.labels: list[Label] = [(NOTHING,)]
        self.refs: list[list[int]] = [[]]
        self.names: dict[int, str] = {}
        """Of globals, structs and local values. A name is no part of a label."""
        self.attachments: dict[int, dict[str, list[int]]] = {}
        self.locations: dict[int, int] = {}
        self.forward_types: dict[int, list[int]] = {}
        """The types that an instruction states for operands that are defined after it."""

        self.globals: list[int] = []
        self.bodies: dict[int, Body] = {}
        self.stubs: dict[int, Origin] = {}
        """The functions whose body is only STUB nodes."""
        self.left_out: set[int] = set()
        """The functions whose bodies were not read, since the code differs throughout anyway."""
        self.facts: dict[tuple[str, int], int] = {}
        """By title, and by how many with that title came before."""
        self.debug_roots: set[int] = set()
        """The facts and globals that are debug info or provenance."""
        self.located_loops: set[int] = set()
        self.use_lists: list[UseList] = []

        self.numbering: dict[tuple[str, int], tuple[int, list[int]]] = {}
        """By id space and function (NULL for the module): the first id, and the nodes by id."""
        self.derived: dict[str, list[Any]] = {}
        """Hashes and offsets, by record."""
        self.spelling: dict[str, list[Any]] = {}
        """What has no bearing on the module's meaning, by record."""
        self.unread: list[str] = []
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
        return text(self.raw_string(node)[:most])

    def raw_string(self, node: int) -> bytes:
        label = self.labels[node]
        return label[1] if label[0] is STRING else b""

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
