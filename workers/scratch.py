"""Gives a process a folder for temporary files, which is removed even if the process is killed.

The folder is locked for as long as its owner lives. Whoever makes one next removes those that
nobody holds.
"""

import os
import shutil
import sys
import threading
from contextlib import ExitStack, suppress
from pathlib import Path
from tempfile import gettempdir, mkdtemp
from typing import Self

_PREFIX = "shaderaudit-"
_MARK = "locked"


class MachineError(Exception):
    """Work cannot be trusted, through a fault of this machine and not of the builds."""


class ScratchFolder:
    def __init__(self) -> None:
        self._held = ExitStack()
        self._mending = threading.Lock()
        self._losses = 0

    def __enter__(self) -> Self:
        for mark in Path(gettempdir()).glob(f"{_PREFIX}*/{_MARK}"):
            with suppress(OSError), ExitStack() as held:
                _lock(mark.parent, held)
                mark.unlink()
                shutil.rmtree(mark.parent)
        self._make()
        return self

    def __exit__(self, *_: object) -> None:
        self._held.close()

    def mend(self) -> int:
        """Makes the folder whole if a cleaner has been at it, and counts how often one has.

        The mark is the oldest file here, so a cleaner that takes any other takes it too. `path`
        may be another folder afterwards.
        """
        with self._mending:
            if not (self.path / _MARK).exists():
                self._losses += 1
                self._held.close()
                self._make()
            return self._losses

    def _make(self) -> None:
        self.path = Path(mkdtemp(prefix=_PREFIX))
        self._held.callback(shutil.rmtree, self.path, ignore_errors=True)
        _lock(self.path, self._held)
        self._held.enter_context((self.path / _MARK).open("wb"))


def _lock(folder: Path, held: ExitStack) -> None:
    """Raises OSError if another process holds the folder. systemd's cleaner also heeds this.

    Windows needs no lock, since it refuses to remove the mark while its owner has it open.
    """
    if sys.platform != "win32":
        import fcntl

        descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
        held.callback(os.close, descriptor)
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
