"""Files stored by project and SHA-256. A file is there whole or not at all."""

import hashlib
import os
import re
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import IO

from sqlalchemy.orm import Session

from app.model.outputs import DIGEST
from app.service.store.storage import BucketStorage, Download, FolderStorage, Storage
from app.service.store.tables import BlobRow, now

_ABANDONED_SECONDS = 6 * 3600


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
    def stage(self, content: IO[bytes] | Iterable[bytes]) -> Iterator[Staged]:
        """Copies `content` to disk, for the time of the block unless it is kept."""
        chunks = iter(partial(content.read, 1 << 20), b"") if hasattr(content, "read") else content
        with NamedTemporaryFile(dir=self.incoming, delete=False, buffering=0) as raw:
            path = Path(raw.name)
        try:
            with path.open("r+b") as file:
                file.writelines(chunks)
                file.flush()
                os.fsync(file.fileno())
                file.seek(0)
                digest = hashlib.file_digest(file, "sha256").hexdigest()
            yield Staged(path, digest, path.stat().st_size)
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
        """Stores a file from another store or a backup. It gives False if that one is damaged."""
        with self.stage(content) as staged:
            if is_whole := key.endswith(staged.digest):
                self.storage.put(key, staged.path)
        return is_whole


def _chunks_of(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        yield from iter(partial(file.read, 1 << 20), b"")


def key_of(project_id: int, digest: str) -> str:
    return f"{project_id}/{digest[:2]}/{digest}"
