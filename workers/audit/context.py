"""What every run of a job's builds is made from."""

import threading
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from workers.executors.linux.layout import Executor, Limits
from workers.executors.linux.session import StoppedError
from workers.toolchains.toolchain import Toolchain

__all__ = ["JobContext", "StoppedError"]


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
    stop: threading.Event = field(default_factory=threading.Event)
    """Once it is set, whatever is running raises StoppedError."""
    limits: Limits = field(default_factory=Limits)
