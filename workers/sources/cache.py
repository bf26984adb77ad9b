"""Keeps a few unpacked source trees, so that a job's batches share one download."""

import os
import shutil
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import mkdtemp

from workers.scratch import MachineError, ScratchFolder
from workers.sources.archive import read
from workers.sources.index import DamagedSourcesError, SourceIndex
from workers.sources.listing import Listing, assemble

MAX_IDLE = 4


@dataclass(eq=False)
class CachedTree:
    folder: Path
    digest: str = ""
    index: SourceIndex | None = None
    entries: int = 0
    """How many files and folders it had when it was unpacked."""
    users: int = 0
    is_damaged: bool = False
    filling: threading.Lock = field(default_factory=threading.Lock)

    def is_whole(self) -> bool:
        """Says whether it still has all its files, which a cleaner of /tmp may have removed."""
        return not self.is_damaged and (not self.digest or _count(self.folder) == self.entries)


class SourceCache:
    def __init__(self, scratch: ScratchFolder) -> None:
        self._scratch = scratch
        self._trees: dict[str, CachedTree] = {}
        self._lock = threading.Lock()

    @contextmanager
    def use(
        self, archive: str, download: Callable[[str, Path], None], *, listed: bool = False
    ) -> Iterator[CachedTree]:
        """Gives the tree of an archive, which is fetched again if it has been damaged.

        A `listed` one is a `Listing`, and takes the files that it can from the other trees.
        If files go while it is in use, this raises MachineError at the end.
        """
        with self._lock:
            tree = self._trees.pop(archive, None)
            if tree and not (tree.is_whole() and tree.folder.parent == self._scratch.path):
                shutil.rmtree(tree.folder, ignore_errors=True)
                tree = None
            tree = self._trees[archive] = tree or CachedTree(Path(mkdtemp(dir=self._scratch.path)))
            tree.users += 1
        try:
            with tree.filling:
                if not tree.digest:
                    self._fill(tree, archive, download, listed)
            yield tree
        except DamagedSourcesError:
            with self._lock:  # Trees share their files, so the others may have the damage too.
                for each in self._trees.values():
                    each.is_damaged = True
            raise
        finally:
            whole = tree.is_whole()
            with self._lock:
                tree.users -= 1
            self.evict(keep=MAX_IDLE)
            if not whole:
                raise MachineError("files were changed or removed in its copy of the sources")

    def evict(self, keep: int) -> None:
        """Removes the trees that no batch is using, but for the `keep` that were used last."""
        with self._lock:
            idle = [key for key, tree in self._trees.items() if not tree.users]
            evicted = [self._trees.pop(key) for key in idle[: -keep or None]]
        for tree in evicted:
            shutil.rmtree(tree.folder, ignore_errors=True)

    def _fill(
        self, tree: CachedTree, name: str, download: Callable[[str, Path], None], listed: bool
    ) -> None:
        file = tree.folder.with_name(f"{tree.folder.name}.archive")
        try:
            download(name, file)
            if listed:
                with self._lock:
                    sound = (t for t in reversed(self._trees.values()) if not t.is_damaged)
                    others = [(t.folder, t.index) for t in sound if t.index]
                tree.folder.mkdir(exist_ok=True)
                index = assemble(Listing.decode(file.read_bytes()), tree.folder, others, download)
            else:
                index = read(file, tree.folder).index
            tree.entries, tree.index, tree.digest = _count(tree.folder), index, index.digest
        except BaseException:
            shutil.rmtree(tree.folder, ignore_errors=True)
            raise
        finally:
            file.unlink(missing_ok=True)


def _count(folder: Path) -> int:
    return sum(len(folders) + len(files) for _, folders, files in os.walk(folder))
