"""Moves the stored files between the disk and a bucket, or from one bucket to another."""

import os
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from sqlalchemy import select

from app.service.context import Service
from app.service.store.blobs import Blobs, key_of
from app.service.store.storage import FolderStorage
from app.service.store.tables import BlobRow
from workers.errors import TroubleError

_AT_ONCE = 8


def move_files(service: Service, target: Blobs, *, keep: bool) -> tuple[int, list[str]]:
    """Gives how many files the target now has, and the keys of those that neither has whole.

    A file is deleted only once the target has it with the right digest, and nothing is deleted
    until all is copied. So a move that was cut short can simply be repeated.
    """
    source = service.blobs
    if source.storage.name == target.storage.name:
        raise TroubleError(f"the files are in {target.storage.name} already")
    target.storage.check()
    keys = _keys(service)
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        arrived = pool.map(partial(_copy, source, target), keys)
        copied = {key for key, is_there in zip(keys, arrived, strict=True) if is_there}
        if not keep:
            if isinstance(target.storage, FolderStorage):
                os.sync()  # The files are on the disk, but their names may not be yet.
            list(pool.map(source.storage.delete, copied))
    # A service that is running may have let some expire meanwhile.
    return len(copied), sorted(set(keys).intersection(_keys(service)) - copied)


def _keys(service: Service) -> list[str]:
    with service.database.reading() as session:
        return [key_of(*row) for row in session.execute(select(BlobRow.project_id, BlobRow.digest))]


def _copy(source: Blobs, target: Blobs, key: str) -> bool:
    if target.is_sound(key):
        return True
    content = source.read(key)
    return content is not None and target.add_copy(key, content)
