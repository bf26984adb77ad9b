"""Picks the sandbox that SHADERAUDIT_SANDBOX asks for, or the first that works here."""

import sys
from collections.abc import Callable

from workers.executors.bubblewrap import Bubblewrap
from workers.executors.executor import Executor, SandboxError
from workers.executors.oci import Docker, Podman
from workers.executors.unsandboxed import Unsandboxed
from workers.settings import load_settings

EXECUTORS: dict[str, Callable[[], Executor]] = {
    "bubblewrap": Bubblewrap,
    "podman": Podman,
    "docker": Docker,
}
"""In the order that `auto` tries them. Each raises SandboxError if its program is missing."""

_GROUPS = {"auto": ("bubblewrap", "podman", "docker"), "oci": ("podman", "docker")}
_REMEDY = (
    "Install bubblewrap and allow it user namespaces, or install Podman or Docker "
    "(see docs/isolation.md). If you trust every build, set SHADERAUDIT_SANDBOX=none."
)


def choose_executor(*, required: bool) -> Executor:
    """Falls back on no sandbox only if none is `required`, and none was asked for by name."""
    if sys.platform != "linux":
        raise SandboxError("Builds run only on Linux: use `shaderaudit submit` from this machine.")
    wanted = load_settings().sandbox.lower() or "auto"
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
