"""Reads a zip, or one of its kin such as a jar, an apk or a wheel.

`zipfile` reads the central directory. It passes over much else, so we check here that the local
headers and the end record agree with the directory, and keep whatever does not.
"""

import stat
import struct
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property, lru_cache, partial
from io import BytesIO
from operator import attrgetter
from typing import NamedTuple

from bitcode import compression
from bitcode.archive.members import (
    Archive,
    ArchiveMember,
    HeaderField,
    MemberPacking,
    access,
    shared,
)
from bitcode.budget import Budget, most_unpacked
from bitcode.errors import MalformedError
from bitcode.slices import Bytes, Reader, Window, chunks, whole
from bitcode.wording import date, escaped

MAX_DIRECTORY_BYTES = 64 << 20

_LOCAL_HEADER = struct.Struct("<4s5H3I2H")
_DIRECTORY_ENTRY_SIZE = 46
_END = struct.Struct("<4s4H2IH")
_END_64 = struct.Struct("<4sQ4x2I4Q4sIQI")
"""The zip64 end record, without its versions, and the locator that follows it."""

_ENCRYPTED, _LEVEL, _HAS_DESCRIPTOR, _UTF_8 = 0x1, 0x6, 0x8, 0x800
_STORED, _LZMA = 0, 14
_CODECS = {
    8: compression.DEFLATE,
    12: compression.BZIP2,
    _LZMA: compression.LZMA,
    93: compression.ZSTD,
    95: compression.XZ,
}
_UNIX = 3
_ZIP_64, _NTFS_TIMES, _UNIX_TIMES, _OLD_UNIX = 0x0001, 0x000A, 0x5455, 0x5855
_OWNERS = (0x7855, 0x7875)
_ALIGNMENT = (0, 0xD935)
_SECONDS_FROM_1601_TO_1970 = 11_644_473_600


class _Headers(NamedTuple):
    """What a member's two headers say beside its name and sizes. Most members say the same."""

    date_time: tuple[int, ...]
    flag_bits: int
    create_system: int
    create_version: int
    extract_version: int
    reserved: int
    volume: int
    internal_attr: int
    external_attr: int
    comment: bytes
    extra: bytes
    local_version: int
    local_day: int
    local_time: int
    local_extra: bytes
    is_folder: bool
    is_ascii: bool
    zip_64_values: tuple[int, ...]
    """The numbers that a zip64 field may hold, if the member may have such a field."""
    conflict: str
    """The local header, if it disagrees with the directory."""


_FROM_DIRECTORY = attrgetter(*_Headers._fields[: _Headers._fields.index("local_version")])
"""Gives the leading fields of `_Headers`, which have the names that `ZipInfo` gives them."""


def read_zip(data: Bytes, budget: Budget) -> Archive:
    try:
        with zipfile.ZipFile(Reader(data, MAX_DIRECTORY_BYTES, "the zip's directory")) as file:
            entries, comment, directory = file.infolist(), file.comment, file.start_dir
    except (zipfile.BadZipFile, NotImplementedError, ValueError, OSError) as error:
        raise MalformedError(f"the zip is damaged: {error}", 0) from error
    budget.count_members(len(entries))
    members: dict[int, ArchiveMember] = {}
    unread = []
    at = 0
    for entry in sorted(entries, key=lambda entry: entry.header_offset):
        budget.check(at)
        if entry.header_offset < at:
            raise MalformedError("the zip has members that overlap", at)
        if at < entry.header_offset:
            unread.append(whole(Window(data, at, entry.header_offset)))
        members[entry.header_offset], at = _read_member(data, entry, budget)
    if at > directory:
        raise MalformedError("a member of the zip overlaps its directory", directory)
    unread.append(whole(Window(data, at, directory)))
    unread.append(_unread_at_end(data, directory, len(entries), comment))
    listed = [members[entry.header_offset] for entry in entries]
    return Archive(listed, unread, comment=escaped(comment))


