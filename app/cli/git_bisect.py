"""`--git-bisect`, which gives `replay` and `check` the exit statuses of `git bisect run`."""

from argparse import Namespace
from functools import wraps

from app.cli.exits import TROUBLE, InterruptError, TroubleError
from app.cli.parsing import CommandParser, Run

SKIP = 125
ABORT = 130
"""git ends the whole bisection at any status from 128 up."""
RUNS = 32
"""The fewest runs for `check`, since one wrong "good" sends git to the wrong commit."""


def add_git_bisect(parser: CommandParser) -> None:
    explained = "Exit 0 if good, 1 if bad, and 125 if this compiler cannot be tested."
    parser.add_argument("--git-bisect", action="store_true", help=explained)


def with_git_statuses(run: Run) -> Run:
    """git would take our status for trouble to mean "bad"."""

    @wraps(run)
    def wrapped(given: Namespace) -> int | None:
        if not given.git_bisect:
            return run(given)
        from app.client.progress import warn

        try:
            status = run(given)
        except (KeyboardInterrupt, InterruptError):
            return ABORT
        except (TroubleError, OSError) as error:
            warn(f"this compiler cannot be tested: {error}")
            return SKIP
        return SKIP if status == TROUBLE else status

    return wrapped
