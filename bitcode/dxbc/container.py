"""Splits a DXBC container into its parts, and finds the bitcode in those that hold a program."""

from typing import NamedTuple

from bitcode.errors import LimitError
from bitcode.slices import View

MAX_PARTS = 256


class ContainerPart(NamedTuple):
    name: str
    offset: int
    """Where the data starts, from the start of the container."""
    data: bytes

    def view(self) -> View:
        return View(self.data, f"part {self.name}", self.offset)

    @property
    def is_program(self) -> bool:
        # FXC's STAT is a table of counts instead.
        return self.name in ("DXIL", "ILDB", "STAT") and self.data[8:12] == b"DXIL"

    @property
    def bitcode(self) -> bytes | None:
        if not self.is_program:
            return None
        view = self.view()
        offset, size = view.words(2, 16)
        return view.take(size, 8 + offset)


class Container(NamedTuple):
    data: bytes
    """The bytes up to the size that the header declares."""
    digest: bytes
    version: str
    parts: tuple[ContainerPart, ...]
    gaps: tuple[tuple[str, bytes], ...]
    """Bytes that belong to no part, each with the name of what precedes them."""

    @property
    def stored(self) -> list[ContainerPart]:
        """The parts in the order of their bytes, which need not be that of the header's list."""
        return sorted(self.parts, key=lambda part: part.offset)

    def find(self, name: str) -> ContainerPart | None:
        return next((part for part in self.parts if part.name == name), None)


def read_container(data: bytes) -> Container:
    """Splits a container into its parts.

    Also reads what `dxc -Fre` writes: STAT and a library's RDAT, with no header.
    """
    whole = View(data, "the container")
    if data.startswith(b"STAT"):
        bare = [_read_part(whole)]
        if data.startswith(b"RDAT", whole.at):
            bare.append(_read_part(whole))
        rest = ((bare[-1].name, data[whole.at :]),) if whole.at < len(data) else ()
        return Container(data, b"", "", tuple(bare), rest)

    magic, digest, major, minor, size, count = whole.unpack("4s16sHHII")
    if magic != b"DXBC":
        raise whole.malformed("does not start with DXBC", 0)
    if count > MAX_PARTS:
        raise LimitError(f"the container has {count:,} parts, and the limit is {MAX_PARTS}", 28)
    view = View(whole.take(size, 0), "the container")
    offsets = view.words(count, 32)
    parts: dict[int, ContainerPart] = {}
    gaps = []
    previous = "the header"
    for offset in sorted(offsets):
        if offset < view.at:
            raise view.malformed("has parts that overlap", offset)
        gaps.append((previous, view.take(offset - view.at)))
        parts[offset] = _read_part(view)
        previous = parts[offset].name
    gaps.append((previous, view.take(size - view.at)))
    gaps.append(("the end of the container", data[size:]))
    return Container(
        view.data,
        digest,
        f"{major}.{minor}",
        tuple(parts[offset] for offset in offsets),
        tuple(gap for gap in gaps if gap[1]),
    )


def _read_part(view: View) -> ContainerPart:
    code, size = view.unpack("4sI")
    name = code.decode() if code.isalnum() else f"0x{code.hex()}"
    return ContainerPart(name, view.at, view.take(size))
