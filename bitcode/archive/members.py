"""What every kind of archive is read into."""

import stat
from collections.abc import Callable, Hashable, Mapping, Sequence
from enum import Enum
from functools import lru_cache
from typing import NamedTuple

from bitcode.comparison import Clue, Impact
from bitcode.slices import Bytes, equal


class HeaderField(Enum):
    """What an archive records of a member beside its name and contents, and how much it matters."""

    DATE = "dates", Impact.DEBUG, Clue.DATE
    OWNER = "owners", Impact.DEBUG, Clue.OWNER
    ACCESS = "permissions", Impact.CODE, Clue.PERMISSIONS
    MODE = "permissions", Impact.DEBUG, Clue.PERMISSIONS
    COMMENT = "comments", Impact.DEBUG, None
    ARCHIVER = "notes on the archiver and its system", Impact.DEBUG, None
    FILE_TYPE = "types", Impact.CODE, None
    OTHER = "other header fields", Impact.UNKNOWN, None

    def __init__(self, noun: str, impact: Impact, clue: Clue | None) -> None:
        self.noun, self.impact, self.clue = noun, impact, clue

    # Enum's own hash is slow, and comparing one file of an archive looks up dozens of these.
    __hash__ = object.__hash__


class ArchiveMember(NamedTuple):
    name: str
    """Only ever a label: it may be any path."""
    offset: int
    stored: Bytes
    """The bytes as they lie in the archive."""
    fields: Mapping[HeaderField, Sequence[str]] = {}
    """Each field may be recorded several times, as the date is in a zip."""
    packing: "MemberPacking | None" = None
    link_target: bytes = b""
    """Where a link in a tar file points. A zip stores that as the contents."""

    @property
    def size(self) -> int:
        return self.packing.size if self.packing else len(self.stored)

    def is_stored_like(self, other: "ArchiveMember") -> bool:
        """Whether the two are the same bytes, packed in the same way."""
        ours, theirs = (p and (p.method, p.size, p.checksum) for p in (self.packing, other.packing))
        return ours == theirs and equal(self.stored, other.stored)

    def open(self) -> Bytes:
        """The contents. Reading them may raise BitcodeError."""
        return self.packing.unpack() if self.packing else self.stored


class MemberPacking(NamedTuple):
    """How a member is compressed, and what it is said to unpack to."""

    method: str
    size: int
    checksum: Hashable
    unpack: Callable[[], Bytes]


class SymbolIndex(NamedTuple):
    """The table in which a linker looks up the member that defines a symbol."""

    member: ArchiveMember
    symbols: list[tuple[str, int]]
    """Each name, with the position of its member in `Archive.members`."""


class Archive(NamedTuple):
    members: list[ArchiveMember]
    unread: list[bytes]
    """The bytes that no field accounts for."""
    indexes: Sequence[SymbolIndex] = ()
    name_tables: Sequence[ArchiveMember] = ()
    comment: str = ""


def access(mode: int, owners: Sequence[str]) -> list[str]:
    """What decides who can use an unpacked file, and as whom it runs.

    The usual umasks differ in whether the group and others may write, so that is left out.
    """
    runs_as = owners if mode & (stat.S_ISUID | stat.S_ISGID) else ()
    return [f"{mode & 0o7755:03o}", *(f"{mode & 0o7755:o}, run as {owner}" for owner in runs_as)]


def shared(fields: Mapping[HeaderField, Sequence[str]]) -> Mapping[HeaderField, Sequence[str]]:
    """One copy for all the members whose headers say the same, as those of most do."""
    return _as_mapping(tuple((name, tuple(values)) for name, values in fields.items()))


@lru_cache(maxsize=256)
def _as_mapping(
    fields: tuple[tuple[HeaderField, tuple[str, ...]], ...],
) -> Mapping[HeaderField, Sequence[str]]:
    return dict(fields)
