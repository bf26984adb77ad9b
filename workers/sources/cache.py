"""Keeps a few unpacked source trees, so that a job's batches share one download."""

import shutil
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import mkdtemp

from workers.sources.archive import unpack

MAX_IDLE = 4


@dataclass
class CachedTree:
    folder: Path
    digest: str = ""
    users: int = 0
    filling: threading.Lock = field(default_factory=threading.Lock)


class SourceCache:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._trees: dict[str, CachedTree] = {}
        self._lock = threading.Lock()

    @contextmanager
    def use(self, archive: str, download: Callable[[Path], None]) -> Iterator[CachedTree]:
        with self._lock:
            tree = self._trees.pop(archive, None) or CachedTree(Path(mkdtemp(dir=self._folder)))
            self._trees[archive] = tree
            tree.users += 1
        try:
            with tree.filling:
                tree.digest = tree.digest or _fill(tree.folder, download)
            yield tree
        finally:
            with self._lock:
                tree.users -= 1
                idle = [key for key, other in self._trees.items() if not other.users]
                evicted = [self._trees.pop(key) for key in idle[:-MAX_IDLE]]
            for old in evicted:
                shutil.rmtree(old.folder, ignore_errors=True)


def _fill(folder: Path, download: Callable[[Path], None]) -> str:
    archive = folder.with_name(f"{folder.name}.archive")
    try:
        download(archive)
        return unpack(archive, folder)
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)
        raise
    finally:
        archive.unlink(missing_ok=True)
