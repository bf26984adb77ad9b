"""Cuts a compiler's stream of IR dumps into passes, hashing each as it goes by."""

import hashlib
import re
import sys
from typing import IO, NamedTuple

from workers.compilers.family import Family
from workers.diagnosis.experiment import ExperimentError

MAX_DUMPS = 500_000
MAX_KEPT = 256 << 20
"""Bytes of each stream that are kept on disk for an excerpt. All the rest are only hashed."""
_LONGEST_LINE = 1 << 20
_LONGEST_EXCERPTED = 16 << 20

# What -print-changed says of each pass that it has been told not to print.
_CHATTER = re.compile(rb"^\*\*\* IR .* (?:filtered out|ignored|invalidated) \*\*\*\n", re.M)
# How LLVM prints a metadata node that has no number yet.
_ADDRESS = re.compile(rb"<0x[0-9a-f]{6,16}>")


class Dump(NamedTuple):
    name: str
    """The pass, without the function that it ran on."""
    digest: bytes
    start: int
    end: int


class Dumps:
    """Give it stderr through `feed`, then call `finish`."""

    def __init__(self, file: IO[bytes], family: Family) -> None:
        self._heading = re.compile(family.dump_heading)
        self._last_pass = family.first_dumps[-1] if family.dumps_precede_passes else None
        self.dumps: list[Dump] = []
        self._file = file
        self._partial = bytearray()
        self._name: str | None = None
        self._hash = hashlib.sha256()
        self._start = self._size = 0

    def feed(self, data: bytes) -> None:
        self._partial += data
        if b"\n" in data or len(self._partial) > _LONGEST_LINE:
            end = self._partial.rfind(b"\n") + 1 or len(self._partial)
            self._take(bytes(self._partial[:end]))
            del self._partial[:end]

    def finish(self) -> None:
        self._take(bytes(self._partial))
        self._close_dump()

    def lines(self, dump: Dump | None) -> list[str]:
        """Its text, or nothing if that was not kept."""
        if dump is None or dump.end > MAX_KEPT or dump.end - dump.start > _LONGEST_EXCERPTED:
            return []
        self._file.seek(dump.start)
        return self._file.read(dump.end - dump.start).decode(errors="replace").splitlines()

    def _take(self, text: bytes) -> None:
        text, at = _ADDRESS.sub(b"<address>", _CHATTER.sub(b"", text)), 0
        for heading in self._heading.finditer(text):
            self._add(text[at : heading.start()])
            self._close_dump()
            name = heading[1].decode(errors="replace").replace("\0", "")
            if self._last_pass is not None:
                name, self._last_pass = self._last_pass, name
            self._name = sys.intern(re.sub(r"^(\S+) on .*", r"\1", name)[:200])
            at = heading.start()
        self._add(text[at:])

    def _add(self, text: bytes) -> None:
        if self._name is not None:  # What comes before the first dump is the front end's warnings.
            self._hash.update(text)
            self._size += len(text)
            if self._size <= MAX_KEPT:
                self._file.write(text)

    def _close_dump(self) -> None:
        if len(self.dumps) == MAX_DUMPS:
            raise ExperimentError(f"The compiler printed more than {MAX_DUMPS:,} dumps.")
        if self._name is not None:
            self.dumps.append(Dump(self._name, self._hash.digest(), self._start, self._size))
        self._hash, self._start = hashlib.sha256(), self._size
