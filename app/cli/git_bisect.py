"""`--git-bisect`, which gives `replay` and `check` the exit statuses of `git bisect run`."""

from argparse import Namespace
from functools import wraps

from app.cli.exits import TROUBLE, InterruptError, TroubleError, print_crash
from app.cli.parsing import CommandParser, Run
from app.inputs.spec.document import JobOptions
from app.reports.terminal import warn

SKIP = 125
ABORT = 130
"""git ends the whole bisection at any status from 128 up."""
RUNS = 32
"""The fewest runs for `check`, since one wrong "good" sends git to the wrong commit."""


def add_git_bisect(parser: CommandParser) -> None:
    explained = "Exit 0 if good, 1 if bad, and 125 if this compiler cannot be tested."
    parser.add_argument("--git-bisect", action="store_true", help=explained)


def fit_for_git(given: Namespace, options: JobOptions) -> None:
    """Spends a job's time on runs and not on causes, unless the command line says otherwise."""
    if given.git_bisect and given.runs is None:
        options.runs = max(options.runs, RUNS)
    if given.git_bisect and given.diagnosis_seconds is None:
        options.diagnosis_seconds = 0


def with_git_statuses(run: Run) -> Run:
    """Turns trouble into SKIP or ABORT, since git would read our exit status 2 as "bad"."""

    @wraps(run)
    def wrapped(given: Namespace) -> int | None:
        if not given.git_bisect:
            return run(given)
        try:
            status = run(given)
        except (KeyboardInterrupt, InterruptError):
            return ABORT
        except (TroubleError, OSError) as error:
            warn(f"this compiler cannot be tested: {error}")
            return SKIP
        except Exception:
            print_crash()
            return ABORT
        return SKIP if status == TROUBLE else status

    return wrapped
