"""Says what a build's reads of this machine find, where its toolchains' digests do not."""

import os
import stat
from collections.abc import Iterable, Sequence
from functools import lru_cache
from pathlib import Path

from workers.audit.recipe import digest_of
from workers.digests import file_digest
from workers.model.reads import ReadKind
from workers.toolchains.toolchain import Toolchain


class SystemReads:
    """Looks at each path once, so it is for one batch of builds that have these toolchains."""

    def __init__(self, toolchains: Sequence[Toolchain]) -> None:
        headers = {folder for toolchain in toolchains for folder in toolchain.headers()}
        self._headers = tuple(f"{os.path.realpath(folder)}/" for folder in headers)
        self._files = {os.path.realpath(file) for each in toolchains for file in each.files()}
        self._answers: dict[str, object] = {}

    def uncovered(self, reads: Iterable[str]) -> list[str]:
        """Leaves out the reads of headers, whose names and contents are in a toolchain's digest."""
        return sorted(read for read in reads if self._answer(read) is not None)

    def found_by(self, reads: Iterable[str]) -> str:
        return digest_of([(read, self._answer(read)) for read in reads])

    def _answer(self, read: str) -> object:
        if read not in self._answers:
            kind, _, path = read.partition(":")
            real = os.path.realpath(path)
            covered = all(f"{p}/".startswith(self._headers) for p in (real, os.path.normpath(path)))
            self._answers[read] = None if covered else (real, self._look(kind, Path(real)))
        return self._answers[read]

    def _look(self, kind: str, path: Path) -> object:
        try:
            found = path.stat()
            if kind == ReadKind.LIST:
                return sorted(entry.name for entry in path.iterdir())
            if not stat.S_ISREG(found.st_mode):
                return stat.S_IFMT(found.st_mode)
            if kind == ReadKind.STAT or str(path) in self._files:
                return found.st_mode & 0o111, found.st_size
            return _digest(path, (found.st_ino, found.st_size, found.st_ctime_ns))
        except OSError as error:
            return str(error.errno)


@lru_cache(maxsize=4096)
def _digest(path: Path, stamp: tuple[int, ...]) -> str:
    """Digests a file. The stamp is what tells the cache that it has changed."""
    return file_digest(path)
