"""Reads a tar file with `tarfile`, and keeps the bytes that it passes over."""

import tarfile
from collections import defaultdict
from collections.abc import Iterator

from bitcode.archive.members import Archive, ArchiveMember, HeaderField, access, shared
from bitcode.budget import Budget
from bitcode.errors import MalformedError
from bitcode.slices import Bytes, Reader, Window, whole
from bitcode.wording import date, escaped

MAX_HEADER_BYTES = 32 << 10
"""The limit on an extended header, which `tarfile` may take quadratic time to read."""

_BLOCK = tarfile.BLOCKSIZE
_KINDS = {
    tarfile.REGTYPE: "file",
    tarfile.AREGTYPE: "file",
    tarfile.DIRTYPE: "folder",
    tarfile.SYMTYPE: "link",
    tarfile.LNKTYPE: "hard link",
    tarfile.CHRTYPE: "character device",
    tarfile.BLKTYPE: "block device",
    tarfile.FIFOTYPE: "named pipe",
}
_EXTENDED_FIELDS = {
    "atime": HeaderField.DATE,
    "ctime": HeaderField.DATE,
    "LIBARCHIVE.creationtime": HeaderField.DATE,
    "comment": HeaderField.COMMENT,
    "SCHILY.dev": HeaderField.ARCHIVER,
    "SCHILY.ino": HeaderField.ARCHIVER,
    "SCHILY.nlink": HeaderField.ARCHIVER,
}
_DAMAGE = (tarfile.TarError, ValueError, OverflowError, IndexError, RecursionError, OSError)


def read_tar(data: Bytes, budget: Budget) -> Archive:
    members: list[ArchiveMember] = []
    unread: list[bytes] = []
    at = 0
    try:
        reader = Reader(data, MAX_HEADER_BYTES, "a header in the tar file")
        with tarfile.TarFile(fileobj=reader, encoding="utf-8") as file:
            while entry := file.next():
                budget.count_members(1, at)
                if entry.issparse() or not at < entry.offset_data <= file.offset <= len(data):
                    raise MalformedError("the tar file has a sparse member, or is cut short", at)
                unread += _unread_in_headers(data[at : entry.offset_data])
                end = min(entry.offset_data + max(0, entry.size), file.offset)
                stored = Window(data, entry.offset_data, end)
                link = b"" if stored else entry.linkname.encode("utf-8", "surrogateescape")
                name, fields = _text(entry.name), shared(_fields(entry))
                members.append(ArchiveMember(name, at, stored, fields, link_target=link))
                unread.append(data[end : file.offset])
                at = file.offset
    except _DAMAGE as error:
        raise MalformedError(f"the tar file is damaged: {error}", at) from error
    unread.append(whole(Window(data, at, len(data))).rstrip(b"\0"))
    return Archive(members, [stretch for stretch in unread if stretch.strip(b"\0")])


def _fields(entry: tarfile.TarInfo) -> dict[HeaderField, list[str]]:
    kind = _KINDS.get(entry.type, f"a member of type {escaped(entry.type)}")
    if entry.linkname:
        kind += f" to {_text(entry.linkname)}"
    if entry.ischr() or entry.isblk():
        kind += f" {entry.devmajor}:{entry.devminor}"
    fields = defaultdict[HeaderField, list[str]](list)
    fields[HeaderField.DATE] = [date(entry.mtime)]
    names = f" ({_text(entry.uname)}:{_text(entry.gname)})" if entry.uname or entry.gname else ""
    fields[HeaderField.OWNER] = [f"{entry.uid}:{entry.gid}{names}"]
    fields[HeaderField.ACCESS] = access(entry.mode, fields[HeaderField.OWNER])
    fields[HeaderField.MODE] = [f"{entry.mode:o}"]
    fields[HeaderField.FILE_TYPE] = [kind]
    for key, value in sorted(entry.pax_headers.items()):
        # `tarfile` has put the others into the entry's own fields.
        if key not in tarfile.PAX_FIELDS:
            field = _EXTENDED_FIELDS.get(key, HeaderField.OTHER)
            fields[field].append(f"{_text(key)} {_text(value)}")
    return fields


def _unread_in_headers(headers: bytes) -> Iterator[bytes]:
    """The padding after each extended header, and those of its records that are malformed."""
    at = 0
    while at + _BLOCK < len(headers):
        header = tarfile.TarInfo.frombuf(headers[at : at + _BLOCK], "utf-8", "surrogateescape")
        start, size = at + _BLOCK, max(0, header.size)
        at = start + size + -size % _BLOCK
        text = headers[start:at]
        if header.type in (tarfile.GNUTYPE_LONGNAME, tarfile.GNUTYPE_LONGLINK):
            yield text.partition(b"\0")[2].rstrip(b"\0")
            continue
        while (digits := text[:8].partition(b" ")[0]).isdigit():
            record = text[: int(digits)]
            if not record.endswith(b"\n") or b"=" not in record:
                break
            text = text[len(record) :]
        yield text.rstrip(b"\0")


def _text(name: str) -> str:
    return escaped(name.encode("utf-8", "surrogateescape"))
