"""Runs a language's passes on each of a candidate's files."""

import re
from functools import partial

from workers.compilers.arguments import Use
from workers.reduce.candidate import CandidateBuild
from workers.reduce.languages.c_like import CLike
from workers.reduce.languages.edits import Cuts, Language, Pass
from workers.reduce.languages.llvm_ir import LlvmIr
from workers.reduce.search import Search


def language_of(name: str) -> Language:
    return LlvmIr() if name.lower().endswith(".ll") else CLike()


def shrink_sources(search: Search) -> None:
    """Makes one round. A file that does not bear being tidied is cut line by line."""
    for name in search.best.texts:
        language = language_of(name) if tidy(search, name) else Language()
        settings = (a for step in search.best.steps for a in step.arguments if a.use is Use.SETTING)
        entries = {"main", *(w for a in settings for w in re.findall(r"\w+", " ".join(a.words)))}
        for each in language.passes(partial(_current, search, name), entries):
            search.shrink(partial(cuts_in, name, language, each))


def tidy(search: Search, name: str) -> bool:
    """Drops a file's comments and lays it out. Says whether the problem still shows that way."""
    tidied = search.best.with_texts({name: language_of(name).tidy(search.best.text(name))})
    return tidied == search.best or search.take_first([tidied], smaller=False) is not None


def cuts_in(
    name: str, language: Language, find: Pass, candidate: CandidateBuild
) -> Cuts[CandidateBuild]:
    cuts = find(candidate.text(name))

    def make(chosen: range) -> CandidateBuild:
        return candidate.with_texts({name: language.tidy(cuts.make(chosen))})

    return Cuts(cuts.count, make, cuts.grouped)


def _current(search: Search, name: str) -> str:
    return search.best.text(name)
