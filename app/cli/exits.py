"""Exit statuses, as `diff` has them."""

import sys

from workers.errors import TroubleError

__all__ = ["DIFFERENT", "PASSED", "TROUBLE", "InterruptError", "TroubleError", "print_crash"]

PASSED = 0
DIFFERENT = 1
TROUBLE = 2


class InterruptError(TroubleError):
    """The user, or whatever runs us, asked for an end."""


def print_crash() -> None:
    """Shows the exception that is being handled. Left to Python, it would exit 1: a verdict."""
    import traceback

    from app.reports.terminal import printable

    print(printable(traceback.format_exc(), keep_lines=True), end="", file=sys.stderr)
