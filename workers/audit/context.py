"""What every run of a job's builds is made from."""

import threading
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from workers.executors.executor import (
    Executor,
    Limits,
)
from workers.model.request import SOURCE_ROOT, AuditOptions
from workers.sources.index import SourceIndex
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
    root: str = SOURCE_ROOT
    """Where builds see the sources."""
    ignore_outputs: tuple[str, ...] = ()
    shipped: Path | None = None
    """The files that the user's own build left, laid out as the sources are. No run sees them."""
    as_written: bool = False
    """Builds are to repeat the user's own exactly, even in what the compiler only records."""
    index: SourceIndex | None = None
    """The digests of the sources' files. An audit that is given none reads them all."""
    watch: bool = True
    """Turned off if nobody will see the builds' identities, which then take the whole tree."""
    root_by_tree: bool = True
    """Without a sandbox, the root's path follows from `tree`, as bundles rely on.

    An audit turns this off, since the path is part of an identity that other trees are to share.
    """
    system_digests: dict[Path, str] = field(default_factory=dict)
    """Those of this machine's files and folders that commands have named."""

    def with_options(self, options: AuditOptions) -> "JobContext":
        return replace(
            self,
            root=options.root_at,
            ignore_outputs=options.ignore_outputs,
            as_written=options.against_shipped,
        )
