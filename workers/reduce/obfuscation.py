"""Takes the user's names, strings and comments out of a candidate.

No list says which words are the compiler's own. Every word is renamed unless the build then
fails or loses its problem, so whatever is left is known to be needed, and is reported.
"""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from itertools import count
from pathlib import PurePosixPath

from workers.commands.words import under_root
from workers.compilers.arguments import Argument, Use
from workers.compilers.families import SOURCE_SUFFIXES
from workers.model.request import SOURCE_ROOT
from workers.reduce.candidate import CandidateBuild
from workers.reduce.commands import in_one_folder, shrink_command
from workers.reduce.languages.c_syntax import KEYWORDS
from workers.reduce.languages.edits import Cuts, Language, Splice, spliced, words_in
from workers.reduce.search import QUICK, THOROUGH, Search
from workers.reduce.sources import cuts_in, language_of, tidy

_NOT_THE_USERS = KEYWORDS | {"main"}
_OPTION = re.compile(r"-[DU]|-[\w-]+[=,]|-.*|")
"""Matches the part of an argument that is the compiler's, where it is one word."""
_OTHER_NAMES = 48
_OUR_FILE = re.compile(r"(input|output)\d*(\.\w+)*")


def obfuscate(search: Search) -> list[str]:
    """Gives the words, files and variables that had to stay."""
    search.miss = THOROUGH
    shrink_command(search)
    # To hide a name matters more than how often the problem shows.
    search.floor = 0
    search.take_first([_with_our_file_names(search.best)], smaller=False)
    for name in search.best.texts:
        tidy(search, name)
        search.shrink(partial(cuts_in, name, Language(), language_of(name).literals), smaller=False)
    old = _words(search.best)
    fresh = (name for number in count(1) if (name := f"v{number}") not in old)
    names = dict(zip(old, fresh, strict=False))
    search.shrink(partial(_renamings, names), smaller=False)
    search.miss = QUICK
    for word in [word for word in _words(search.best) if word in names]:
        others = (f"{names[word]}_{n}".ljust(len(word), "_") for n in range(_OTHER_NAMES))
        _try_names(search, word, [name for name in others if name not in old])
    return _what_stayed(search.best, names)


def _try_names(search: Search, word: str, names: list[str]) -> None:
    """A fault may need a name of some length, or two whose hashes collide, so many are tried."""
    best = search.best
    candidates = (_renamings({word: name}, best).make(range(1)) for name in names)
    first = next(candidates, best)
    if search.take_first([first], smaller=False) is None and not search.is_hopeless(first):
        search.take_first(candidates, smaller=False)


def _with_our_file_names(candidate: CandidateBuild) -> CandidateBuild:
    numbers = {"input": count(1), "output": count(1)}

    def rename(path: str) -> str:
        is_input = path in candidate.files
        stem = "input" if is_input else "output"
        number = next(numbers[stem])
        # A suffix may tell the compiler the language or the stage, as in `sky.frag.glsl`.
        suffixes = [s for s in PurePosixPath(path).suffixes[-2:] if s.lower() in SOURCE_SUFFIXES]
        return f"{stem}{number if number > 1 else ''}{''.join(suffixes)}"

    return in_one_folder(candidate, rename)


def _renamings(names: Mapping[str, str], candidate: CandidateBuild) -> Cuts[CandidateBuild]:
    left = [word for word in _words(candidate) if word in names]

    def make(chosen: range) -> CandidateBuild:
        wanted = {word: names[word] for word in left[chosen.start : chosen.stop]}

        def renamed(text: str, words: Iterator[Splice]) -> str:
            return spliced(
                text, (w._replace(text=wanted[w.text]) for w in words if w.text in wanted)
            )

        def argument(old: Argument) -> Argument:
            words = [renamed(word, found) for word, found in _in_argument(old, candidate)]
            value = old.value and words[-1][len(old.words[-1]) - len(old.value) :]
            return replace(old, words=tuple(words), value=value)

        texts = {name: candidate.text(name) for name in candidate.texts}
        texts = {name: renamed(text, language_of(name).names(text)) for name, text in texts.items()}
        return candidate.with_texts(texts).with_arguments(argument)

    return Cuts(len(left), make)


def _words(candidate: CandidateBuild) -> dict[str, None]:
    found = [w for name in candidate.texts for w in language_of(name).names(candidate.text(name))]
    for argument in (argument for step in candidate.steps for argument in step.arguments):
        found += (word for _, words in _in_argument(argument, candidate) for word in words)
    return dict.fromkeys(word.text for word in found if word.text not in _NOT_THE_USERS)


def _in_argument(
    argument: Argument, candidate: CandidateBuild
) -> Iterator[tuple[str, Iterator[Splice]]]:
    """Yields each word of an argument, with the names in it that may be the user's."""
    place = under_root(argument.value, candidate.directory) or ""
    is_ours = argument.use not in (Use.SETTING, Use.PREFIX) and _OUR_FILE.fullmatch(place)
    for number, word in enumerate(argument.words):
        joined = len(word) - len(argument.value) if argument.value else None
        own = _OPTION.match(word)
        start = joined if joined and len(argument.words) == 1 else own.end() if own else 0
        is_option = not number and len(argument.words) > 1
        yield word, words_in(word, len(word) if is_ours or is_option else start)


def _what_stayed(candidate: CandidateBuild, names: Mapping[str, str]) -> list[str]:
    stayed = [word for word in _words(candidate) if word in names]
    texts = candidate.texts
    for name in candidate.files:
        if not name.endswith("/") and name not in texts:
            stayed.append(f"all that is in {name}")
        elif not _OUR_FILE.fullmatch(name):
            stayed.append(f"the path {name}")
    stayed += (f"the variable {name}={value}" for name, value in candidate.env.items())
    paths = {candidate.directory, candidate.root} - {".", SOURCE_ROOT}
    return [*stayed, *(f"the path {path}" for path in sorted(paths))]
