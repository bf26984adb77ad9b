"""The `shaderaudit` command. It loads little, since `diff` must start quickly and run anywhere."""

import atexit
import errno
import gc
import io
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from app.cli.commands import SERVICE_COMMANDS, make_parser
from app.cli.exits import PASSED, TROUBLE, TroubleError, print_crash


class _Pipe(io.FileIO):
    """Drops what is written once its reader has gone. That must not change the exit status."""

    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except OSError as error:
            if error.errno != errno.EPIPE and (os.name, error.errno) != ("nt", errno.EINVAL):
                raise
            return len(data)


def _outlast_readers() -> None:
    for name in ("stdout", "stderr"):
        if (old := getattr(sys, name)) and not old.isatty():
            pipe = io.BufferedWriter(_Pipe(old.fileno(), "w", closefd=False))
            eager = old.line_buffering or old.write_through
            # Windows would give a pipe the ANSI code page, which lacks most names, and CRLF.
            encoding = "utf-8" if os.name == "nt" else old.encoding
            new = io.TextIOWrapper(pipe, encoding, old.errors, "\n", line_buffering=eager)
            setattr(sys, name, new)


def _collect_less() -> None:
    """Searching for garbage, above all at exit, would be a third of a short run."""
    gc.set_threshold(10_000)
    atexit.register(gc.freeze)


@contextmanager
def _no_collection() -> Iterator[None]:
    """Keeps the garbage collector off the imports, now and later."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def run(words: list[str]) -> int:
    """Carries out a command line, and gives its exit status."""
    if os.name == "nt" and words and words[0] in SERVICE_COMMANDS:
        raise TroubleError(f"`{words[0]}` is part of the service, which needs Linux")
    with _no_collection():
        parser = make_parser(loaded=words[:1])
    given = parser.parse_args(words)
    if given.version:
        from importlib.metadata import version

        print(f"shaderaudit {version('shaderaudit')}")
        return PASSED
    if "run" not in given:
        parser.print_help()
        return TROUBLE
    return given.run(given) or PASSED


def main() -> None:
    _collect_less()
    _outlast_readers()
    try:
        sys.exit(run(sys.argv[1:]))
    except KeyboardInterrupt:
        sys.exit(TROUBLE)
    except (TroubleError, OSError) as error:
        from app.reports.terminal import printable

        print(f"shaderaudit: {printable(str(error), keep_lines=True)}", file=sys.stderr)
        sys.exit(TROUBLE)
    except Exception:
        print_crash()
        sys.exit(TROUBLE)
