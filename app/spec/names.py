"""Names a build after its own command alone, since waivers and history key on the name."""

import posixpath
import re
from collections.abc import Sequence
from hashlib import sha256

from workers.commands.paths import SOURCE_ROOT
from workers.compilers.families import SOURCE_SUFFIXES, guess_family
from workers.model.request import Against

LONGEST_PART = 160

_DEFINITION = re.compile(r"[-/]D([^/\\]*|\w+=.*)", re.DOTALL)
_TAKES_A_FILE = re.compile(r"[-/](F[a-z]+|o|I|M[FTQ]|include|imacros|isystem|iquote)")


def default_name(steps: Sequence[Sequence[str]], directory: str, against: Against | None) -> str:
    """Such as `passes/blit.hlsl (ps_6_0 blit_ps ARRAY=1)`. An entry named `main` goes unsaid."""
    first = steps[0]
    details = guess_family(first).details(first[1:])
    sources: list[str] = []
    others: list[str] = []
    words = iter(first[1:])
    for word in words:
        if definition := _DEFINITION.fullmatch(word):
            details.append(definition[1] or next(words, ""))
        elif _TAKES_A_FILE.fullmatch(word):
            next(words, "")
        elif word.startswith(SOURCE_ROOT + "/") or not word.startswith(("-", "/")):
            (sources if word.lower().endswith(SOURCE_SUFFIXES) else others).append(word)
    if len(steps) > 1:
        details.append(f"{len(steps)} steps")
    if against:
        details += ["against", *filter(None, [against.toolchain]), *against.flags]
    files = sources or [word for word in others if "." in word or word.startswith("@")]
    if len(steps) > 1 and "-o" in steps[-1][:-1]:
        files = [steps[-1][steps[-1].index("-o") + 1]]
    return qualified(_from_root(files[0], directory) if files else first[0], details)


def qualified(name: str, details: Sequence[str]) -> str:
    return f"{_shortened(name)} ({_shortened(' '.join(details))})" if details else _shortened(name)


def mark(text: str) -> str:
    return sha256(text.encode()).hexdigest()[:8]


def _shortened(text: str) -> str:
    return text if len(text) <= LONGEST_PART else f"{text[: LONGEST_PART - 12]}... {mark(text)}"


def _from_root(word: str, directory: str) -> str:
    path = posixpath.join(directory, word.removeprefix("@").replace("\\", "/"))
    return posixpath.normpath(path).removeprefix(SOURCE_ROOT + "/")
