"""The limits on one piece of work: its time, and how much it may unpack."""

import gc
import time
from collections.abc import Iterator
from contextlib import contextmanager

from bitcode.errors import LimitError

MAX_INSPECTION_SECONDS = 60
"""How long the reading of one file on its own may take."""
MAX_FILE_BYTES = 1 << 30
"""The largest file that is held in memory whole."""
MAX_MEMBERS = 1_000_000
"""How many files and shaders one piece of work may meet, at all depths together."""

_UNPACKED_BYTES = 256 << 20
_UNPACKED_FOR_EACH_BYTE = 64


def most_unpacked(packed: int) -> int:
    """What one compressed file of that size may unpack to. More is taken for a bomb."""
    return min(_UNPACKED_BYTES + _UNPACKED_FOR_EACH_BYTE * packed, MAX_FILE_BYTES)


class Budget:
    """What one piece of work on `size` bytes of input may spend. Time counts from now."""

    def __init__(self, seconds: float, size: int = 0) -> None:
        self._most_unpacked = 2 * _UNPACKED_BYTES + _UNPACKED_FOR_EACH_BYTE * size
        self._unpacked = self._members = 0
        self._seconds = seconds
        self._deadline = time.monotonic() + seconds

    def check(self, offset: int = 0) -> None:
        """Raises LimitError once it is spent. `offset` is the byte being read, if known."""
        if time.monotonic() >= self._deadline:
            raise LimitError(f"the analysis took more than {self._seconds:g} seconds", offset)
        if self._unpacked > self._most_unpacked:
            most = self._most_unpacked >> 20
            raise LimitError(f"the contents unpack to more than the limit of {most:,} MiB", offset)

    def count_members(self, count: int, offset: int = 0) -> None:
        self._members += count
        if self._members > MAX_MEMBERS:
            raise LimitError(f"there are more than {MAX_MEMBERS:,} files inside", offset)
        self.check(offset)

    def count_unpacked(self, size: int, offset: int = 0) -> None:
        self._unpacked += size
        self.check(offset)


@contextmanager
def collector_paused() -> Iterator[None]:
    """Turns the garbage collector off for a while.

    Reading makes millions of objects and no garbage, so collecting would only cost time.
    As a decorator, it lets the function's objects go before the collector can look at them.
    """
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()
