"""Opens files for the `bitcode` library, and spreads their comparison over this machine's cores."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

import bitcode
from bitcode.budget import MAX_FILE_BYTES
from bitcode.comparison import Pending, Start, ready
from bitcode.slices import CHUNK, Bytes
from workers.errors import TroubleError

CORES = min(os.cpu_count() or 1, 61)
"""61 processes are the most that Windows allows in a pool."""

_DONE_HERE = 8
"""So few shaders take less time than starting other processes would."""


class _FileBytes:
    """A file's bytes, read on demand. A mapping would count against our memory once it was read."""

    def __init__(self, file: BinaryIO, size: int) -> None:
        self._file, self._size = file, size

    def __len__(self) -> int:
        return self._size

    def __getitem__(self, span: slice, /) -> bytes:
        start, stop, _ = span.indices(self._size)
        wanted = max(0, stop - start)
        try:
            self._file.seek(start)
            data = self._file.read(wanted)
        except OSError as error:
            raise _unreadable(self._file.name, error) from error
        if len(data) < wanted:
            raise TroubleError(f"{self._file.name} became shorter while it was being read")
        return data


@contextmanager
def open_artifact(path: Path) -> Iterator[Bytes]:
    with ExitStack() as stack:
        try:
            file = stack.enter_context(path.open("rb"))
            size = os.fstat(file.fileno()).st_size
            data = _FileBytes(file, size) if size > CHUNK and file.seekable() else _read_all(file)
        except OSError as error:
            if path.is_dir():
                raise TroubleError(f"{path} is a folder, where a file is needed") from error
            raise _unreadable(path, error) from error
        yield data


def compare_files(
    a: Path, b: Path, seconds: float, start: Start | None = None
) -> bitcode.Comparison:
    with open_artifact(a) as left, open_artifact(b) as right:
        return bitcode.compare(left, right, seconds=seconds, start=start)


def _read_all(file: BinaryIO) -> bytes:
    """A pipe, as from `<(git show ...)`, does not know its size beforehand."""
    data = bytearray()
    while chunk := file.read(1 << 16):
        data += chunk
        if len(data) > MAX_FILE_BYTES:
            raise TroubleError(f"{file.name} passes the limit of 1 GiB for a pipe: give a file")
    return bytes(data)


def _unreadable(path: object, error: OSError) -> TroubleError:
    return TroubleError(f"cannot read {path}: {error.strerror}")


if TYPE_CHECKING:
    from concurrent.futures import Executor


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
