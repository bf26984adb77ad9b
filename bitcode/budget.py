"""A time allowance that long loops consult."""

import time

from bitcode.errors import LimitError

MAX_INSPECTION_SECONDS = 60
"""How long the reading of one file on its own may take."""


class Budget:
    """The time that one piece of work may take, counted from now."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._deadline = time.monotonic() + seconds

    def check(self, offset: int = 0) -> None:
        """Raises LimitError once the time is spent. `offset` is the byte being read, if known."""
        if time.monotonic() >= self._deadline:
            raise LimitError(f"the analysis took more than {self._seconds:g} seconds", offset)
