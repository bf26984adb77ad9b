"""Decides which of the user's own variables a command gets. CI's environment has secrets in it."""

import os
import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from workers.commands.step import is_search_path
from workers.compilers.family import Family

SECRET_NAME = re.compile(
    r"TOKEN|SECRET|PASS(WORD|WD|PHRASE)|CREDENTIAL|(?<![A-Z])((API)?KEY|AUTH|PAT|PASS)(?![A-Z])",
    re.IGNORECASE,
)
READ_BY_MANY = re.compile(r"SOURCE_DATE_EPOCH|TZ|LANG|LC_\w+|LD_LIBRARY_PATH|PYTHON\w+|PERL\w+")
OF_THE_MACHINE = frozenset(("HOME", "USER", "LOGNAME", "HOSTNAME", "PATH", "TMPDIR", "SHELL"))
"""The sandbox sets these itself, and varies them."""
LARGEST_SCRIPT = 1 << 20
MAX_SCRIPTS = 256

_OF_THE_SHELL = frozenset(("PWD", "OLDPWD", "SHLVL", "_"))
_IDENTIFIER = re.compile(r"[A-Za-z_]\w*", re.ASCII)
_PATH = re.compile(r"[\w./+@-]{1,255}")
_QUOTED = re.compile(r"""(?<=["'])[^"'\n\0$]{1,255}(?=["'])""")


def typed_variables(
    words: Sequence[str], directory: Path, family: Family | None
) -> tuple[dict[str, str], list[str]]:
    """Gives those of our variables that a typed command may read, and the secrets kept from it.

    A compiler's family knows which it reads. For any other program, they are those that its words
    or its scripts mention.
    """
    if family:
        # A job separates folders with colons, so it cannot hold those of a Windows search path.
        read = (name for name in os.environ if family.reads_variable(name))
        usable = (name for name in read if not (os.name == "nt" and is_search_path(name, family)))
        return {name: os.environ[name] for name in usable}, []
    mentioned = {name for text in _texts(words, directory) for name in _IDENTIFIER.findall(text)}
    names = sorted(
        name
        for name in os.environ.keys() - OF_THE_MACHINE - _OF_THE_SHELL
        if name in mentioned or READ_BY_MANY.fullmatch(name)
    )
    secrets = [name for name in names if SECRET_NAME.search(name)]
    return {name: os.environ[name] for name in names if name not in secrets}, secrets


def _texts(words: Sequence[str], directory: Path) -> Iterator[str]:
    """Yields a command's words, the files that they name, and those that these name in turn."""
    yield (line := " ".join(words))
    waiting = [directory / name for name in (*words, *_PATH.findall(line), *_QUOTED.findall(line))]
    if (program := shutil.which(words[0])) and _start(Path(program)).startswith("#!"):
        waiting.insert(0, Path(program))
    seen: set[str] = set()
    for file in filter(os.path.isfile, waiting):
        if (real := os.path.realpath(file)) in seen or len(seen) == MAX_SCRIPTS:
            continue
        seen.add(real)
        is_binary = "\0" in (text := _start(file))
        # The project's own programs count, but a system's shell names half of all variables.
        if not is_binary or Path(real).is_relative_to(directory):
            yield text
        for name in () if is_binary else sorted({*_PATH.findall(text), *_QUOTED.findall(text)}):
            # As in `. "$HERE/lib.sh"` and `import tools.names`.
            spellings = name, name.partition("/")[2], f"{name.replace('.', '/')}.py"
            places = (top / each for top in {directory, file.parent} for each in spellings)
            waiting += filter(os.path.isfile, places)


def _start(file: Path) -> str:
    with suppress(OSError), file.open("rb") as stream:
        return stream.read(LARGEST_SCRIPT).decode(errors="replace")
    return ""
