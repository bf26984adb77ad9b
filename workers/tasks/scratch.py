"""A worker's scratch folder, which its successor removes if the worker is killed."""

import fcntl
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory, gettempdir

_PREFIX = "shaderaudit-worker-"
_MARK = "locked"


@contextmanager
def scratch_folder() -> Iterator[Path]:
    for mark in Path(gettempdir()).glob(f"{_PREFIX}*/{_MARK}"):
        with suppress(OSError), _lock(mark.parent):
            shutil.rmtree(mark.parent)
    with TemporaryDirectory(prefix=_PREFIX) as name, _lock(Path(name)):
        Path(name, _MARK).touch()
        yield Path(name)


@contextmanager
def _lock(folder: Path) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield
    finally:
        os.close(descriptor)