def _read_member(data: Bytes, entry: zipfile.ZipInfo, budget: Budget) -> tuple[ArchiveMember, int]:
    """The member, and where it ends."""
    at = entry.header_offset
    header = data[at : at + _LOCAL_HEADER.size] if at < len(data) else b""
    if len(header) < _LOCAL_HEADER.size or not header.startswith(b"PK\3\4"):
        raise MalformedError("the zip's directory points to no member", at)
    _, version, flags, method, time, day, *promised, name_size, extra_size = _LOCAL_HEADER.unpack(
        header
    )
    start = at + len(header) + name_size + extra_size
    end = start + entry.compress_size
    if end > len(data):
        raise MalformedError("the zip is cut short", at)
    name_and_extra = data[at + len(header) : start]
    name, extra = name_and_extra[:name_size], name_and_extra[name_size:]

    # A reader that streams the zip goes by the local header, so that must say the same.
    truths = entry.CRC, entry.compress_size, entry.file_size
    unstated = (0, 0xFFFFFFFF) if flags & _HAS_DESCRIPTOR else (0xFFFFFFFF,)
    listed = _stored_name(entry), entry.flag_bits, entry.compress_type
    agrees = (name, flags, method) == listed and (
        tuple(promised) == truths
        or all(n == truth or n in unstated for n, truth in zip(promised, truths, strict=True))
    )
    headers = _Headers._make(
        (
            *_FROM_DIRECTORY(entry),
            *(version, day, time, extra),
            *(entry.orig_filename.endswith("/"), entry.orig_filename.isascii()),
            (0, *truths[1:], at) if b"\1\0" in extra + entry.extra else (),
            "" if agrees else f"local header {header[6:].hex()} {escaped(name)}",
        )
    )
    stored = Window(data, start, end)
    codec = _CODECS.get(entry.compress_type)
    other = f"method {entry.compress_type}" if entry.compress_type else "stored"
    packing = MemberPacking(
        (codec.name if codec else other) + ", encrypted" * (entry.flag_bits & _ENCRYPTED),
        entry.file_size,
        entry.CRC,
        partial(_Contents, stored, entry, budget),
    )
    if flags & _HAS_DESCRIPTOR:
        end += _descriptor_size(data[end : end + 24], truths)
    return ArchiveMember(_name(entry), at, stored, _fields(headers), packing), end


def _stored_name(entry: zipfile.ZipInfo) -> bytes:
    is_utf_8 = entry.flag_bits & _UTF_8 or entry.orig_filename.isascii()
    return entry.orig_filename.encode("utf-8" if is_utf_8 else "cp437")


def _name(entry: zipfile.ZipInfo) -> str:
    """Info-ZIP writes UTF-8 without saying so, which `zipfile` takes for code page 437."""
    try:
        return _stored_name(entry).decode()
    except UnicodeDecodeError:
        return entry.orig_filename


@lru_cache(maxsize=256)
def _fields(entry: _Headers) -> Mapping[HeaderField, Sequence[str]]:
    mode = entry.external_attr >> 16
    kinds = {0: "file", stat.S_IFREG: "file", stat.S_IFDIR: "folder", stat.S_IFLNK: "link"}
    kind = kinds.get(stat.S_IFMT(mode), f"type {stat.S_IFMT(mode):o}")
    day, time = entry.local_day, entry.local_time
    local_date = (1980 + (day >> 9), day >> 5 & 15, day & 31, time >> 11, time >> 5 & 63)
    fields = defaultdict[HeaderField, list[str]](list)
    fields[HeaderField.DATE] = [_dos_date(entry.date_time), _dos_date((*local_date, time % 32 * 2))]
    fields[HeaderField.MODE] = [f"{mode:o}", f"attributes {entry.external_attr & 0xFFFF:#x}"]
    fields[HeaderField.FILE_TYPE] = ["folder" if entry.is_folder else kind]
    fields[HeaderField.COMMENT] = [escaped(entry.comment)]
    fields[HeaderField.ARCHIVER] = [
        f"system {entry.create_system}",
        f"version {entry.create_version}",
        f"needs version {entry.extract_version}.{entry.reserved}",
        f"text flag {entry.internal_attr}",
        f"local version {entry.local_version}",
    ]
    if flags := entry.flag_bits & ~(_ENCRYPTED | _LEVEL | _HAS_DESCRIPTOR | _UTF_8):
        fields[HeaderField.OTHER].append(f"flags {flags:#x}")
    if not entry.flag_bits & _UTF_8 and not entry.is_ascii:
        fields[HeaderField.OTHER].append("a name that is not marked as UTF-8")
    if entry.volume:
        fields[HeaderField.OTHER].append(f"disk {entry.volume}")
    for extra in (entry.extra, entry.local_extra):
        for field, value in _extra_fields(extra, entry.zip_64_values):
            fields[field].append(value)
    if not mode and entry.create_system != _UNIX:
        # A zip from Windows has no permissions, and its members are unpacked with the usual ones.
        mode = 0o755 if entry.is_folder else 0o644
    fields[HeaderField.ACCESS] = access(mode, fields.get(HeaderField.OWNER, ()))
    if entry.conflict:
        fields[HeaderField.OTHER].append(entry.conflict)
    return shared(fields)


def _dos_date(parts: tuple[int, ...]) -> str:
    return "{}-{:02}-{:02} {:02}:{:02}:{:02}".format(*parts)


