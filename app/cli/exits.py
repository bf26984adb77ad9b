"""Exit statuses, as `diff` has them."""

from workers.errors import TroubleError

__all__ = ["DIFFERENT", "PASSED", "TROUBLE", "InterruptError", "TroubleError"]

PASSED = 0
DIFFERENT = 1
TROUBLE = 2


class InterruptError(TroubleError):
    """The user, or whatever runs us, asked for an end."""
