"""The bubblewrap executor. It uses no option that bubblewrap 0.8 lacks."""

import os
import shutil

from workers.executors.executor import SandboxError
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
        for folder in ("/tmp", layout.root):
            words += _parents(folder, made)
            words += ["--perms", "0777", "--size", str(2 * layout.limits.output), "--tmpfs", folder]
            made.add(folder)
        for mount in layout.mounts:
            words += [*_parents(mount.target, made), "--ro-bind", str(mount.source), mount.target]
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
