"""Stores files by project and SHA-256, whole or not at all, and moves them between storages."""

import hashlib
import os
import re
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import compress
from pathlib import Path
from tempfile import mkstemp
from typing import IO

from sqlalchemy import select
from sqlalchemy.orm import Session

from app.model.outputs import DIGEST
from app.service.store.database import Database
from app.service.store.storage import BucketStorage, Download, FolderStorage, Storage
from app.service.store.tables import BlobRow, now
from workers.errors import TroubleError

_ABANDONED_SECONDS = 6 * 3600
_CHUNK = 1 << 20
_MOVED_AT_ONCE = 8


@dataclass(frozen=True)
class Staged:
    path: Path
    digest: str
    size: int


class Blobs:
    """Stores the projects' archives, artifacts and bundles, and keeps a row for each.

    They lie in `folder`, unless a bucket is given. Uploads always pass through the folder.
    """

    def __init__(self, folder: Path, bucket: str = "") -> None:
        self.incoming = folder / "incoming"
        self.incoming.mkdir(parents=True, exist_ok=True)
        self.storage: Storage = BucketStorage(bucket) if bucket else FolderStorage(folder)

    def has(self, project_id: int, digest: str) -> bool:
        return bool(re.fullmatch(DIGEST, digest)) and self.storage.has(key_of(project_id, digest))

    def get(self, project_id: int, digest: str) -> Path | Download | None:
        return (
            self.storage.get(key_of(project_id, digest)) if re.fullmatch(DIGEST, digest) else None
        )

    @contextmanager
    def stage(self, content: IO[bytes] | Iterable[bytes], *, sync: bool = True) -> Iterator[Staged]:
        """Copies `content` to disk, for the time of the block unless it is kept."""
        chunks = iter(partial(content.read, _CHUNK), b"") if hasattr(content, "read") else content
        descriptor, name = mkstemp(dir=self.incoming)
        path, digest, size = Path(name), hashlib.sha256(), 0
        try:
            with os.fdopen(descriptor, "wb") as file:
                for chunk in chunks:
                    size += file.write(chunk)
                    digest.update(chunk)
                if sync:
                    file.flush()
                    os.fsync(descriptor)
            yield Staged(path, digest.hexdigest(), size)
        finally:
            path.unlink(missing_ok=True)

    def keep(self, session: Session, project_id: int, staged: Staged) -> None:
        """Stores a staged file as the project's.

        Call it with the project locked, so that retention cannot remove the file meanwhile.
        """
        self.storage.put(key_of(project_id, staged.digest), staged.path)
        row = BlobRow(project_id=project_id, digest=staged.digest, size=staged.size, used_at=now())
        session.merge(row)

    def renew(self, session: Session, project_id: int, digest: str) -> None:
        if blob := session.get(BlobRow, (project_id, digest)):
            blob.used_at = now()

    def remove(self, session: Session, blob: BlobRow) -> None:
        self.storage.delete(key_of(blob.project_id, blob.digest))
        session.delete(blob)

    def remove_abandoned(self) -> None:
        """Removes what a killed process was in the middle of receiving."""
        for path in self.incoming.iterdir():
            if path.stat().st_mtime < time.time() - _ABANDONED_SECONDS:
                path.unlink(missing_ok=True)

    def read(self, key: str) -> Iterable[bytes] | None:
        found = self.storage.get(key)
        if isinstance(found, Path):
            return _chunks_of(found)
        return found.chunks if found else None

    def is_sound(self, key: str) -> bool:
        """Tells whether the file is there, with the contents that its key names."""
        if (content := self.read(key)) is None:
            return False
        digest = hashlib.sha256()
        for chunk in content:
            digest.update(chunk)
        return key.endswith(digest.hexdigest())

    def add_copy(self, key: str, content: IO[bytes] | Iterable[bytes]) -> bool:
        """Stores a file from another store or a backup. It gives False if that one is damaged.

        Call `storage.sync` after the last, which is far quicker than a wait for each.
        """
        with self.stage(content, sync=False) as staged:
            if is_whole := key.endswith(staged.digest):
                self.storage.put(key, staged.path)
        return is_whole


def key_of(project_id: int, digest: str) -> str:
    return f"{project_id}/{digest[:2]}/{digest}"


def stored_keys(database: Database) -> set[str]:
    with database.reading() as session:
        return {key_of(*row) for row in session.execute(select(BlobRow.project_id, BlobRow.digest))}


def move_files(
    database: Database, source: Blobs, target: Blobs, *, keep: bool
) -> tuple[int, list[str]]:
    """Gives how many files the target now has, and the keys of those that neither has whole.

    A file is deleted only once the target has it with the right digest, and nothing is deleted
    until all is copied. So a move that was cut short can simply be repeated.
    """

    def copy(key: str) -> bool:
        if target.is_sound(key):
            return True
        content = source.read(key)
        return content is not None and target.add_copy(key, content)

    if source.storage.name == target.storage.name:
        raise TroubleError(f"the files are in {target.storage.name} already")
    target.storage.check()
    keys = stored_keys(database)
    with ThreadPoolExecutor(_MOVED_AT_ONCE) as pool:
        copied = set(compress(keys, pool.map(copy, keys)))
        target.storage.sync(copied)
        if not keep:
            list(pool.map(source.storage.delete, copied))
    # A service that is running may have let some expire meanwhile.
    return len(copied), sorted((keys - copied) & stored_keys(database))


def _chunks_of(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        yield from iter(partial(file.read, _CHUNK), b"")
