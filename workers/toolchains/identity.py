"""Digests a toolchain's files, and remembers the result for as long as none of them changes."""

import hashlib
import os
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import NamedTuple

from platformdirs import user_cache_path
from pydantic import BaseModel

from workers.digests import file_digest
from workers.errors import ToolchainError
from workers.toolchains.survey import Survey


class Identified(NamedTuple):
    survey: Survey
    digest: str
    file_digests: Mapping[str, str] = {}
    """Those of the survey's executables and libraries."""


class _Remembered(BaseModel):
    survey: Survey
    digest: str
    file_digests: dict[str, str]
    stamp: str


_KNOWN: dict[Path, _Remembered] = {}


def identify(name: str, survey: Callable[[], Survey]) -> Identified:
    """Surveys and digests a toolchain, unless what is remembered under this name still holds.

    Reading a clang takes a second or more; checking that it is unchanged, a twentieth.
    """
    key = hashlib.sha256(os.fsencode(name)).hexdigest()
    memory = user_cache_path("shaderaudit") / "toolchains-4" / f"{key}.json"
    with suppress(OSError, ValueError):
        known = _KNOWN.get(memory) or _Remembered.model_validate_json(memory.read_bytes())
        if known.stamp == _stamp(known.survey):
            return Identified(known.survey, known.digest, known.file_digests)
    try:
        found = survey()
        # The stamp comes first, so that a file which changes while it is read is read again.
        stamp, files = _stamp(found), _file_digests(found)
        digest = _digest(found, files)
    except OSError as error:
        raise ToolchainError(f"cannot use {error.filename}: {error.strerror}") from None
    known = _Remembered(survey=found, stamp=stamp, digest=digest, file_digests=files)
    _KNOWN[memory] = known
    with suppress(OSError):  # Without a cache folder, we are only slower.
        memory.parent.mkdir(parents=True, exist_ok=True)
        with NamedTemporaryFile("w", encoding="utf-8", dir=memory.parent, delete=False) as file:
            file.write(known.model_dump_json())
        Path(file.name).replace(memory)
    return Identified(found, known.digest, files)


def _headers(folder: str) -> Iterator[os.DirEntry[str]]:
    """Yields the files beneath a folder, and the links to folders, which it does not follow."""
    pending = [folder]
    while pending:
        with suppress(PermissionError), os.scandir(pending.pop()) as entries:
            for entry in entries:
                if entry.is_dir(follow_symlinks=False):
                    pending.append(entry.path)
                elif entry.is_file() or entry.is_dir():
                    yield entry


def _stamp(survey: Survey) -> str:
    """Changes when a file does: unlike the modification time, ctime cannot be put back."""
    files = [Path(name) for name in survey.files]
    # A folder's own times change when a companion, such as libdxil.so, is put into it.
    folders = {file.parent for file in files[:2]}
    if sys.platform == "win32":  # There, ctime is when the file was created.
        beside = sorted(path.name for folder in folders for path in folder.iterdir())
        return hashlib.sha256(ascii([_digest(survey), beside]).encode()).hexdigest()
    stats = [path.stat() for path in (*files, *sorted(folders), *map(Path, survey.runtime))]
    stats += (entry.stat() for folder in survey.headers for entry in _headers(folder))
    marks = [(stat.st_ino, stat.st_size, stat.st_ctime_ns) for stat in stats]
    return hashlib.sha256(repr(marks).encode()).hexdigest()


def path_digest(path: Path) -> str:
    """Digests a file, or the names and contents of all in a folder."""
    named = (str(path),)
    return _digest(Survey(version="", **{"headers" if path.is_dir() else "files": named}))


def _file_digests(survey: Survey) -> dict[str, str]:
    return {name: file_digest(Path(name)) for name in survey.files}


def _digest(survey: Survey, files: Mapping[str, str] | None = None) -> str:
    """Digests the files' contents and the headers' names, wherever the toolchain stands."""
    entries = {("", digest) for digest in (files or _file_digests(survey)).values()}
    for folder in survey.headers:
        for entry in (entry for entry in _headers(folder) if os.access(entry, os.R_OK)):
            path = Path(entry)
            content = str(path.readlink()) if entry.is_dir() else file_digest(path)
            entries.add((entry.path.removeprefix(folder), content))
    return hashlib.sha256(ascii(sorted(entries)).encode()).hexdigest()
