"""Reads what `ar` writes (`.a`, `.rlib` and `.lib`), and clang's offload bundles."""

import re
import struct
from collections.abc import Iterator

from bitcode.archive.members import Archive, ArchiveMember, HeaderField, SymbolIndex
from bitcode.budget import MAX_INSPECTION_SECONDS, Budget
from bitcode.errors import LimitError, MalformedError
from bitcode.inspection import Inspection, LintFacts, Section
from bitcode.slices import Bytes, View, Window, whole
from bitcode.wording import date, escaped

MAX_SYMBOLS = 4_000_000

_HEADER = struct.Struct("16s12s6s6s8s10s2s")
_BUNDLE_MAGIC = b"__CLANG_OFFLOAD_BUNDLE__"
_FIRST = len(b"!<arch>\n")
_NAME_END = re.compile(rb"/\n|\0")


def read_ar(data: Bytes, budget: Budget) -> Archive:
    members: list[ArchiveMember] = []
    tables: list[ArchiveMember] = []
    name_tables: list[ArchiveMember] = []
    unread = []
    names = View(b"", "the archive's table of names")
    at = _FIRST
    while len(data) - at >= _HEADER.size:
        budget.count_members(1, at)
        member, at = _read_member(data, at, names)
        if at % 2:
            unread.append(data[at : at + 1].strip(b"\n"))
            at += 1
        if member.name == "//" and not name_tables:
            name_tables.append(member)
            names = View(whole(member.stored), names.what, member.offset)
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
        view = View(whole(table.stored), "the archive's symbol index", table.offset)
        read = _read_bsd_index if table.name[0] == "_" else _read_index
        symbols = list(_read_windows_index(view) if number else read(view, "64" in table.name))
        if any(offset not in positions for _, offset in symbols):
            raise view.malformed("points to no member", 0)
        indexes.append(SymbolIndex(table, [(name, positions[offset]) for name, offset in symbols]))
        unread += view.unread()
    return Archive(members, unread, indexes, name_tables)


def _read_member(data: Bytes, at: int, names: View) -> tuple[ArchiveMember, int]:
    """The member whose header is at that offset, and where it ends."""
    name, seconds, user, group, mode, size, mark = (
        field.rstrip(b" ") for field in _HEADER.unpack(data[at : at + _HEADER.size])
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
    fields = {
        HeaderField.DATE: [
            date(int(seconds)) if re.fullmatch(rb"[1-9]\d*", seconds) else escaped(seconds)
        ],
        HeaderField.OWNER: [f"{escaped(user)}:{escaped(group)}"],
        HeaderField.MODE: [escaped(mode)],
    }
    return ArchiveMember(escaped(name), at, Window(data, start, end), fields), end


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
    # The index also lists members that have no symbols. Each is given with an empty name, so that
    # the caller checks its offset too.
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


def inspect_ar(data: Bytes, path: str, *, records: bool = False) -> Inspection:
    """Each member is a section, whose records are the symbols that the index finds in it."""
    archive = read_ar(data, Budget(MAX_INSPECTION_SECONDS))
    symbols: list[list[str]] = [[] for _ in archive.members]
    for name, position in archive.indexes[0].symbols if archive.indexes else ():
        symbols[position].append(name)
    sections = tuple(
        Section(
            member.name,
            member.size,
            (("SYMBOL", len(names)),) if names else (),
            records=tuple(names) if records else (),
        )
        for member, names in zip(archive.members, symbols, strict=True)
    )
    return Inspection(path, "archive", sum(map(len, symbols)), sections, LintFacts(path))


def read_offload_bundle(data: Bytes, budget: Budget) -> Archive:
    """Reads the bundle in which HIP ships one code object for each GPU, as an archive."""
    view = View(whole(data), "the offload bundle")
    (count,) = view.unpack("Q", len(_BUNDLE_MAGIC))
    budget.count_members(count, len(_BUNDLE_MAGIC))
    entries = []
    for _ in range(count):
        offset, size, length = view.unpack("3Q")
        entries.append((escaped(view.take(length)), offset, size))
    members = [ArchiveMember(name, at, view.take(size, at)) for name, at, size in entries]
    return Archive(members, view.unread())
