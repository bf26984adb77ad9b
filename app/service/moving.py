"""Moves the stored files between the disk and a bucket, or from one bucket to another."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from sqlalchemy import select

from app.service.context import Service
from app.service.store.blobs import Blobs, key_of
from app.service.store.tables import BlobRow
from workers.errors import TroubleError

_AT_ONCE = 8


def move_files(service: Service, target: Blobs, *, keep: bool) -> tuple[int, int]:
    """Gives how many files the target now has, and how many neither place has.

    Nothing is deleted until all is copied, so a move that was cut short can simply be repeated.
    """
    source = service.blobs
    if source.storage.name == target.storage.name:
        raise TroubleError(f"the files are in {target.storage.name} already")
    target.storage.check()
    with service.database.reading() as session:
        keys = [key_of(*row) for row in session.execute(select(BlobRow.project_id, BlobRow.digest))]
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        copied = sum(pool.map(partial(_copy, source, target), keys))
        if not keep:
            list(pool.map(source.storage.delete, keys))
    return copied, len(keys) - copied


def _copy(source: Blobs, target: Blobs, key: str) -> bool:
    if target.storage.has(key):
        return True
    found = source.storage.get(key)
    if isinstance(found, Path):
        with found.open("rb") as file:
            target.add_copy(key, file)
    elif found:
        target.add_copy(key, found.chunks)
    return found is not None
