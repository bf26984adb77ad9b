"""Removes a candidate's steps, flags, variables and spare files, and shortens its paths."""

import posixpath
from collections.abc import Callable
from dataclasses import replace

from workers.commands.words import map_argument, under_root
from workers.compilers.arguments import Argument, Use, values
from workers.model.request import SOURCE_ROOT
from workers.reduce.candidate import CandidateBuild
from workers.reduce.languages.edits import Cuts
from workers.reduce.search import Search

_WRITTEN = (Use.OUTPUT, Use.SIDE_OUTPUT)


def shrink_command(search: Search) -> None:
    for find in (_steps, _arguments, _variables, _spare_files):
        search.shrink(find)
    search.take_first([replace(search.best, root=SOURCE_ROOT)], smaller=False)
    search.take_first([in_one_folder(search.best, _last_name)], smaller=False)


def in_one_folder(candidate: CandidateBuild, rename: Callable[[str], str]) -> CandidateBuild:
    """Moves its files and outputs to the root, under the names given for their paths from there.

    It is left as it is if two would get one name.
    """
    written = (
        p for step in candidate.steps for use in _WRITTEN for p in values(step.arguments, use)
    )
    files = [name for name in candidate.files if not name.endswith("/")]
    paths = [*candidate.sources, *files, *(under_root(p, candidate.directory) for p in written)]
    names = {path: rename(path) for path in dict.fromkeys(paths) if path}
    if len(set(names.values())) < len(names):
        return candidate

    def moved(path: str) -> str:
        name = names.get(under_root(path, candidate.directory) or "")
        return name + "/" * path.endswith("/") if name else path

    def placed(argument: Argument) -> Argument:
        if argument.use is Use.SEARCH and under_root(argument.value, candidate.directory):
            return argument.with_value(".")
        return map_argument(argument, moved)

    moved_files = {names[name]: candidate.files[name] for name in files}
    return replace(candidate.with_arguments(placed), files=moved_files, directory=".")


def _last_name(path: str) -> str:
    return posixpath.basename(path).lstrip("-@") or "_"


def _steps(candidate: CandidateBuild) -> Cuts[CandidateBuild]:
    last_first = candidate.steps[::-1]

    def make(chosen: range) -> CandidateBuild:
        steps = (*last_first[: chosen.start], *last_first[chosen.stop :])[::-1]
        return replace(candidate, steps=steps or candidate.steps)

    return Cuts(len(last_first), make, grouped=False)


def _arguments(candidate: CandidateBuild) -> Cuts[CandidateBuild]:
    """A step keeps its only source, and the names of outputs that a later step may read."""
    places = [
        (number, at)
        for number, step in enumerate(candidate.steps)
        for at, argument in enumerate(step.arguments)
        if (argument.use is not Use.SOURCE or len(values(step.arguments, Use.SOURCE)) > 1)
        and (argument.use not in _WRITTEN or number == len(candidate.steps) - 1)
    ]

    def make(chosen: range) -> CandidateBuild:
        gone = set(places[chosen.start : chosen.stop])
        steps = tuple(
            step._replace(
                arguments=tuple(a for at, a in enumerate(step.arguments) if (n, at) not in gone)
            )
            for n, step in enumerate(candidate.steps)
        )
        return replace(candidate, steps=steps)

    return Cuts(len(places), make)


def _variables(candidate: CandidateBuild) -> Cuts[CandidateBuild]:
    pairs = list(candidate.env.items())
    return Cuts(
        len(pairs),
        lambda chosen: replace(candidate, env=dict(pairs[: chosen.start] + pairs[chosen.stop :])),
    )


def _spare_files(candidate: CandidateBuild) -> Cuts[CandidateBuild]:
    sources = candidate.sources
    spare = [name for name in candidate.files if name not in sources]

    def make(chosen: range) -> CandidateBuild:
        gone = set(spare[chosen.start : chosen.stop])
        return replace(candidate, files={n: d for n, d in candidate.files.items() if n not in gone})

    return Cuts(len(spare), make)
