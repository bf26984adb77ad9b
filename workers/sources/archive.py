"""Packs, checks and unpacks a source archive: tar, tar.gz or zip."""

import gzip
import hashlib
import io
import lzma
import os
import posixpath
import re
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import IO, cast

from workers.errors import TroubleError
from workers.sources.index import SourceIndex, Stamp, is_executable, stamp_of
from workers.sources.withheld import WithheldNames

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
_WITHHELD = "shaderaudit.withheld"
"""The key, in a tar's global header, of the marks of `WithheldNames`."""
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
class TreeEntry:
    """A file if it has content, a symbolic link if it has a target, and otherwise a folder."""

    name: str
    size: int = 0
    content: IO[bytes] | None = None
    executable: bool = False
    target: str = ""

    @property
    def is_folder(self) -> bool:
        return not (self.content or self.target)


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
    header: dict[str, str] = {}
    try:
        contents = copy(_entries(archive, header), folder)
    except _BROKEN as error:
        raise ArchiveError(
            f"the sources are not a whole tar, tar.gz or zip archive: {error}"
        ) from error
    contents.index.withheld = WithheldNames(frozenset(header.get(_WITHHELD, "").split()))
    return contents


def write(
    entries: Iterable[TreeEntry], archive: Path, withheld: Iterable[str] = (), *, compress: bool
) -> None:
    """Makes a tar that depends on the entries alone, and on no date or owner."""
    header = {_WITHHELD: marks} if (marks := " ".join(sorted(withheld))) else {}
    with (
        archive.open("wb") as file,
        gzip.GzipFile("", "wb", 6, file, mtime=0) if compress else nullcontext(file) as out,
        tarfile.open(fileobj=out, mode="w", encoding="utf-8", pax_headers=header) as tar,
    ):
        for entry in entries:
            member = tarfile.TarInfo(entry.name)
            member.size, member.linkname = entry.size, entry.target
            member.mode = file_mode(entry.executable or not entry.content)
            if not entry.content:
                member.type = tarfile.SYMTYPE if entry.target else tarfile.DIRTYPE
            tar.addfile(member, entry.content)


def file_entries(files: Iterable[tuple[str, Path | str]]) -> Iterator[TreeEntry]:
    """Opens each file in turn, and gives it under the name that comes before it."""
    for name, place in files:
        with open(place, "rb", 0) as file:  # noqa: PTH123 (it is twice as fast)
            found = os.fstat(file.fileno())
            yield TreeEntry(name, found.st_size, file, is_executable(found.st_mode))


def file_mode(executable: bool) -> int:
    return 0o755 if executable else 0o644


def check_names(tree: SourceIndex) -> None:
    """Raises ArchiveError unless an archive of this tree would give just that tree."""
    taken, folders = set[str](), set[str]()
    for entry in (
        *map(TreeEntry, tree.folders),
        *(TreeEntry(name, 0, _NO_CONTENT) for name in (*tree.files, *tree.links)),
    ):
        if _safe_path(entry.name) != entry.name:
            raise ArchiveError(f"{entry.name[:200]!r} is not a plain path from the source root")
        _claim(entry.name, entry, taken, folders)
        _check_size(len(taken) + len(folders), 0)
    _check_links(tree.links)


def make_links(links: Mapping[str, str], folder: Path) -> None:
    for path, target in links.items():
        if os.name == "nt":
            raise ArchiveError(f"{path[:200]!r} is a symbolic link, which Windows cannot make")
        (folder / path).symlink_to(target)
        os.utime(folder / path, (FILE_TIME, FILE_TIME), follow_symlinks=False)


def seal_folders(top: Path, folders: Iterable[str]) -> None:
    """Gives a tree's folders the mode and the time that every build sees."""
    for folder in (top, *map(top.joinpath, folders)):
        folder.chmod(0o755)
        os.utime(folder, (FILE_TIME, FILE_TIME))


def copy(entries: Iterable[TreeEntry], folder: Path | None) -> ArchiveContents:
    """Checks and digests the entries, and creates them if a folder is given."""
    files, links, stamps = dict[str, str](), dict[str, str](), dict[str, Stamp]()
    taken, folders, executables = set[str](), set[str](), set[str]()
    sizes: dict[str, int] = {}
    total = 0
    if folder:
        folder.mkdir(exist_ok=True)
    for count, entry in enumerate(entries, 1):
        total += entry.size
        path, known = _safe_path(entry.name), len(folders)
        if folder and os.name == "nt" and _NOT_ON_WINDOWS.search(path):
            raise ArchiveError(f"{path[:200]!r} cannot be the name of a file on Windows")
        _claim(path, entry, taken, folders)
        _check_size(max(count, len(taken) + len(folders)), total)
        if folder and len(folders) > known:
            inner = path if entry.is_folder else path.rpartition("/")[0]
            (folder / inner).mkdir(parents=True, exist_ok=True)
        if entry.target:
            links[path] = entry.target
        elif entry.content:
            place = f"{folder}/{path}" if folder else None
            files[path] = _copy(entry.content, place)
            sizes[files[path]] = entry.size
            if entry.executable:
                executables.add(path)
            if place:
                os.chmod(place, file_mode(entry.executable))  # noqa: PTH101
                os.utime(place, (FILE_TIME, FILE_TIME))
                stamps[path] = stamp_of(os.lstat(place))
    # Links are made last, so that nothing is ever written through one.
    _check_links(links)
    if folder:
        make_links(links, folder)
        seal_folders(folder, folders)
    index = SourceIndex(files, folders, links, executables)
    index.stamps = stamps
    return ArchiveContents(index, sizes)


