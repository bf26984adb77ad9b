"""Keeps what comes out of sandboxes in a file with no name, which cannot be left behind."""

import hashlib
import os
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from io import BufferedReader
from pathlib import Path
from typing import Self

_PIECE = 1 << 20
# Windows has no `pread`, so a read there moves the position that the file's writer relies on.
_POSITION = threading.Lock() if os.name == "nt" else nullcontext()


def _read_at(descriptor: int, size: int, offset: int) -> bytes:
    if sys.platform != "win32":
        return os.pread(descriptor, size, offset)
    with _POSITION:
        before = os.lseek(descriptor, 0, os.SEEK_CUR)
        try:
            os.lseek(descriptor, offset, os.SEEK_SET)
            return os.read(descriptor, size)
        finally:
            os.lseek(descriptor, before, os.SEEK_SET)


@dataclass(frozen=True, slots=True)
class SpooledFile:
    """One file's content, readable while its spool is open."""

    digest: str
    size: int
    descriptor: int
    offset: int = 0

    @classmethod
    def of(cls, file: BufferedReader) -> Self:
        """The content of an open file."""
        return cls(hashlib.file_digest(file, "sha256").hexdigest(), file.tell(), file.fileno())

    def pieces(self) -> Iterator[bytes]:
        end = self.offset + self.size
        for at in range(self.offset, end, _PIECE):
            yield _read_at(self.descriptor, min(_PIECE, end - at), at)

    def read(self) -> bytes:
        return b"".join(self.pieces())

    def store(self, folder: Path) -> None:
        """Leaves it in the folder under its digest, whole or not at all."""
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".", dir=folder) as draft:
            with Path(draft, self.digest).open("wb") as file:
                file.writelines(self.pieces())
            # Where Windows refuses, another thread has just stored the same contents.
            with suppress(FileExistsError):
                Path(draft, self.digest).rename(folder / self.digest)


class FileSpool:
    """Holds the files of one thread's runs. Content that it has already takes no more room."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self._blobs: dict[str, SpooledFile] = {}
        self._end = 0
        self._hash = hashlib.sha256()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        with suppress(OSError):  # A full disk has been reported by the write that met it.
            self._file.close()

    def begin(self) -> None:
        with _POSITION:
            self._file.seek(self._end)
        self._hash = hashlib.sha256()

    def write(self, data: bytes) -> None:
        self._hash.update(data)
        with _POSITION:
            self._file.write(data)

    def finish(self) -> SpooledFile:
        with _POSITION:
            self._file.flush()
            end = self._file.tell()
        digest, start = self._hash.hexdigest(), self._end
        if digest not in self._blobs:
            self._end = end
            self._blobs[digest] = SpooledFile(digest, self._end - start, self._file.fileno(), start)
        return self._blobs[digest]
