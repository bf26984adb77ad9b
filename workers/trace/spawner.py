"""Starts watched programs for as little as unwatched ones.

A seccomp filter belongs to one thread and to all that it starts. To fork Python and give the fork
a filter costs a tenth of a small compile. So one thread takes the filter once, and then starts
every program with `posix_spawn`, while the thread that asked answers the calls.
"""

import _thread
import os
import select
from collections.abc import Callable
from contextlib import suppress
from functools import cache

from workers.trace import linux, seccomp

_M_ARENA_MAX = -8


class Spawner:
    """The thread that has the filter. It lives as long as this process."""

    def __init__(self, calls: tuple[str, ...], other_abis: bool) -> None:
        """Raises OSError if the system does not allow watching."""
        # If the thread made a watched call while it held the GIL, nobody could answer. glibc makes
        # one, to /proc, when it trims a thread's own heap, so all threads are told to share one.
        with suppress(AttributeError):  # musl has neither this function nor such heaps.
            linux.call("mallopt", _M_ARENA_MAX, 1)
        self._asked, self._done = os.eventfd(0), os.eventfd(0)
        self._work: Callable[[], int] = lambda: seccomp.watch(calls, other_abis=other_abis)
        self._outcome: int | BaseException = 0
        seccomp.filter_program(calls, other_abis)
        _thread.start_new_thread(self._obey, ())
        self.listener = seccomp.Listener(self._result())
        self._poll = select.poll()
        for descriptor in (self.listener.fileno(), self._done):
            self._poll.register(descriptor, select.POLLIN)

    def start(self, spawn: Callable[[], int], serve: Callable[[], object]) -> int:
        """Has the thread call `spawn`, which may only start a program by `linux.spawn`."""
        self._work = spawn
        os.eventfd_write(self._asked, 1)
        while (self._done, select.POLLIN) not in self._poll.poll():
            serve()
        return self._result()

    def _obey(self) -> None:
        while True:
            try:
                self._outcome = self._work()
            except BaseException as error:
                self._outcome = error
            os.eventfd_write(self._done, 1)
            os.eventfd_read(self._asked)

    def _result(self) -> int:
        os.eventfd_read(self._done)
        if isinstance(self._outcome, BaseException):
            raise self._outcome
        return self._outcome


@cache
def spawner_for(calls: tuple[str, ...], other_abis: bool) -> Spawner | OSError:
    """Gives the one spawner for these calls, or the reason why there can be none."""
    try:
        return Spawner(calls, other_abis)
    except OSError as error:
        return error
