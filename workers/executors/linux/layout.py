"""What a sandbox holds, and the little that a backend must provide."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from pathlib import Path

from workers.errors import TroubleError

SOURCES = "/opt/shaderaudit/sources"
"""Where a backend shows the pristine sources. The agent makes the writable tree from them."""


class SandboxError(TroubleError):
    """A sandbox could not be had, or broke."""


@dataclass(frozen=True, slots=True)
class Limits:
    memory: int = 4 << 30
    """Resident bytes of all of a step's processes."""
    processes: int = 256
    """Threads count too."""
    output: int = 1 << 30
    """Bytes in all the outputs of a run. Twice as much may be written to each writable folder."""
    log: int = 16 << 10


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
    limits: Limits = field(default_factory=Limits)


class Executor(ABC):
    """A backend is a command prefix. All else is the agent's work, over its stdin and stdout."""

    name: str
    warning: str | None = None
    isolated: bool = True
    """False only for `none`, where the agent and the toolchains run from their host paths."""
    runs_images: bool = False
    """Whether it honours `SandboxLayout.image`."""

    @abstractmethod
    def prefix(self, layout: SandboxLayout) -> list[str]:
        """The words before the agent's command, which must then run as process 1 and find:

        - no network, and `layout.hostname`;
        - `layout.mounts`, in their order, and nothing else of the host;
        - /proc, /dev/null, and two empty folders it can write and run programs in: `layout.root`
          and /tmp, each limited to twice `layout.limits.output`. All else is read-only;
        - itself running as `layout.user`, or as root with the right to become that user.

        The sandbox must vanish when the agent exits, as it does once its stdin closes.
        """

    def environment(self) -> dict[str, str]:
        """For the prefix's own program. No build sees it."""
        return {}
