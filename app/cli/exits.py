"""Exit statuses, as `diff` has them."""

from workers.errors import TroubleError

__all__ = ["DIFFERENT", "PASSED", "TROUBLE", "TroubleError"]

PASSED = 0
DIFFERENT = 1
TROUBLE = 2
