"""Keeps what comes out of sandboxes in a file with no name, which cannot be left behind."""

import hashlib
import os
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from io import BufferedReader
from pathlib import Path
from typing import Self

_PIECE = 1 << 20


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
            yield os.pread(self.descriptor, min(_PIECE, end - at), at)

    def read(self) -> bytes:
        return b"".join(self.pieces())

    def store(self, folder: Path) -> None:
        """Leaves it in the folder under its digest, whole or not at all."""
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".", dir=folder) as draft:
            with Path(draft, self.digest).open("wb") as file:
                file.writelines(self.pieces())
            Path(draft, self.digest).replace(folder / self.digest)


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
        self._file.seek(self._end)
        self._hash = hashlib.sha256()

    def write(self, data: bytes) -> None:
        self._hash.update(data)
        self._file.write(data)

    def finish(self) -> SpooledFile:
        self._file.flush()
        digest, start = self._hash.hexdigest(), self._end
        if digest not in self._blobs:
            self._end = self._file.tell()
            self._blobs[digest] = SpooledFile(digest, self._end - start, self._file.fileno(), start)
        return self._blobs[digest]
