"""Reads clang's offload bundle, in which HIP ships one code object for each GPU, as an archive."""

from bitcode.archive.reader import MAX_BYTES, MAX_MEMBERS, Archive, ArchiveMember
from bitcode.errors import LimitError
from bitcode.view import View
from bitcode.wording import escaped

MAGIC = b"__CLANG_OFFLOAD_BUNDLE__"


def read_offload_bundle(data: bytes) -> Archive:
    if len(data) > MAX_BYTES:
        raise LimitError("the offload bundle passes the limit of 512 MiB", MAX_BYTES)
    view = View(data, "the offload bundle")
    (count,) = view.unpack("Q", len(MAGIC))
    if count > MAX_MEMBERS:
        raise LimitError(f"the offload bundle has more than {MAX_MEMBERS:,} members", len(MAGIC))
    entries = []
    for _ in range(count):
        offset, size, length = view.unpack("3Q")
        entries.append((escaped(view.take(length)), offset, size))
    members = [
        ArchiveMember(name, at, "", "", "", view.take(size, at)) for name, at, size in entries
    ]
    return Archive(members, [], [], view.unread())
