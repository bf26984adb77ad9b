"""What goes wrong when reading an artifact."""


class BitcodeError(Exception):
    """An artifact cannot be read. `offset` is the byte at which reading stopped."""

    def __init__(self, message: str, offset: int) -> None:
        super().__init__(message, offset)
        self.message = message
        self.offset = offset

    def __str__(self) -> str:
        return f"{self.message} (at byte {self.offset})"


class MalformedError(BitcodeError):
    """The bytes break the rules of their format."""


class LimitError(BitcodeError):
    """The artifact passes a limit of size, nesting or work."""
