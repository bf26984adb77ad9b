"""What every run of a job's builds is made from."""

import threading
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from workers.executors.executor import (
    Executor,
    Limits,
)
from workers.stop import StopSignal
from workers.toolchains.toolchain import Toolchain


@dataclass(frozen=True)
class JobContext:
    sources: Path
    """Regular files and folders that anyone may read. Nothing is written there."""
    tree: str
    """The digest of the sources."""
    toolchains: Mapping[str, Toolchain]
    executor: Executor
    artifacts: Path
    """Where the compared outputs of builds that differ are left, each named by its SHA-256."""
    parallel: int = 1
    stop: StopSignal = field(default_factory=threading.Event)
    """Once it is set, whatever is running raises StoppedError."""
    limits: Limits = field(default_factory=Limits)
