"""Keeps what a run printed: without colour codes, within a limit, and with its errors.

The agent imports it inside every sandbox, so it uses only the standard library.
"""

import re
from collections import deque

_ESCAPE = re.compile(rb"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\))")
"""A terminal's codes for colours and links."""
_ERROR = re.compile(rb"(?im)^(?![ \t])(?:[^\n]{0,999}?: )?(?:fatal )?error(?: ?\[?\w+\]?)? ?:")
"""The start of a line such as `a.c:3:1: error:` or `error[E0425]:`. Quoted source is indented."""
_LINES_OF_AN_ERROR = 4
_LONGEST_LINE = 1 << 16


class Log:
    """If a run prints too much, it keeps the start, the end, and the first errors in between."""

    def __init__(self, most: int) -> None:
        self._most = most
        self._unfinished = b""
        self._head = b""
        self._tail: deque[bytes] = deque()
        self._tail_size = 0
        self._errors = b""
        self._lost = 0

    def add(self, data: bytes) -> None:
        data = self._unfinished + data
        end = len(data) if len(data) > 2 * _LONGEST_LINE else data.rfind(b"\n") + 1
        self._unfinished = data[end:]
        self._take(data[:end])

    def text(self) -> str:
        self._take(self._unfinished)
        self._unfinished = b""
        rest = b"".join(self._tail)
        if self._lost or len(self._head) + len(rest) > self._most:
            # An error that the cut would run through is noted whole.
            cut = max(len(rest) - self._most // 2, 0)
            self._drop(rest[: rest.find(b"\n", cut) + 1 or len(rest)], cut)
            over = min(len(self._errors), self._most // 4)
            head = self._head[: len(self._head) - over]
            lost = self._lost + over
            gap = f"\n[{lost:,} bytes left out{', but for these errors' * bool(over)}]\n".encode()
            return (head + gap + self._errors[:over] + rest[cut:]).decode(errors="replace")
        return (self._head + rest).decode(errors="replace")

    def _take(self, lines: bytes) -> None:
        lines = _ESCAPE.sub(b"", lines)
        if (room := self._most // 2 - len(self._head)) > 0 and not self._tail:
            end = len(lines) if len(lines) <= room else lines.rfind(b"\n", 0, room) + 1 or room
            self._head += lines[:end]
            lines = lines[end:]
        if lines:
            self._tail.append(lines)
            self._tail_size += len(lines)
        while self._tail and self._tail_size - len(self._tail[0]) > self._most:
            self._tail_size -= len(oldest := self._tail.popleft())
            self._drop(oldest, len(oldest))

    def _drop(self, lines: bytes, count: int) -> None:
        """Gives up the first `count` bytes of these lines, but for the errors that start there."""
        self._lost += count
        at = 0
        while len(self._errors) < self._most and (error := _ERROR.search(lines, at)):
            shown = lines[error.start() : error.start() + self._most].splitlines(keepends=True)
            self._errors += (text := b"".join(shown[:_LINES_OF_AN_ERROR]))
            at = error.start() + len(text)
