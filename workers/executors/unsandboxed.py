"""No sandbox: builds get a private copy of the sources and the limits, but can reach the host."""

from workers.executors.linux.executor import LinuxExecutor
from workers.executors.linux.layout import SandboxLayout


class Unsandboxed(LinuxExecutor):
    name = "none"
    isolated = False

    def __init__(self, reason: str = "SHADERAUDIT_SANDBOX is none") -> None:
        self.warning = (
            f"Builds run without a sandbox, and can do all that this user can ({reason})."
        )

    def prefix(self, layout: SandboxLayout) -> list[str]:
        return []
