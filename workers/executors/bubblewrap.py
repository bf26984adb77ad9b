"""The bubblewrap executor. It uses no option that bubblewrap 0.8 lacks."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

from workers.executors.executor import SandboxError
from workers.executors.linux.agent.wire import NOBODY
from workers.executors.linux.executor import LinuxExecutor
from workers.executors.linux.layout import SandboxLayout


class Bubblewrap(LinuxExecutor):
    name = "bubblewrap"

    def __init__(self) -> None:
        program = shutil.which("bwrap")
        if program is None:
            raise SandboxError("bwrap is not on PATH")
        self._program = program
        self._is_root = os.getuid() == 0

    def lend(self, sources: Path) -> None:
        if self._is_root:
            with suppress(OSError):  # The agent then copies the sources instead.
                for folder, folders, files in os.walk(sources):
                    for path in (folder, *(f"{folder}/{name}" for name in (*folders, *files))):
                        if os.lstat(path).st_uid != NOBODY:
                            os.lchown(path, NOBODY, NOBODY)

    def prefix(self, layout: SandboxLayout) -> list[str]:
        words = [self._program, "--as-pid-1", "--new-session", "--die-with-parent"]
        words += ["--unshare-pid", "--unshare-net", "--unshare-ipc", "--unshare-cgroup-try"]
        words += ["--unshare-uts", "--hostname", layout.hostname, "--cap-drop", "ALL"]
        if self._is_root:
            # Only root may be able to reach what is mounted, so it is the agent that steps down.
            words += ["--cap-add", "CAP_SETUID", "--cap-add", "CAP_SETGID"]
        else:
            words += ["--unshare-user", "--uid", str(layout.user), "--gid", str(layout.user)]
        words += ["--proc", "/proc", "--dev", "/dev"]
        made: set[str] = set()
        size = str(2 * layout.limits.output)
        writable = [
            (folder, ["--perms", "0777", "--size", size, "--tmpfs"])
            for folder in ("/tmp", layout.root)
        ]
        shown = [(mount.target, ["--ro-bind", str(mount.source)]) for mount in layout.mounts]
        # A folder comes before all that is mounted inside it.
        for target, options in sorted((*writable, *shown), key=lambda row: row[0].count("/")):
            words += [*_parents(target, made), *options, target]
            made.add(target)
        # Both are memory with no limit of size.
        return [*words, "--remount-ro", "/dev", "--remount-ro", "/", "--chdir", "/", "--"]


def _parents(path: str, made: set[str]) -> list[str]:
    """Gives the options that make a path's parent folders.

    Left to itself, bubblewrap makes them with the mode of what is mounted, or for root alone.
    """
    parent = path.rpartition("/")[0]
    if not parent or parent in made:
        return []
    made.add(parent)
    return [*_parents(parent, made), "--dir", parent]
