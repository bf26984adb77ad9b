"""Reads clang's offload bundle, in which HIP ships one code object for each GPU, as an archive."""

from bitcode.archive.members import Archive, ArchiveMember
from bitcode.budget import Budget
from bitcode.slices import Bytes, whole
from bitcode.view import View
from bitcode.wording import escaped

MAGIC = b"__CLANG_OFFLOAD_BUNDLE__"


def read_offload_bundle(data: Bytes, budget: Budget) -> Archive:
    view = View(whole(data), "the offload bundle")
    (count,) = view.unpack("Q", len(MAGIC))
    budget.count_members(count, len(MAGIC))
    entries = []
    for _ in range(count):
        offset, size, length = view.unpack("3Q")
        entries.append((escaped(view.take(length)), offset, size))
    members = [ArchiveMember(name, at, view.take(size, at)) for name, at, size in entries]
    return Archive(members, view.unread())
