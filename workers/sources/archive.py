"""Checks and unpacks a source archive: tar, tar.gz or zip."""

import gzip
import hashlib
import lzma
import os
import re
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import IO, cast

from workers.errors import TroubleError

MAX_FILES = 200_000
MAX_BYTES = 4 << 30
LONGEST_PATH = 1024
FILE_TIME = 946_684_800
"""2000-01-01. `__TIMESTAMP__` would otherwise show when the files were checked out."""

_CHUNK = 1 << 18
_BROKEN = (
    tarfile.TarError,
    zipfile.BadZipFile,
    gzip.BadGzipFile,
    zlib.error,
    lzma.LZMAError,
    EOFError,
    ValueError,
    RuntimeError,  # zipfile's word for encryption and unknown methods; tarfile's RecursionError
)


class ArchiveError(TroubleError):
    pass


class ArchiveTooLargeError(ArchiveError):
    pass


@dataclass(frozen=True, slots=True)
class _Entry:
    name: str
    size: int = 0
    content: IO[bytes] | None = None
    """None for a folder."""


def verify(archive: Path) -> str:
    """Reads the whole archive as `unpack` would, and writes nothing."""
    return _walk(archive, None)


def unpack(archive: Path, folder: Path) -> str:
    """Fills `folder`, and gives a digest of the files' names and contents alone."""
    folder.mkdir(exist_ok=True)
    tree = _walk(archive, folder)
    for parent, _, files in os.walk(folder):
        for path, mode in [(Path(parent), 0o755), *((Path(parent, f), 0o644) for f in files)]:
            path.chmod(mode)
            os.utime(path, (FILE_TIME, FILE_TIME))
    return tree


def _walk(archive: Path, folder: Path | None) -> str:
    files: dict[str, str] = {}
    folders: set[str] = set()
    total = 0
    try:
        for count, entry in enumerate(_entries(archive), 1):
            total += entry.size
            path = _safe_path(entry.name)
            _claim(path, entry, files, folders)
            _check_size(max(count, len(files) + len(folders)), total)
            if folder:
                inner = path.rpartition("/")[0] if entry.content else path
                (folder / inner).mkdir(parents=True, exist_ok=True)
            if entry.content:
                files[path] = _copy(entry.content, folder / path if folder else None)
    except _BROKEN as error:
        raise ArchiveError(
            f"the sources are not a whole tar, tar.gz or zip archive: {error}"
        ) from error
    listing = "".join(f"{path}\0{digest}\n" for path, digest in sorted(files.items()))
    return hashlib.sha256(os.fsencode(listing)).hexdigest()


def _check_size(entries: int, size: int) -> None:
    if entries > MAX_FILES:
        raise ArchiveTooLargeError(f"the archive holds more than {MAX_FILES:,} files and folders")
    if size > MAX_BYTES:
        raise ArchiveTooLargeError(f"the archive expands past the limit of {MAX_BYTES >> 30} GiB")


def _safe_path(name: str) -> str:
    # Windows' Compress-Archive writes backslashes.
    path = name.replace("\\", "/")
    pieces = [piece for piece in path.split("/") if piece not in ("", ".")]
    if re.match(r"/|[A-Za-z]:/", path) or ".." in pieces:
        raise ArchiveError(f"{name[:200]!r} in the archive escapes its folder")
    too_long = len(os.fsencode(path)) > LONGEST_PATH or len(pieces) > 100
    if too_long or "\0" in path or any(len(os.fsencode(piece)) > 255 for piece in pieces):
        raise ArchiveError(f"{name[:200]!r} in the archive is too long or too deep for a path")
    return "/".join(pieces)


def _claim(path: str, entry: _Entry, files: dict[str, str], folders: set[str]) -> None:
    if entry.content and (not path or path in files or path in folders):
        raise ArchiveError(f"{entry.name!r} is in the archive twice")
    parent = path.rpartition("/")[0] if entry.content else path
    while parent and parent not in folders:
        if parent in files:
            raise ArchiveError(f"{parent!r} is both a file and a folder in the archive")
        folders.add(parent)
        parent = parent.rpartition("/")[0]


def _copy(content: IO[bytes], target: Path | None) -> str:
    digest = hashlib.sha256()
    with target.open("xb") if target else nullcontext() as file:
        while chunk := content.read(_CHUNK):
            digest.update(chunk)
            if file:
                file.write(chunk)
    return digest.hexdigest()


def _entries(archive: Path) -> Iterator[_Entry]:
    with archive.open("rb") as file:
        magic = file.read(4)
        file.seek(0)
        if magic in (b"PK\x03\x04", b"PK\x05\x06"):
            yield from _zip_entries(file)
        elif magic.startswith(b"\x1f\x8b"):
            with gzip.open(file) as stream:
                yield from _tar_entries(cast(IO[bytes], stream))
        else:
            yield from _tar_entries(file)


def _zip_entries(file: IO[bytes]) -> Iterator[_Entry]:
    with zipfile.ZipFile(file) as archive:
        members = archive.infolist()
        _check_size(len(members), sum(member.file_size for member in members))
        for member in members:
            if stat.S_ISLNK(member.external_attr >> 16):
                raise ArchiveError(f"{member.filename!r} in the archive is a symbolic link")
            # zipfile bounds what one read may inflate only for these two methods.
            if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise ArchiveError(f"{member.filename!r} is not compressed with deflate")
            if not 0 <= member.header_offset < archive.start_dir:
                raise zipfile.BadZipFile("a file starts outside the archive")
            if member.filename.endswith(("/", "\\")):
                yield _Entry(member.filename)
            else:
                with archive.open(member) as content:
                    yield _Entry(member.filename, member.file_size, content)


class _BoundedReads:
    """tarfile reads an extended header whole, whatever size it claims."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream = stream
        self.seek = stream.seek
        self.tell = stream.tell

    def read(self, size: int) -> bytes:
        if not 0 <= size <= 2 * _CHUNK:
            raise tarfile.ReadError("a header is too large")
        _check_size(0, self.tell() - MAX_FILES * 2048)
        return self._stream.read(size)


def _tar_entries(stream: IO[bytes]) -> Iterator[_Entry]:
    bounded = _BoundedReads(stream)
    with tarfile.TarFile(fileobj=cast(IO[bytes], bounded)) as archive:
        while member := archive.next():
            archive.members.clear()  # type: ignore[attr-defined]
            if member.isdir():
                yield _Entry(member.name)
            elif member.isreg() and not member.issparse() and member.size >= 0:
                yield _Entry(member.name, member.size, archive.extractfile(member))
            else:
                raise ArchiveError(
                    f"{member.name[:200]!r} in the archive is a link or a special file: "
                    "pack with `tar --dereference --hard-dereference`"
                )
        # tarfile takes a cut or damaged header for the end, and gzip checks its sum last.
        ending = bounded.read(_CHUNK)
        if not ending or ending.strip(b"\0"):
            raise tarfile.ReadError("it stops short of its end marker")
        while bounded.read(_CHUNK):
            pass
