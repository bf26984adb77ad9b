"""What SHADERAUDIT_HOME says of its service: whether one is running, and on which database."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from workers.errors import TroubleError

DATABASE = "shaderaudit.sqlite"
_CLAIM = "database.txt"


def claim(home: Path, database: str) -> None:
    """Notes that a service lives here, and the address of its database without the password."""
    (home / _CLAIM).write_text(database, "utf-8")


def claimed_for(home: Path) -> str | None:
    """Gives the address of this home's database, or None if no service ever lived here."""
    if (home / _CLAIM).exists():
        return (home / _CLAIM).read_text("utf-8")
    # A server of release 0.2.0 left no note, but it left its queue or its worker's lock.
    was_served = any((home / name).exists() for name in ("queue.sqlite", "worker.lock"))
    return DATABASE if was_served else None


@contextmanager
def serving(home: Path) -> Iterator[None]:
    """Marks the home as in use. Several servers may share one."""
    with _open(home, "serve.lock") as file:
        _lock(file, shared=True)
        yield


@contextmanager
def unserved(home: Path) -> Iterator[None]:
    """Raises if a server is using the home, and makes any that starts meanwhile wait."""
    with _open(home, "serve.lock") as file:
        if not _lock(file):
            raise TroubleError(f"`shaderaudit serve` is running on {home}: stop it first")
        yield


def is_served(home: Path) -> bool:
    if not home.is_dir():
        return False
    with _open(home, "serve.lock") as file:
        return not _lock(file)


@contextmanager
def embedding(home: Path, worker_id: str) -> Iterator[str]:
    """Takes the home's one place for an embedded worker, and gives the id of the last in it."""
    with _open(home, "worker.lock") as file:
        if not _lock(file):
            raise TroubleError(
                f"another `shaderaudit serve` is running on {home}. For a service of its own, set "
                "SHADERAUDIT_HOME; for a second server of the same data, add --no-worker"
            )
        last = file.read()
        file.seek(0)
        file.write(worker_id)
        file.flush()
        yield last


def _open(home: Path, name: str) -> IO[str]:
    home.mkdir(mode=0o700, parents=True, exist_ok=True)
    return os.fdopen(os.open(home / name, os.O_RDWR | os.O_CREAT, 0o600), "r+")


def _lock(file: IO[str], *, shared: bool = False) -> bool:
    """A shared lock is waited for. An exclusive one is tried once."""
    if sys.platform != "win32":
        import fcntl

        try:
            fcntl.flock(file, fcntl.LOCK_SH if shared else fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
    return True
