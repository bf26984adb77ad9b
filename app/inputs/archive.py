"""Packs a selection into an archive whose bytes depend on its files' names and contents alone."""

import gzip
import os
import tarfile
from collections.abc import Iterable, Mapping
from contextlib import nullcontext
from pathlib import Path

from app.inputs.selection import Selection


def pack(selection: Selection, archive: Path, *, compress: bool) -> None:
    files = {path: selection.root / path for path in selection.files}
    pack_files(files, archive, selection.folders, compress=compress)


def pack_files(
    files: Mapping[str, Path], archive: Path, folders: Iterable[str] = (), *, compress: bool
) -> None:
    """Packs each file under its key."""
    with (
        archive.open("wb") as file,
        gzip.GzipFile("", "wb", 6, file, mtime=0) if compress else nullcontext(file) as out,
        tarfile.open(fileobj=out, mode="w", encoding="utf-8") as tar,
    ):
        for folder in folders:
            entry = tarfile.TarInfo(folder)
            entry.type, entry.mode = tarfile.DIRTYPE, 0o755
            tar.addfile(entry)
        for path, place in files.items():
            with place.open("rb") as source:
                entry = tarfile.TarInfo(path)
                entry.size = os.fstat(source.fileno()).st_size
                tar.addfile(entry, source)
