"""What a Linux sandbox holds."""

from dataclasses import dataclass, field
from pathlib import Path

from workers.executors.executor import Limits

SOURCES = "/opt/shaderaudit/sources"
"""Where a sandbox shows the pristine sources. The agent makes the writable tree from them."""


@dataclass(frozen=True, slots=True)
class Mount:
    """A host file or folder, shown read-only."""

    source: Path
    target: str


@dataclass(frozen=True, slots=True)
class SandboxLayout:
    """One sandbox, as its builds see it."""

    sources: Path
    mounts: tuple[Mount, ...] = ()
    root: str = "/src"
    user: int = 65534
    hostname: str = "sandbox"
    image: str | None = None
    writes_anywhere: bool = False
    """Its builds may change any of the sources, and not only write beside their own files."""
    limits: Limits = field(default_factory=Limits)
