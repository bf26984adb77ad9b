"""Reads an input file's text, as any editor or Windows program saves it."""

import json
import re
import sys
from pathlib import Path

from app.inputs.spec.document import SpecError

MAX_BYTES = 512 << 20
STDIN = Path("-")


def read_text(file: Path) -> str:
    """Raises SpecError with the line and the cause, but not the file's name."""
    try:
        with sys.stdin.buffer if file == STDIN else file.open("rb") as stream:
            data = stream.read(MAX_BYTES + 1)
    except OSError as error:
        raise SpecError(f"cannot read it: {error.strerror}") from error
    if len(data) > MAX_BYTES:
        raise SpecError(f"it is larger than the limit of {MAX_BYTES >> 20} MiB")
    try:
        # MSBuild and Windows PowerShell write UTF-16.
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise SpecError(
            f"line {line} is not {error.encoding.upper()}: save the file as UTF-8"
        ) from error
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise SpecError(f"line {line} holds a NUL, so it is not text: save the file as UTF-8")
    return re.sub(r"\r\n?", "\n", text)