def _check_links(links: Mapping[str, str]) -> None:
    """A link may only go up within the root and then down, past no link, so none leads out."""
    for path, target in links.items():
        place = posixpath.normpath(posixpath.join(posixpath.dirname(path), target))
        is_plain = target == posixpath.normpath(target) and not re.search(r"^/|[\\\x00]", target)
        is_safe = is_plain and len(os.fsencode(target)) <= MAX_PATH_BYTES
        while is_safe and place:
            is_safe = place != ".." and place not in links
            place = place.rpartition("/")[0]
        if not is_safe:
            raise ArchiveError(
                f"the link {path[:200]!r} must lead straight to a place in the archive, by a "
                "relative path: pack with `tar --dereference --hard-dereference`"
            )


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


def _claim(path: str, entry: TreeEntry, taken: set[str], folders: set[str]) -> None:
    """`taken` holds the names of the files and links so far."""
    if not entry.is_folder and (not path or path in taken or path in folders):
        raise ArchiveError(f"{entry.name!r} is in the archive twice")
    parent = path if entry.is_folder else path.rpartition("/")[0]
    while parent and parent not in folders:
        if parent in taken:
            raise ArchiveError(f"{parent!r} is both a file and a folder in the archive")
        folders.add(parent)
        parent = parent.rpartition("/")[0]
    if not entry.is_folder:
        taken.add(path)


def _copy(content: IO[bytes], target: str | None) -> str:
    digest = hashlib.sha256()
    with open(target, "xb") if target else nullcontext() as file:  # noqa: PTH123
        while chunk := content.read(_CHUNK):
            digest.update(chunk)
            if file:
                file.write(chunk)
    return digest.hexdigest()


def _entries(archive: Path, header: dict[str, str]) -> Iterator[TreeEntry]:
    """Fills `header` with what the global header of a tar holds."""
    with archive.open("rb") as file:
        magic = file.read(4)
        file.seek(0)
        if magic in (b"PK\x03\x04", b"PK\x05\x06"):
            yield from _zip_entries(file)
        elif magic.startswith(b"\x1f\x8b"):
            with gzip.open(file) as stream:
                yield from _tar_entries(cast(IO[bytes], stream), header)
        else:
            yield from _tar_entries(file, header)


def _zip_entries(file: IO[bytes]) -> Iterator[TreeEntry]:
    with zipfile.ZipFile(file) as archive:
        members = archive.infolist()
        _check_size(len(members), sum(member.file_size for member in members))
        for member in members:
            # zipfile bounds what one read may inflate only for these two methods.
            if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise ArchiveError(f"{member.filename!r} is not compressed with deflate")
            if not 0 <= member.header_offset < archive.start_dir:
                raise zipfile.BadZipFile("a file starts outside the archive")
            if member.filename.endswith(("/", "\\")):
                yield TreeEntry(member.filename)
            elif stat.S_ISLNK(member.external_attr >> 16):
                with archive.open(member) as content:
                    target = os.fsdecode(content.read(MAX_PATH_BYTES + 1))
                yield TreeEntry(member.filename, target=target.rstrip("/") or "/")
            else:
                with archive.open(member) as content:
                    runs = is_executable(member.external_attr >> 16)
                    yield TreeEntry(member.filename, member.file_size, content, runs)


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


def _tar_entries(stream: IO[bytes], header: dict[str, str]) -> Iterator[TreeEntry]:
    bounded = _BoundedReads(stream)
    with tarfile.TarFile(fileobj=cast(IO[bytes], bounded)) as archive:
        while member := archive.next():
            archive.members.clear()  # type: ignore[attr-defined]
            if member.isdir():
                yield TreeEntry(member.name)
            elif member.isreg() and not member.issparse() and member.size >= 0:
                content, runs = archive.extractfile(member), is_executable(member.mode)
                yield TreeEntry(member.name, member.size, content, runs)
            elif member.issym() and member.linkname:
                yield TreeEntry(member.name, target=member.linkname.rstrip("/") or "/")
            else:
                raise ArchiveError(
                    f"{member.name[:200]!r} in the archive is a hard link or a special file: "
                    "pack with `tar --dereference --hard-dereference`"
                )
        header.update(archive.pax_headers)
        # tarfile takes a cut or damaged header for the end, and gzip checks its sum last.
        ending = bounded.read(_CHUNK)
        if not ending or ending.strip(b"\0"):
            raise tarfile.ReadError("it stops short of its end marker")
        while bounded.read(_CHUNK):
            pass
