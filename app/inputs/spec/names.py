"""Names a build after its own command alone, since waivers and history key on the name."""

import posixpath
import re
from collections.abc import Iterable, Sequence
from hashlib import sha256
from typing import NamedTuple

from workers.commands.words import moved_within
from workers.compilers.families import SOURCE_SUFFIXES, guess_family
from workers.model.request import SOURCE_ROOT, Against, Build

STARTER = "env"
"""Starts a program that is among the sources, which the sandbox's copy of them then supplies."""
MAX_PART_CHARACTERS = 160
MAX_DETAIL_CHARACTERS = 300
"""With the source and the marks, this keeps a name within the 500 characters of a spec."""

_DEFINITION = re.compile(r"[-/]D([^/\\]*|\w+=.*)", re.DOTALL)
_TAKES_A_FILE = re.compile(r"[-/](F[a-z]+|o|I|M[FTQ]|include|imacros|isystem|iquote)")


class NameParts(NamedTuple):
    base: str
    details: Sequence[str] = ()

    @property
    def text(self) -> str:
        details = f" ({_shortened(' '.join(self.details))})" if self.details else ""
        return _shortened(self.base) + details

    @property
    def is_cut(self) -> bool:
        return sum(map(len, self.details)) + len(self.details) - 1 > MAX_PART_CHARACTERS


def default_name(
    steps: Sequence[Sequence[str]], directory: str, against: Against | None
) -> NameParts:
    """Such as `passes/blit.hlsl (ps_6_0 blit_ps ARRAY=1)`. An entry named `main` goes unsaid."""
    steps = [without_starter(step) for step in steps]
    first = steps[0]
    source, definitions = _source_and_definitions(first)
    details = [*guess_family(first).details(first[1:]), *definitions]
    if len(steps) > 1:
        details.append(f"{len(steps)} steps")
    if against:
        details += ["against", *filter(None, [against.toolchain]), *against.flags]
    if len(steps) > 1 and "-o" in steps[-1][:-1]:
        source = steps[-1][steps[-1].index("-o") + 1]
    return NameParts(_from_root(source, directory) if source else first[0], details)


def without_starter(words: Sequence[str]) -> Sequence[str]:
    return words[1:] if words[0] == STARTER and len(words) > 1 else words


def main_source(build: Build) -> str:
    """Gives the file that a build is about: not its precompiled header, nor a module it makes."""
    steps = [step for step in build.steps if not guess_family(step).takes_modules] or build.steps
    words = without_starter(steps[-1])
    if build.written_at:
        words = [moved_within(word, build.written_at, SOURCE_ROOT) for word in words]
    source = _source_and_definitions(words)[0]
    return _from_root(source, build.directory) if source else build.name


def _source_and_definitions(command: Sequence[str]) -> tuple[str, list[str]]:
    sources: list[str] = []
    others: list[str] = []
    definitions = []
    words = iter(command[1:])
    for word in words:
        if definition := _DEFINITION.fullmatch(word):
            definitions.append(definition[1] or next(words, ""))
        elif _TAKES_A_FILE.fullmatch(word):
            next(words, "")
        elif word.startswith(SOURCE_ROOT + "/") or not word.startswith(("-", "/")):
            (sources if word.lower().endswith(SOURCE_SUFFIXES) else others).append(word)
    files = sources or [word for word in others if "." in word or word.startswith("@")]
    return files[0] if files else "", definitions


def telling_names(cut: Iterable[NameParts]) -> dict[str, str]:
    """Gives better names for those that were cut where builds of one source differ.

    What they all share makes room for the rest. The mark stays, and with it their waivers.
    """
    siblings: dict[str, list[NameParts]] = {}
    for parts in cut:
        siblings.setdefault(parts.base, []).append(parts)
    better = {}
    for group in siblings.values():
        shared = set(group[0].details).intersection(*(parts.details for parts in group))
        for parts in group:
            whole = " ".join(parts.details)
            telling = [detail for detail in parts.details if detail not in shared]
            if set(telling) <= set(whole[: MAX_PART_CHARACTERS - 11].split(" ")[:-1]):
                continue
            room = MAX_PART_CHARACTERS - len(" ".join(telling))
            kept = []
            for at, detail in enumerate(parts.details):
                room -= (len(detail) + 1) * (detail in shared)
                if detail not in shared or room >= 0 or (at == 0 and len(detail) < 20):
                    kept.append(detail)
            better[parts.text] = f"{_shortened(parts.base)} ({_fitted(kept)}... {mark(whole)})"
    return better


def _fitted(details: list[str]) -> str:
    """If there are too many, each keeps its end, since definitions tend to start alike."""
    if len(" ".join(details)) > MAX_DETAIL_CHARACTERS:
        share = max(MAX_DETAIL_CHARACTERS // len(details) - 2, 4)
        details = [d if len(d) <= share + 1 else f"~{d[-share:]}" for d in details]
    return " ".join(details)[:MAX_DETAIL_CHARACTERS]


def mark(text: str) -> str:
    return sha256(text.encode()).hexdigest()[:8]


def _shortened(text: str) -> str:
    return (
        text
        if len(text) <= MAX_PART_CHARACTERS
        else f"{text[: MAX_PART_CHARACTERS - 12]}... {mark(text)}"
    )


def _from_root(word: str, directory: str) -> str:
    path = posixpath.join(directory, word.removeprefix("@").replace("\\", "/"))
    return posixpath.normpath(path).removeprefix(SOURCE_ROOT + "/")
