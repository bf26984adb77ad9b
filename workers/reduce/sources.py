"""Shrinks a candidate's source files: inlines their includes, then runs their language's passes."""

import posixpath
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

from workers.commands.words import under_root
from workers.compilers.arguments import Argument, CommandError, Use, values
from workers.executors.spool import FileSpool
from workers.model.conditions import Conditions
from workers.reduce.candidate import MAX_BYTES, CandidateBuild, CandidateStep, decoded
from workers.reduce.languages.c_like import CLike
from workers.reduce.languages.edits import Cuts, Language, Pass
from workers.reduce.languages.llvm_ir import LlvmIr
from workers.reduce.oracle import CandidateRunner
from workers.reduce.search import Search

_OUTPUT = "shaderaudit-preprocessed.i"
_INCLUDE = re.compile(r'(?m)^[ \t]*#[ \t]*include[ \t]*([<"]([^>"\n]+)[>"])')
_HELD_BACK = re.compile(r"(?m)^[ \t]*#[ \t]*pragma shaderaudit_include_(\d+)")
_LEFTOVERS = re.compile(r"(?m)^[ \t]*#[ \t]*(?:(?:line[ \t]+)?\d|pragma[ \t]+once\b).*")
_ONCE = re.compile(r"#\s*pragma\s+once\b|#\s*ifndef\s+(\w+)\s+#\s*define\s+\1\b")
_MACROS = re.compile(r"(?m)^[ \t]*#[ \t]*(?:define|if)")
_MAX_DEPTH = 100


def inline_includes(search: Search) -> None:
    """Leaves only the sources, in the first of three ways that keeps the problem.

    The system's headers are better left as `#include`, and a problem may need a macro such as
    `__TIME__` to stay unexpanded.
    """
    start = search.best
    ways: tuple[Callable[[str], str | None], ...] = (
        partial(_preprocessed, search, start, hold_back=True),
        partial(_pasted, start),
        partial(_preprocessed, search, start, hold_back=False),
    )
    for way in ways:
        texts = {name: way(name) for name in start.sources if name in start.texts}
        done = {name: text for name, text in texts.items() if text is not None}
        if done and done == texts:
            variants = list(_alone(start.with_texts(done)))
            if start in variants or search.take_first(variants, smaller=False) is not None:
                return


def expand_macros(search: Search) -> None:
    """Tries the preprocessor again, as the macro that stood in its way may have gone."""
    for name in search.best.sources:
        if name in search.best.texts and _MACROS.search(search.best.text(name)):
            text = _preprocessed(search, search.best, name, hold_back=True)
            if text is not None:
                search.take_first([search.best.with_texts({name: text})])


def _alone(candidate: CandidateBuild) -> Iterator[CandidateBuild]:
    """Drops the other files, first with those that options name, such as a forced include."""

    def kept(argument: Argument, gone: tuple[Use, ...]) -> Argument | None:
        inside = under_root(argument.value, candidate.directory)
        return None if argument.use in gone and inside else argument

    for gone in ((Use.SEARCH, Use.READ), (Use.SEARCH,)):
        bare = candidate.with_arguments(partial(kept, gone=gone))
        needed = {*bare.sources, *bare.named(Use.READ)}
        if any(".." in path for step in bare.steps for path in step.words):
            needed |= {name for name in bare.files if name.endswith("/")}
        yield replace(bare, files={n: data for n, data in bare.files.items() if n in needed})


def _step_of(candidate: CandidateBuild, source: str) -> tuple[CandidateStep, Argument]:
    return next(
        (step, argument)
        for step in candidate.steps
        for argument in step.arguments
        if argument.use is Use.SOURCE and under_root(argument.value, candidate.directory) == source
    )


def _preprocessed(
    search: Search, candidate: CandidateBuild, source: str, *, hold_back: bool
) -> str | None:
    """Runs the preprocessor. With `hold_back`, system includes pass through it, as pragmas."""
    step, own = _step_of(candidate, source)
    if not (flags := step.family.preprocessing_flags(_OUTPUT)):
        return None
    left_out = (Use.SOURCE, Use.OUTPUT, Use.SIDE_OUTPUT)
    arguments = [a for a in step.arguments if a is own or a.use not in left_out]
    step = step._replace(arguments=(*arguments, *step.family.read(flags)))
    users = {posixpath.basename(name) for name in candidate.files}
    held: list[str] = []

    def hold(include: re.Match[str]) -> str:
        if re.split(r"[/\\]", include[2])[-1] in users:
            return include[0]
        held.append(f"#include {include[1]}")
        return f"#pragma shaderaudit_include_{len(held) - 1}"

    if hold_back:
        texts = {name: _INCLUDE.sub(hold, candidate.text(name)) for name in candidate.texts}
        candidate = candidate.with_texts(texts)
    text = search.pool.submit(partial(_output, replace(candidate, steps=(step,)))).result()
    if text is None:
        return None
    lines = {str(number): line for number, line in enumerate(held)}
    return _HELD_BACK.sub(lambda found: lines.get(found[1], ""), _LEFTOVERS.sub("", text))


def _output(candidate: CandidateBuild, runner: CandidateRunner) -> str | None:
    with FileSpool() as spool:
        try:
            attempt = runner.run(candidate, Conditions(), spool).attempt
        except CommandError:
            return None
        for output in attempt.run.outputs:
            if output.path.endswith(_OUTPUT) and output.size <= MAX_BYTES:
                return decoded(attempt.files[output.label].read())
    return None


def _pasted(candidate: CandidateBuild, source: str) -> str | None:
    """Pastes includes in as text. `#if` is ignored, and a guarded header is pasted only once."""
    searched = values(_step_of(candidate, source)[0].arguments, Use.SEARCH)
    folders = [*filter(None, (under_root(path, candidate.directory) for path in searched))]
    guarded: set[str] = set()
    room = MAX_BYTES

    def paste(name: str, above: tuple[str, ...]) -> str:
        nonlocal room
        if name in guarded or name in above or len(above) > _MAX_DEPTH or room < 0:
            return ""
        text = candidate.text(name)
        room -= len(text) + 100
        guarded.update([name] if _ONCE.search(text) else [])

        def included(include: re.Match[str]) -> str:
            places = (posixpath.dirname(name), *folders, candidate.directory)
            paths = (under_root(include[2], place) for place in places)
            found = next((path for path in paths if path and path in candidate.files), None)
            return f"{paste(found, (*above, name))}\n" if found else include[0]

        return _INCLUDE.sub(included, _LEFTOVERS.sub("", text))

    text = paste(source, ())
    return text if room >= 0 else None


def language_of(name: str) -> Language:
    return LlvmIr() if name.lower().endswith(".ll") else CLike()


def shrink_sources(search: Search) -> None:
    """Makes one round. A file whose problem is lost by tidying it is cut line by line."""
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
