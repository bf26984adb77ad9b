"""A source tree given by its files' digests, whose contents lie in archives called packs."""

import gzip
import io
import json
import os
import shutil
import zlib
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Self

from workers.sources import archive
from workers.sources.archive import ArchiveError
from workers.sources.index import SourceIndex
from workers.sources.withheld import WithheldNames

_MAX_BYTES = archive.MAX_FILES * (archive.MAX_PATH_BYTES + 100)

_Wanted = dict[str, list[tuple[str, bool]]]
"""For each digest, the places that are to have that content, and whether they are executable."""


@dataclass(frozen=True)
class Listing:
    files: Mapping[str, str]
    folders: list[str]
    """Those that must exist even if they are empty."""
    packs: Mapping[str, str] = field(default_factory=dict)
    """The pack that holds each of the files' digests, once the service has them all."""
    links: Mapping[str, str] = field(default_factory=dict)
    executables: Collection[str] = ()
    withheld: Collection[str] = ()
    """The marks of `WithheldNames`."""

    @classmethod
    def of(cls, tree: SourceIndex) -> Self:
        marks = tree.withheld.marks if isinstance(tree.withheld, WithheldNames) else ()
        return cls(tree.files, [*tree.folders], {}, tree.links, tree.executables, marks)

    def encode(self) -> bytes:
        numbers = {pack: n for n, pack in enumerate(sorted({*self.packs.values()}))}
        rows = [
            (path, digest, numbers.get(self.packs.get(digest, "")))
            for path, digest in sorted(self.files.items())
        ]
        document = {
            "files": rows,
            "folders": sorted(self.folders),
            "packs": [*numbers],
            "links": dict(sorted(self.links.items())),
            "executables": sorted(self.executables),
            "withheld": sorted(self.withheld),
        }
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
                dict(document.get("links", {})),
                list(document.get("executables", ())),
                list(document.get("withheld", ())),
            )
            archive.check_names(listing.index())
        except (OSError, EOFError, zlib.error, ValueError, LookupError, TypeError) as error:
            raise ArchiveError("the list of source files is damaged") from error
        except (AttributeError, RecursionError) as error:
            raise ArchiveError("this is no list of source files") from error
        return listing

    def index(self) -> SourceIndex:
        withheld = WithheldNames(frozenset(self.withheld))
        return SourceIndex(self.files, self.folders, self.links, self.executables, withheld)


def assemble(
    listing: Listing,
    folder: Path,
    others: Iterable[tuple[Path, SourceIndex]],
    download: Callable[[str, Path], None],
) -> SourceIndex:
    """Fills `folder` from `others`, trees that are here already, and downloads only the rest."""
    index, wanted = listing.index(), _Wanted()
    for path, digest in listing.files.items():
        wanted.setdefault(digest, []).append((f"{folder}/{path}", path in index.executables))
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
    archive.make_links(index.links, folder)
    archive.seal_folders(folder, index.folders)
    return index


def _take(wanted: _Wanted, folder: Path, index: SourceIndex) -> None:
    for path, digest in index.files.items():
        for number, (place, executable) in enumerate(wanted.get(digest, ())):
            # Only the first is a hard link, since `#pragma once` would take two for one header.
            if number == 0 and executable == (path in index.executables):
                os.link(f"{folder}/{path}", place)
            else:
                shutil.copy2(wanted[digest][0][0] if number else f"{folder}/{path}", place)
                os.chmod(place, archive.file_mode(executable))  # noqa: PTH101
        wanted.pop(digest, None)
