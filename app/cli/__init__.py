"""The `shaderaudit` command. It loads little, since `diff` must start quickly and run anywhere."""

import atexit
import gc
import io
import sys
from typing import Any

from app.cli.exits import TROUBLE, TroubleError


class _Pipe(io.FileIO):
    """Drops what is written once its reader has gone. Typer would exit 1, which is a verdict."""

    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except BrokenPipeError:
            return len(data)


def _outlast_readers() -> None:
    for name in ("stdout", "stderr"):
        if (old := getattr(sys, name)) and not old.isatty():
            pipe = io.BufferedWriter(_Pipe(old.fileno(), "w", closefd=False))
            eager = old.line_buffering or old.write_through
            new = io.TextIOWrapper(pipe, old.encoding, old.errors, line_buffering=eager)
            setattr(sys, name, new)


def _collect_less() -> None:
    """Searching the imports for garbage, as they load and at exit, is a third of a short run."""
    gc.set_threshold(10_000)
    atexit.register(gc.freeze)


def main() -> None:
    _collect_less()
    _outlast_readers()
    words = sys.argv[1:]
    try:
        if words[:1] == ["diff"]:
            from app.cli import diff

            sys.exit(diff.main(words[1:]))
        from app.cli import root

        root.run(words)
    except KeyboardInterrupt:
        sys.exit(TROUBLE)
    except (TroubleError, OSError) as error:
        from app.reports.terminal import printable

        print(f"shaderaudit: {printable(str(error), keep_lines=True)}", file=sys.stderr)
        sys.exit(TROUBLE)
