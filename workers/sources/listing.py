"""A source tree given by its files' digests, whose contents lie in archives called packs."""

import gzip
import io
import json
import os
import shutil
import zlib
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Self

from workers.sources import archive
from workers.sources.archive import ArchiveError
from workers.sources.index import SourceIndex

_MAX_BYTES = archive.MAX_FILES * (archive.MAX_PATH_BYTES + 100)


@dataclass(frozen=True)
class Listing:
    files: Mapping[str, str]
    folders: list[str]
    """Those that must exist even if they are empty."""
    packs: Mapping[str, str] = field(default_factory=dict)
    """The pack that holds each of the files' digests, once the service has them all."""

    def encode(self) -> bytes:
        numbers = {pack: n for n, pack in enumerate(sorted({*self.packs.values()}))}
        rows = [
            (path, digest, numbers.get(self.packs.get(digest, "")))
            for path, digest in sorted(self.files.items())
        ]
        document = {"files": rows, "folders": sorted(self.folders), "packs": [*numbers]}
        return gzip.compress(json.dumps(document, separators=(",", ":")).encode(), 1, mtime=0)

    @classmethod
    def decode(cls, data: bytes) -> Self:
        """Raises ArchiveError unless it is a listing whose paths are all safe to create."""
        try:
            document = json.loads(gzip.GzipFile(fileobj=io.BytesIO(data)).read(_MAX_BYTES))
            rows, packs = document["files"], document["packs"]
            listing = cls(
                {path: str(digest) for path, digest, _ in rows},
                list(document["folders"]),
                {digest: packs[number] for _, digest, number in rows if number is not None},
            )
            archive.check_names(listing.files, listing.folders)
        except (OSError, EOFError, zlib.error, ValueError, LookupError, TypeError) as error:
            raise ArchiveError("the list of source files is damaged") from error
        except (AttributeError, RecursionError) as error:
            raise ArchiveError("this is no list of source files") from error
        return listing

    def index(self) -> SourceIndex:
        return SourceIndex(self.files, self.folders)


def assemble(
    listing: Listing,
    folder: Path,
    others: Iterable[tuple[Path, SourceIndex]],
    download: Callable[[str, Path], None],
) -> SourceIndex:
    """Fills `folder` from `others`, trees that are here already, and downloads only the rest."""
    index, wanted = listing.index(), dict[str, list[str]]()
    for path, digest in listing.files.items():
        wanted.setdefault(digest, []).append(f"{folder}/{path}")
    for name in sorted(index.folders):
        (folder / name).mkdir()
    for other in others:
        with suppress(FileNotFoundError):  # It was evicted meanwhile.
            _take(wanted, *other)
    for pack in sorted({listing.packs[digest] for digest in wanted}):
        with TemporaryDirectory(dir=folder.parent) as scratch:
            download(pack, Path(scratch, "pack"))
            contents = archive.read(Path(scratch, "pack"), Path(scratch, "files"))
            _take(wanted, Path(scratch, "files"), contents.index)
    if wanted:
        raise ArchiveError(f"the uploaded sources lack {len(wanted):,} of the job's files")
    archive.seal_folders(folder, index.folders)
    return index


def _take(wanted: dict[str, list[str]], folder: Path, index: SourceIndex) -> None:
    for path, digest in index.files.items():
        if digest in wanted:
            first, *twins = wanted[digest]
            os.link(f"{folder}/{path}", first)
            del wanted[digest]
            for twin in twins:  # `#pragma once` would take two links for one header.
                shutil.copy2(first, twin)
