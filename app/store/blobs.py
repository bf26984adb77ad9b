"""Files stored by project and SHA-256. A file is there whole or not at all."""

import hashlib
import os
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from shutil import copyfileobj
from tempfile import NamedTemporaryFile
from typing import IO

from sqlalchemy.orm import Session

from app.store.tables.base import now
from app.store.tables.jobs import BlobRow

DIGEST = r"^[0-9a-f]{64}$"
_ABANDONED_SECONDS = 6 * 3600


@dataclass(frozen=True)
class Staged:
    path: Path
    digest: str


class Blobs:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.incoming = folder / "incoming"
        self.incoming.mkdir(parents=True, exist_ok=True)

    def path(self, project_id: int, digest: str) -> Path | None:
        if not re.fullmatch(DIGEST, digest):
            return None
        path = self._place(project_id, digest)
        return path if path.is_file() else None

    @contextmanager
    def stage(self, content: IO[bytes]) -> Iterator[Staged]:
        """Copies `content` to disk, for the time of the block unless it is kept."""
        with NamedTemporaryFile(dir=self.incoming, delete=False, buffering=0) as raw:
            path = Path(raw.name)
        try:
            with path.open("r+b") as file:
                copyfileobj(content, file)
                file.flush()
                os.fsync(file.fileno())
                file.seek(0)
                digest = hashlib.file_digest(file, "sha256").hexdigest()
            yield Staged(path, digest)
        finally:
            path.unlink(missing_ok=True)

    def keep(self, session: Session, project_id: int, staged: Staged) -> None:
        """Call with the project locked, so that retention cannot remove the file meanwhile."""
        place = self._place(project_id, staged.digest)
        place.parent.mkdir(parents=True, exist_ok=True)
        staged.path.replace(place)
        self.renew(session, project_id, staged.digest)

    def renew(self, session: Session, project_id: int, digest: str) -> None:
        size = self._place(project_id, digest).stat().st_size
        session.merge(BlobRow(project_id=project_id, digest=digest, size=size, used_at=now()))

    def remove(self, session: Session, blob: BlobRow) -> None:
        self._place(blob.project_id, blob.digest).unlink(missing_ok=True)
        session.delete(blob)

    def remove_abandoned(self) -> None:
        """Removes what a killed process was in the middle of receiving."""
        for path in self.incoming.iterdir():
            if path.stat().st_mtime < time.time() - _ABANDONED_SECONDS:
                path.unlink(missing_ok=True)

    def _place(self, project_id: int, digest: str) -> Path:
        return self._folder / str(project_id) / digest[:2] / digest
