"""An object file or a program in terms that ELF, PE, COFF and Mach-O share.

A reader leaves no byte out. Each is in a header field, a section, a stamp, `gaps` or
`unused_names`, unless it only says where other bytes lie or the reader has recomputed it.
"""

import struct
from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from itertools import repeat
from operator import sub
from time import gmtime, strftime
from typing import Any, NamedTuple

from bitcode.budget import Budget
from bitcode.errors import LimitError, MalformedError
from bitcode.slices import Bytes, Window
from bitcode.wording import escaped

MAX_BYTES = 512 << 20
MAX_SECTIONS = 500_000
MAX_TABLE_ROWS = 4_000_000
"""Symbols and relocations, together."""

UNDEFINED, ABSOLUTE, COMMON = 0, -0xFFF1, -0xFFF2
"""What a symbol that lies in no section has in place of a section's index."""

Fields = dict[str, object]
"""Values by the names that a finding gives them."""


class SymbolRole(Enum):
    FUNCTION = auto()
    DATA = auto()
    FILE = auto()
    """It names a source file."""
    SECTION = auto()
    """It stands for the start of its section."""
    LABEL = auto()
    """It exists only so that relocations can name a place."""
    DEBUG = auto()


class Symbol(NamedTuple):
    name: str
    value: int
    size: int
    section: int
    role: SymbolRole
    is_local: bool
    traits: tuple[tuple[str, object], ...]
    """Every other field, by name."""
    fallback: int | None = None
    """The symbol that takes this one's place if nothing defines it."""


class Relocation(NamedTuple):
    offset: int
    type: int
    target: int
    """A symbol's index or, if negative, minus a section's."""
    addend: int | None


class Purpose(Enum):
    PROGRAM = auto()
    DEBUG = auto()
    """Debug info or provenance by its name. It is code after all if code refers to it."""
    FOLLOWER = auto()
    """A table that an assembler or a linker works out from the code and the symbols."""
    TABLE = auto()
    """Symbols, relocations or a group, which the reader has decoded."""
    NAMES = auto()


@dataclass(slots=True, eq=False)
class ObjectSection:
    """A section, or a table or blob that the format keeps outside its sections."""

    index: int
    name: str
    part: str
    """What it counts under. Problem ids use this, so it holds no symbol's name."""
    purpose: Purpose = Purpose.PROGRAM
    data: Bytes = b""
    """Empty where the bytes are indexes that the other attributes stand for."""
    offset: int = 0
    size: int = 0
    """How many bytes of the file it takes."""
    base: int = 0
    """The value of a symbol at its start."""
    place: tuple[int, int] = (0, 0)
    """Its address and its offset in the file, each only where anything depends on it."""
    is_loaded: bool = False
    is_executable: bool = False
    holds_strings: bool = False
    holds_file: bool = False
    packed_from: int | None = None
    """Where the compressed stream starts, if it is compressed."""
    fields: Fields = field(default_factory=dict)
    links: dict[str, int] = field(default_factory=dict)
    """The fields that name another section."""
    group: int = 0
    signature: str = ""
    """The name of the symbol by which a linker keeps one copy of it."""
    symbols: list[Symbol] = field(default_factory=list)
    table: int = 0
    """The symbol table that `relocations` and `named_symbols` refer to."""
    relocations: list[Relocation] = field(default_factory=list)
    applies_to: int = 0
    """The section that `relocations` change."""
    named_symbols: dict[str, list[int]] = field(default_factory=dict)
    is_undecoded: bool = False
    """Whether it may name any symbol of `table` in a way that we cannot read."""


class StampType(Enum):
    DATE = auto()
    BUILD_ID = auto()
    PDB_NAME = auto()
    PRODUCER = auto()
    CHECKSUM = auto()
    """Only one that the reader has recomputed."""


class Stamp(NamedTuple):
    """Something that a tool wrote about its own run, and that has no effect on the program."""

    type: StampType
    title: str
    value: str
    section: int = 0
    span: range = range(0)
    """Where it lies in that section, whose comparison leaves those bytes out."""


@dataclass(slots=True, eq=False)
class ObjectFile:
    format: str
    data: Bytes
    header: Fields
    header_size: int
    sections: list[ObjectSection]
    """The first stands for no section."""
    gaps: list[bytes]
    relocation_name: Callable[[int], str] = "type {}".format
    unused_names: list[bytes] = field(default_factory=list)
    layout: Fields = field(default_factory=dict)
    """Segments and directories: the addresses that shift when any section grows."""
    mapped: list[range] = field(default_factory=list)
    """The stretches of the file that a loader maps whole, with what lies between sections."""
    stamps: list[Stamp] = field(default_factory=list)
    is_linked: bool = False
    has_sizes: bool = False
    """Whether symbols state their sizes. If not, each is taken to reach up to the next."""