def _extra_fields(extra: bytes, truths: Sequence[int]) -> Iterator[tuple[HeaderField, str]]:
    while extra.strip(b"\0"):
        tag, size = struct.unpack("<2H", extra[:4].ljust(4, b"\0"))
        value, extra = extra[4 : 4 + size], extra[4 + size :]
        if len(value) < size:
            yield HeaderField.OTHER, f"extra field {tag:#06x} of {size} bytes {value.hex()}"
        elif tag == _UNIX_TIMES and size % 4 == 1:
            yield from ((HeaderField.DATE, date(t)) for (t,) in struct.iter_unpack("<I", value[1:]))
        elif tag == _OLD_UNIX and size in (8, 12):
            yield from ((HeaderField.DATE, date(t)) for (t,) in struct.iter_unpack("<I", value[:8]))
            yield HeaderField.OWNER, _owner(value[8:10], value[10:])
        elif tag == _NTFS_TIMES and size == 32:
            for ticks in struct.unpack("<3Q", value[8:]):
                yield HeaderField.DATE, date(ticks / 10**7 - _SECONDS_FROM_1601_TO_1970)
        elif tag in _OWNERS:
            is_sized = size > 4 and value[0] == 1
            middle = 2 + value[1] if is_sized else 2
            yield (
                HeaderField.OWNER,
                _owner(value[2 * is_sized : middle], value[middle + is_sized :]),
            )
        elif tag == _ZIP_64 and size % 8 == 0:
            if any(number not in truths for (number,) in struct.iter_unpack("<Q", value)):
                yield HeaderField.OTHER, f"zip64 sizes {value.hex()}"
        elif not (tag in _ALIGNMENT and not value[2:].strip(b"\0")):
            yield HeaderField.OTHER, f"extra field {tag:#06x} {value.hex()}"


def _owner(user: bytes, group: bytes) -> str:
    return ":".join(str(int.from_bytes(number[:8], "little")) for number in (user, group))


def _descriptor_size(following: bytes, truths: tuple[int, int, int]) -> int:
    """The length of the checksum and sizes after a member, if they are what the directory says."""
    layouts = ("<I2Q", "<3I") if max(truths) < 1 << 32 else ("<I2Q",)
    forms = (magic + struct.pack(each, *truths) for each in layouts for magic in (b"PK\7\10", b""))
    return next((len(form) for form in forms if following.startswith(form)), 0)


def _unread_at_end(data: Bytes, directory: int, count: int, comment: bytes) -> bytes:
    """What follows the directory, unless it is just the end record that the directory implies."""
    at = directory
    for _ in range(count):
        at += _DIRECTORY_ENTRY_SIZE + sum(struct.unpack("<3H", data[at + 28 : at + 34]))
    rest = end = whole(Window(data, at, len(data)))
    truths = count, count, at - directory, directory
    allowed: list[tuple[int, ...]] = [(truth,) for truth in truths]
    if len(rest) >= _END_64.size and _END_64.unpack_from(rest) == (
        *(b"PK\6\6", 44, 0, 0, *truths),
        *(b"PK\6\7", 0, at, 1),
    ):
        end = rest[_END_64.size :]
        allowed = [(truth, 0xFFFF, 0xFFFFFFFF) for truth in truths]
    if len(end) == _END.size + len(comment):
        magic, disk, first_disk, *stated, comment_size = _END.unpack_from(end)
        agrees = all(number in each for number, each in zip(stated, allowed, strict=True))
        if agrees and (magic, disk, first_disk, comment_size) == (b"PK\5\6", 0, 0, len(comment)):
            return b""
    return rest or b"no end record"


class _Contents:
    """A member's contents, which are unpacked and checked when they are first read."""

    def __init__(self, stored: Bytes, entry: zipfile.ZipInfo, budget: Budget) -> None:
        self._stored, self._entry, self._budget = stored, entry, budget

    def __len__(self) -> int:
        return min(self._entry.file_size, 1 << 62)

    def __getitem__(self, span: slice, /) -> bytes:
        return self._unpacked[span]

    @cached_property
    def _unpacked(self) -> Bytes:
        entry, at = self._entry, self._entry.header_offset
        if entry.flag_bits & _ENCRYPTED:
            raise MalformedError("the member is encrypted", at)
        contents = self._stored if entry.compress_type == _STORED else self._decompressed()
        checksum = 0
        for chunk in chunks(contents):
            checksum = zlib.crc32(chunk, checksum)
        if (len(contents), checksum) != (entry.file_size, entry.CRC):
            raise MalformedError("the member does not have its stated size and checksum", at)
        return contents

    def _decompressed(self) -> bytes:
        entry, at, packed = self._entry, self._entry.header_offset, self._stored
        if entry.compress_type not in _CODECS:
            raise MalformedError(f"we cannot unpack compression method {entry.compress_type}", at)
        if entry.file_size > (most := most_unpacked(len(packed))):
            raise compression.too_large(most, at)
        if entry.compress_type == _LZMA:
            # An .lzma file has the same five properties, then the size or else an end marker.
            size = -1 if entry.flag_bits & 2 else entry.file_size
            packed = packed[4:9] + struct.pack("<q", size) + whole(Window(packed, 9, len(packed)))
        contents, codec = BytesIO(), _CODECS[entry.compress_type]
        used = compression.unpack_stream(codec, packed, self._budget, contents, entry.file_size)
        if used != len(packed) and contents.tell() <= entry.file_size:
            raise MalformedError("other bytes follow the member's compressed stream", at)
        return contents.getvalue()
