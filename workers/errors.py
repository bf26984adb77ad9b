"""The errors that are a user's or an operator's to fix."""

from collections.abc import Iterable


class TroubleError(Exception):
    """Its message names the cause and the remedy, and is shown without a traceback."""


class ToolchainError(TroubleError):
    """A compiler cannot be found, identified or used."""


class UnknownToolchainError(ToolchainError):
    def __init__(self, name: str, known: Iterable[str]) -> None:
        super().__init__(
            f"unknown toolchain {name[:100]!r}; known: {', '.join(sorted(known)) or 'none'}. "
            "Add it with `shaderaudit toolchain add NAME PATH`"
        )