class Extents:
    """Hands out the pieces of a file, each at most once, and knows what is left."""

    def __init__(self, data: Bytes, budget: Budget) -> None:
        if len(data) > MAX_BYTES:
            raise LimitError("the object file passes the limit of 512 MiB", MAX_BYTES)
        self.data = data
        self.budget = budget
        self._taken: list[tuple[int, int]] = []
        self._bytes = self._rows = 0

    def take(self, start: int, size: int) -> Window:
        self.budget.check(start)
        if size < 0 or start + size > len(self.data):
            message = "the object file is cut short, or points outside itself"
            raise MalformedError(message, min(start, len(self.data)))
        self._bytes += size
        if self._bytes > len(self.data):
            raise MalformedError("the object file has sections that overlap", start)
        if size:
            self._taken.append((start, start + size))
        return Window(self.data, start, start + size)

    def table(self, layout: str, start: int, count: int) -> list[tuple[Any, ...]]:
        """Takes and unpacks rows of that `struct` layout."""
        return self.rows(layout, self.take(start, count * struct.calcsize(layout)), start)

    def rows(self, layout: str, data: Bytes, at: int) -> list[tuple[Any, ...]]:
        count, rest = divmod(len(data), struct.calcsize(layout))
        if rest:
            raise MalformedError("a table ends in the middle of a row", at)
        self.count_rows(count, at)
        return list(struct.iter_unpack(layout, data[:]))

    def count_rows(self, count: int, at: int) -> None:
        self.budget.check(at)
        self._rows += count
        if self._rows > MAX_TABLE_ROWS:
            message = f"the object file has more than {MAX_TABLE_ROWS:,} symbols and relocations"
            raise LimitError(message, at)

    def gaps(self) -> list[bytes]:
        found, at = [], 0
        for start, end in [*sorted(self._taken), (len(self.data), len(self.data))]:
            if start < at:
                raise MalformedError("the object file has sections that overlap", start)
            if start > at:
                found.append(self.data[at:start])
            at = end
        return found


class NameTable:
    """NUL-terminated names, which may share their ends."""

    def __init__(self, data: bytes, offset: int, *, header_size: int = 0) -> None:
        self._data, self._offset = data, offset
        self._starts, self._ends = array("q", [0]), array("q", [header_size - 1])
        """Of each name that was read."""
        # Many symbols can name the same long text, so reading is bounded as well as the file.
        self._allowance = 4 * len(data) + (32 << 20)

    def names(self, starts: Sequence[int]) -> list[str]:
        data, ends = self._data, []
        for first in range(0, len(starts), 64):
            some = starts[first : first + 64]
            ends += (found := list(map(data.find, repeat(0), some)))
            if -1 in found:
                raise MalformedError("a table of names has a name with no end", self._offset)
            self._allowance -= sum(map(sub, found, some))
            if self._allowance < 0:
                raise LimitError(
                    "a table of names refers to the same bytes too often", self._offset
                )
        self._starts.extend(starts)
        self._ends.extend(ends)
        return [escaped(data[start:end]) for start, end in zip(starts, ends, strict=True)]

    def name(self, start: int) -> str:
        return self.names([start])[0]

    def unused(self) -> list[bytes]:
        found, at = [], 0
        for start, end in [
            *sorted(zip(self._starts, self._ends, strict=True)),
            (len(self._data), 0),
        ]:
            if start > at:
                found.append(self._data[at:start])
            if end >= at:
                at = end + 1
        return found


class NumberReader:
    """Reads the LEB128 numbers of DWARF and of LLVM's own sections."""

    def __init__(self, data: bytes, offset: int = 0) -> None:
        self.data, self.at = data, 0
        self._offset = offset

    def number(self, *, signed: bool = False) -> int:
        value = 0
        for count, byte in enumerate(self.data[self.at : self.at + 10], 1):
            value |= (byte & 127) << 7 * (count - 1)
            if byte < 128:
                self.at += count
                return value - (1 << 7 * count) if signed and byte & 64 else value
        raise MalformedError("a number has no end", self._offset + self.at)

    def numbers(self) -> Iterator[int]:
        while self.at < len(self.data):
            yield self.number()


def check_section_count(count: int) -> None:
    if count > MAX_SECTIONS:
        raise LimitError(f"the object file has more than {MAX_SECTIONS:,} sections", 0)


def with_sizes(symbols: Iterable[Symbol], sections: Sequence[ObjectSection]) -> list[Symbol]:
    """Gives each function and variable that has no size all the bytes up to the next one."""
    sized = list(symbols)
    roles = SymbolRole.FUNCTION, SymbolRole.DATA
    places = [(y.section, y.value, n) for n, y in enumerate(sized) if y.role in roles]
    home = start = end = 0
    for index, value, number in sorted(places, reverse=True):
        if index <= 0:
            break
        if index != home:
            home, start = index, sections[index].base + len(sections[index].data)
            end = start
        if value < start:
            start, end = value, start
        if not sized[number].size:
            sized[number] = sized[number]._replace(size=max(0, end - value))
    return sized


def date_stamp(title: str, seconds: int, section: int = 0, span: range = range(0)) -> Stamp:
    is_date = 0 < seconds < 0xFFFFFFFF
    text = strftime("%Y-%m-%d %H:%M:%S UTC", gmtime(seconds)) if is_date else hex(seconds)
    return Stamp(StampType.DATE, title, text if seconds else "none", section, span)
