"""Finds what a wrapper script runs, so that its digest covers it and the sandbox shows it."""

import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path

LOADER_LOG = {"LD_DEBUG": "files"}
"""With this, glibc's loader tells stderr of each program and library that it starts."""
MAX_FILES = 256

_MAX_SCRIPT_BYTES = 1 << 20
_STARTED = re.compile(r"^ *\d+:\t(?:initialize program|calling init): (.+)$", re.M)
_COMMENT = re.compile(r"^\s*#(?!!).*", re.M)
_QUOTED = re.compile(r"""(?<=["'])[^"'\n$]+(?=["'])""")
_WORD = re.compile(r"[\w./+@-]+")
_CODE = re.compile(r".*\.(py|so[.\d]*)")


def is_script(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(2) == b"#!"


def wrapped_files(script: Path, loader_log: str, search_path: str) -> list[Path]:
    """Gives the programs and libraries that a trial run started, and those that it names.

    The text is read as well, since the loader never sees a script or a static executable.
    """
    found = dict.fromkeys(_located(script, _STARTED.findall(loader_log), search_path))
    scripts = [script]
    for current in scripts:
        with current.open(errors="surrogateescape", encoding="utf-8") as file:
            text = _COMMENT.sub("", file.read(_MAX_SCRIPT_BYTES))
        for path in _located(current, [*_WORD.findall(text), *_QUOTED.findall(text)], search_path):
            found[path] = None
            if path not in scripts and len(found) < MAX_FILES and is_script(path):
                scripts.append(path)
    return [path for path in found if path != script][:MAX_FILES]


def _located(script: Path, words: list[str], search_path: str) -> Iterator[Path]:
    """Only code counts: a script must not be able to have any file shown by naming it."""
    for word in dict.fromkeys(words):
        # In `$HERE/bin/cc` and `$(dirname $0)/cc`, what follows the variable is from the script.
        beside = (f"{script.parent}/{tail}" for tail in (word, word.partition("/")[2]) if tail)
        on_path = (
            (word if word[0] == "/" else None)
            if "/" in word
            else shutil.which(word, path=search_path)
        )
        for name in (on_path, *beside):
            if name and _is_code(name):
                yield from dict.fromkeys((Path(os.path.normpath(name)), Path(name).resolve()))


def _is_code(name: str) -> bool:
    mode = os.R_OK if _CODE.fullmatch(name) else os.R_OK | os.X_OK
    return "\0" not in name and os.access(name, mode) and Path(name).is_file()
