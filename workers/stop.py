"""Lets a caller end work that is under way, at once or at a deadline."""

import math
import threading
import time
from dataclasses import dataclass


class StoppedError(Exception):
    """The caller asked for the work to stop."""


@dataclass
class Stop:
    """Stops part of some work, either with the whole or by itself. It is polled, not waited for."""

    parent: "StopSignal"
    deadline: float = math.inf
    """It is set from this time on, by `time.monotonic`."""

    def set(self) -> None:
        self.deadline = -math.inf

    def is_set(self) -> bool:
        return self.parent.is_set() or time.monotonic() >= self.deadline


StopSignal = threading.Event | Stop
