"""Checks and unpacks a source archive: tar, tar.gz or zip."""

import gzip
import hashlib
import io
import lzma
import os
import re
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Collection, Iterable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import IO, cast

from workers.errors import TroubleError
from workers.sources.index import SourceIndex

MAX_FILES = 200_000
MAX_BYTES = 4 << 30
MAX_PATH_BYTES = 1024
FILE_TIME = 946_684_800
"""2000-01-01. `__TIMESTAMP__` would otherwise show when the files were checked out."""

_CHUNK = 1 << 18
# These would name a drive, a stream, a device or, without their last character, another file.
_NOT_ON_WINDOWS = re.compile(
    r'[:*?"<>|]|[. ](/|$)|(^|/)(con(in\$|out\$)?|prn|aux|nul|(com|lpt)[\d¹²³]) *(/|$)', re.I
)
_NO_CONTENT = io.BytesIO()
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


@dataclass(frozen=True, slots=True)
class ArchiveContents:
    index: SourceIndex
    sizes: dict[str, int]
    """The size of each content, by its digest."""


def unpack(archive: Path, folder: Path) -> str:
    """Fills `folder`, and gives a digest of the files' names and contents alone."""
    return read(archive, folder).index.digest


def read(archive: Path, folder: Path | None) -> ArchiveContents:
    """Checks an archive, and unpacks it if a folder is given."""
    try:
        return _walk(_entries(archive), folder)
    except _BROKEN as error:
        raise ArchiveError(
            f"the sources are not a whole tar, tar.gz or zip archive: {error}"
        ) from error


def copy(
    root: Path, files: Iterable[str], folders: Iterable[str], target: Path | None
) -> ArchiveContents:
    """Does what packing these paths of `root` and reading that archive would, in one pass."""

    def entries() -> Iterator[_Entry]:
        yield from map(_Entry, folders)
        for name in files:
            with open(f"{root}/{name}", "rb", 0) as file:  # noqa: PTH123 (it is twice as fast)
                yield _Entry(name, os.fstat(file.fileno()).st_size, file)

    return _walk(entries(), target)


def check_names(files: Collection[str], folders: Collection[str]) -> None:
    """Raises ArchiveError unless an archive of these files and folders would give just them."""
    seen_files, seen_folders = dict[str, str](), set[str]()
    for entry in (*map(_Entry, folders), *(_Entry(name, 0, _NO_CONTENT) for name in files)):
        if _safe_path(entry.name) != entry.name:
            raise ArchiveError(f"{entry.name[:200]!r} is not a plain path from the source root")
        _claim(entry.name, entry, seen_files, seen_folders)
        if entry.content:
            seen_files[entry.name] = ""
        _check_size(len(seen_files) + len(seen_folders), 0)


def seal_folders(top: Path, folders: Iterable[str]) -> None:
    """Gives a tree's folders the mode and the time that every build sees."""
    for folder in (top, *map(top.joinpath, folders)):
        folder.chmod(0o755)
        os.utime(folder, (FILE_TIME, FILE_TIME))


def _walk(entries: Iterable[_Entry], folder: Path | None) -> ArchiveContents:
    files: dict[str, str] = {}
    folders: set[str] = set()
    sizes: dict[str, int] = {}
    total = 0
    if folder:
        folder.mkdir(exist_ok=True)
    for count, entry in enumerate(entries, 1):
        total += entry.size
        path, known = _safe_path(entry.name), len(folders)
        if folder and os.name == "nt" and _NOT_ON_WINDOWS.search(path):
            raise ArchiveError(f"{path[:200]!r} cannot be the name of a file on Windows")
        _claim(path, entry, files, folders)
        _check_size(max(count, len(files) + len(folders)), total)
        if folder and len(folders) > known:
            inner = path.rpartition("/")[0] if entry.content else path
            (folder / inner).mkdir(parents=True, exist_ok=True)
        if entry.content:
            files[path] = _copy(entry.content, f"{folder}/{path}" if folder else None)
            sizes[files[path]] = entry.size
    if folder:
        seal_folders(folder, folders)
    return ArchiveContents(SourceIndex(files, folders), sizes)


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
    too_long = len(os.fsencode(path)) > MAX_PATH_BYTES or len(pieces) > 100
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


def _copy(content: IO[bytes], target: str | None) -> str:
    digest = hashlib.sha256()
    with open(target, "xb") if target else nullcontext() as file:  # noqa: PTH123
        while chunk := content.read(_CHUNK):
            digest.update(chunk)
            if file:
                file.write(chunk)
    if target:
        os.chmod(target, 0o644)  # noqa: PTH101
        os.utime(target, (FILE_TIME, FILE_TIME))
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
