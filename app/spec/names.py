"""Names a build after its own command alone, since waivers and history key on the name."""

import posixpath
import re
from collections.abc import Sequence
from hashlib import sha256

from workers.commands.paths import SOURCE_ROOT
from workers.model.request import Against

LONGEST_PART = 160

SOURCE_NAME = re.compile(
    r"\.(hlsli?|fx[h]?|us[fh]|[vpcghd]sh?|shader|compute|c|cc|cpp|cxx|cl|cu|hip|mm?|ii?|ll|bc)$",
    re.IGNORECASE,
)
_TELLING = re.compile(r"[-/]([TED])([^/\\]*|\w+=.*)", re.DOTALL)
_TAKES_A_FILE = re.compile(r"[-/](F[a-z]+|o|I|M[FTQ]|include|imacros|isystem|iquote)")


def default_name(steps: Sequence[Sequence[str]], directory: str, against: Against | None) -> str:
    """Such as `passes/blit.hlsl (ps_6_0 blit_ps ARRAY=1)`. An entry named `main` goes unsaid."""
    first = steps[0]
    values: dict[str, list[str]] = {"T": [], "E": [], "D": []}
    sources: list[str] = []
    others: list[str] = []
    words = iter(first[1:])
    for word in words:
        if telling := _TELLING.fullmatch(word):
            # To clang, -E means "preprocess", and takes no value.
            if telling[1] == "D" or "clang" not in first[0]:
                values[telling[1]].append(telling[2] or next(words, ""))
        elif _TAKES_A_FILE.fullmatch(word):
            next(words, "")
        elif word.startswith(SOURCE_ROOT + "/") or not word.startswith(("-", "/")):
            (sources if SOURCE_NAME.search(word) else others).append(word)
    details = [*values["T"][-1:], *(e for e in values["E"][-1:] if e != "main")]
    if "-spirv" in first:
        details.append("spirv")
    details += values["D"]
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
