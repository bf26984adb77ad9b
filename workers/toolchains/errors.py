"""What can be wrong with a toolchain."""

from collections.abc import Iterable

from workers.errors import TroubleError


class ToolchainError(TroubleError):
    pass


class UnknownToolchainError(ToolchainError):
    def __init__(self, name: str, known: Iterable[str]) -> None:
        super().__init__(
            f"unknown toolchain {name[:100]!r}; known: {', '.join(sorted(known)) or 'none'}. "
            "Add it with `shaderaudit toolchain add NAME PATH`"
        )
