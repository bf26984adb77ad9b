"""Picks the sandbox that SHADERAUDIT_SANDBOX asks for, or the first that works here."""

import os
import sys
from collections.abc import Callable

from workers.executors.executor import Executor, SandboxError
from workers.settings import load_settings

EXECUTORS: dict[str, Callable[[], Executor]] = {}
"""In the order that `auto` tries them. Each raises SandboxError if its program is missing."""

if sys.platform == "linux":
    from workers.executors.bubblewrap import Bubblewrap
    from workers.executors.oci import Docker, Podman

    EXECUTORS.update(bubblewrap=Bubblewrap, podman=Podman, docker=Docker)

_GROUPS = {"auto": (*EXECUTORS,), "oci": ("podman", "docker")}
_REMEDY = (
    "Install bubblewrap and allow it user namespaces, or install Podman or Docker "
    "(see docs/isolation.md). If you trust every build, set SHADERAUDIT_SANDBOX=none."
)


def usable_cpus() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def choose_executor(*, required: bool) -> Executor:
    """Falls back on no sandbox only if none is `required`, and none was asked for by name."""
    wanted = load_settings().sandbox.lower() or "auto"
    if sys.platform == "win32":
        from workers.executors.windows.executor import WindowsExecutor

        if wanted != "none" and (required or wanted != "auto"):
            raise SandboxError(
                "Windows has no sandbox, so these commands could do all that you can. If you "
                "trust them, set SHADERAUDIT_SANDBOX=none."
            )
        (native := WindowsExecutor()).check()
        return native
    if sys.platform != "linux":
        raise SandboxError("Builds run only on Linux and Windows: use `shaderaudit submit` here.")
    from workers.executors.unsandboxed import Unsandboxed

    if wanted == "none":
        return Unsandboxed()
    if wanted not in (known := [*_GROUPS, *EXECUTORS, "none"]):
        raise SandboxError(f"SHADERAUDIT_SANDBOX is {wanted!r}: use one of {', '.join(known)}.")
    reasons = []
    for name, make in EXECUTORS.items():
        if name in _GROUPS.get(wanted, (wanted,)):
            try:
                executor = make()
                executor.check()
                return executor
            except SandboxError as error:
                reasons.append(f"{name}: {error}")
    if required or wanted != "auto":
        raise SandboxError("\n".join(["No sandbox works here.", *reasons, _REMEDY]))
    return Unsandboxed("; ".join(reasons))
