"""Spreads comparisons over this machine's cores. It imports little until they are needed."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from itertools import count
from typing import TYPE_CHECKING

from bitcode.comparison import Pending, Start, ready
from workers.errors import TroubleError

if TYPE_CHECKING:
    from concurrent.futures import Executor

CORES = min(os.cpu_count() or 1, 61)
"""61 processes are the most that Windows allows in a pool."""

_DONE_HERE = 16
"""So few shaders take less time than starting other processes would."""


@contextmanager
def process_pool(workers: int) -> Iterator["Executor"]:
    import signal
    from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor

    # Dying of SIGTERM at once would leave the workers waiting for ever.
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    pool = ProcessPoolExecutor(workers, initializer=_end_quietly_on_signals)
    try:
        yield pool
    except BrokenProcessPool as error:
        raise TroubleError("a comparison was killed, perhaps for want of memory") from error
    finally:
        pool.shutdown(cancel_futures=True)
        signal.signal(signal.SIGTERM, before)


def _end_quietly_on_signals() -> None:
    import signal

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_DFL)


@contextmanager
def on_all_cores() -> Iterator[Start]:
    """Gives the `start` for `bitcode.compare`."""
    with ExitStack() as stack:
        started = count()
        pool = cache(lambda: stack.enter_context(process_pool(CORES)))

        def start(work: Pending) -> Pending:
            if CORES < 2 or next(started) < _DONE_HERE:
                return ready(work())
            return pool().submit(work).result

        yield start
