"""No sandbox: builds get a private copy of the sources and the limits, but can reach the host."""

from workers.sandbox.backend import Cell, Sandbox


class NoSandbox(Sandbox):
    name = "none"
    isolated = False

    def __init__(self, reason: str = "SHADERAUDIT_SANDBOX is none") -> None:
        self.warning = (
            f"Builds run without a sandbox, and can do all that this user can ({reason})."
        )

    def prefix(self, cell: Cell) -> list[str]:
        return []
