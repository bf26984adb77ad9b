"""Reads the members and the symbol index of an archive, in the GNU, BSD and Windows layouts."""

import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass

from bitcode.budget import Budget
from bitcode.errors import LimitError, MalformedError
from bitcode.view import View
from bitcode.wording import escaped

MAX_BYTES = 512 << 20
MAX_MEMBERS = 100_000
MAX_SYMBOLS = 4_000_000

_HEADER = struct.Struct("16s12s6s6s8s10s2s")
_FIRST = len(b"!<arch>\n")
_NAME_END = re.compile(rb"/\n|\0")


@dataclass(frozen=True, slots=True)
class ArchiveMember:
    name: str
    """Only ever a label: it may be any path."""
    offset: int
    date: str
    owner: str
    mode: str
    data: bytes


@dataclass(frozen=True, slots=True)
class SymbolIndex:
    """The table in which a linker looks up the member that defines a symbol."""

    member: ArchiveMember
    symbols: list[tuple[str, int]]
    """Each name, with the position of its member in `Archive.members`."""


@dataclass(frozen=True, slots=True)
class Archive:
    members: list[ArchiveMember]
    indexes: list[SymbolIndex]
    name_tables: list[ArchiveMember]
    unread: list[bytes]


def read_archive(data: bytes, budget: Budget) -> Archive:
    if len(data) > MAX_BYTES:
        raise LimitError("the archive passes the limit of 512 MiB", MAX_BYTES)
    members: list[ArchiveMember] = []
    tables: list[ArchiveMember] = []
    name_tables: list[ArchiveMember] = []
    unread = []
    names = View(b"", "the archive's table of names")
    at = _FIRST
    while len(data) - at >= _HEADER.size:
        budget.check(at)
        if len(members) + len(tables) > MAX_MEMBERS:
            raise LimitError(f"the archive has more than {MAX_MEMBERS:,} members", at)
        member, at = _read_member(data, at, names)
        if at % 2:
            unread.append(data[at : at + 1].strip(b"\n"))
            at += 1
        if member.name == "//" and not name_tables:
            name_tables.append(member)
            names = View(member.data, names.what, member.offset)
        elif member.name in ("/", "/SYM64/") or (
            member.offset == _FIRST and member.name.startswith("__.SYMDEF")
        ):
            tables.append(member)
        else:
            members.append(member)
    unread += [data[at:], *(stretch.strip(b"\n") for stretch in names.unread())]

    positions = {member.offset: position for position, member in enumerate(members)}
    indexes = []
    for number, table in enumerate(tables):
        budget.check(table.offset)
        view = View(table.data, "the archive's symbol index", table.offset)
        read = _read_bsd_index if table.name[0] == "_" else _read_index
        symbols = list(_read_windows_index(view) if number else read(view, "64" in table.name))
        if any(offset not in positions for _, offset in symbols):
            raise view.malformed("points to no member", 0)
        indexes.append(SymbolIndex(table, [(name, positions[offset]) for name, offset in symbols]))
        unread += view.unread()
    return Archive(members, indexes, name_tables, unread)


def _read_member(data: bytes, at: int, names: View) -> tuple[ArchiveMember, int]:
    """The member whose header is at that offset, and where it ends."""
    name, date, user, group, mode, size, mark = (
        field.rstrip(b" ") for field in _HEADER.unpack_from(data, at)
    )
    if mark != b"`\n" or not size.isdigit():
        raise MalformedError("the archive has a broken member header", at)
    start = at + _HEADER.size
    end = start + int(size)
    if end > len(data):
        raise MalformedError("the archive is cut short", at)
    if name.startswith(b"#1/") and name[3:].isdigit() and int(name[3:]) <= end - start:
        name, start = data[start : start + int(name[3:])].rstrip(b"\0"), start + int(name[3:])
    elif name.startswith(b"/") and name[1:].isdigit():
        first = int(name[1:])
        stop = _NAME_END.search(names.data, first)
        if not stop:
            raise names.malformed("has a name with no end", first)
        name = names.take(stop.end() - first, first)[: stop.start() - first]
    elif not name.startswith(b"/"):
        name = name.removesuffix(b"/")
    owner = f"{escaped(user)}:{escaped(group)}"
    member = ArchiveMember(escaped(name), at, escaped(date), owner, escaped(mode), data[start:end])
    return member, end


def _numbers(view: View, layout: str, count: int) -> list[int]:
    if count > 2 * MAX_SYMBOLS:
        raise LimitError(f"the archive has more than {MAX_SYMBOLS:,} symbols", view.base)
    data = view.take(count * struct.calcsize(layout))
    return [number for (number,) in struct.iter_unpack(layout, data)]


def _read_index(view: View, is_wide: bool) -> Iterator[tuple[str, int]]:
    layout = ">Q" if is_wide else ">I"
    for offset in _numbers(view, layout, *_numbers(view, layout, 1)):
        yield escaped(view.terminated(view.at)), offset


def _read_windows_index(view: View) -> Iterator[tuple[str, int]]:
    """A `.lib` has this second index, sorted by name."""
    offsets = dict(enumerate(_numbers(view, "<I", view.word()), 1))
    numbers = _numbers(view, "<H", view.word())
    for number in numbers:
        yield escaped(view.terminated(view.at)), offsets.get(number, 0)
    # A member with no symbols is listed too. An entry with no name checks that it is there.
    yield from (("", offsets[number]) for number in sorted(offsets.keys() - set(numbers)))


def _read_bsd_index(view: View, is_wide: bool) -> Iterator[tuple[str, int]]:
    layout, size = ("<Q", 8) if is_wide else ("<I", 4)
    pairs, rest = divmod(_numbers(view, layout, 1)[0], 2 * size)
    if rest:
        raise view.malformed("ends in the middle of a row", 0)
    numbers = _numbers(view, layout, 2 * pairs)
    names = view.inner(*_numbers(view, layout, 1))
    for name, offset in zip(numbers[::2], numbers[1::2], strict=True):
        yield escaped(names.terminated(name)), offset
