"""Turns a spec into its builds: split, multiplied, named. It touches no files."""

import posixpath
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import cache, lru_cache
from itertools import product

from app.spec.document import BuildSpec, Command, JobSpec
from app.spec.errors import SpecError
from app.spec.names import default_name, mark, qualified
from workers.commands.words import split
from workers.compilers.families import toolchain_name
from workers.errors import TroubleError
from workers.model.request import Against, Build

__all__ = ["MAX_BUILDS", "SpecError", "expand"]

MAX_BUILDS = 250_000
MAX_BUILD_CHARACTERS = 1_000_000
MAX_JOB_CHARACTERS = 256_000_000

Words = tuple[str, ...]
Steps = tuple[Words, ...]
Adapter = Callable[[Words, str], Words]
"""Fits a command that runs in some directory to the sandbox. Only a client can see the files."""

# As in a shell, braces without a comma are plain text: `-DZERO={0}`.
_CHOICE = re.compile(r"\{([^{},]*,[^{}]*)\}")
_UNFIT = re.compile("[\x00\ud800-\udfff]")
_toolchain_name = lru_cache(maxsize=256)(toolchain_name)


def _by_name(words: Words, directory: str) -> Words:
    return (_toolchain_name(words[0]), *words[1:])


def expand(spec: JobSpec, *, most: int = MAX_BUILDS, adapt: Adapter = _by_name) -> list[Build]:
    recipes = [_checked_steps(entry, index) for index, entry in enumerate(spec.builds)]
    _check_text(spec.flags, "flags")
    _refuse_excess(spec, recipes, most)
    given = _given_names(spec)
    taken = Counter[str]()

    @cache
    def adapted(program: str, flags: Words, directory: str) -> Words:
        return adapt((program, *flags), directory)[1:] if flags else ()

    builds = []
    for index, (entry, recipe) in enumerate(zip(spec.builds, recipes, strict=True)):
        directory = _directory(entry.directory, f"builds[{index}].directory")
        for permuted, chosen in [(recipe, [])] if entry.literal else _permutations(recipe):
            if not all(permuted):
                raise SpecError(f"builds[{index}]: one of its permutations is an empty command")
            steps = tuple(adapt(step, directory) for step in permuted)
            program, against = permuted[0][0], entry.against
            if against:
                other = against.toolchain and adapt((against.toolchain,), directory)[0]
                against = Against(toolchain=other, flags=adapted(program, against.flags, directory))
            if entry.name and not chosen:
                name = entry.name
            else:
                name = (
                    qualified(entry.name, [word or "-" for word in chosen])
                    if entry.name
                    else default_name(steps, directory, against)
                )
                name = _unique(name, (steps, directory), given, taken)
            first = _with_flags(steps[0], adapted(program, tuple(spec.flags), directory))
            builds.append(
                Build(name=name, steps=(first, *steps[1:]), directory=directory, against=against)
            )
    return builds


def _steps_of(entry: BuildSpec) -> Steps:
    commands: list[Command] = entry.steps or [entry.command or []]
    return tuple(tuple(split(step) if isinstance(step, str) else step) for step in commands)


def _checked_steps(entry: BuildSpec, index: int) -> Steps:
    where = f"builds[{index}].{'steps' if entry.steps else 'command'}"
    try:
        steps = _steps_of(entry)
    except TroubleError as error:
        raise SpecError(f"{where}: {error}") from error
    for step in steps:
        if not step or not step[0].strip():
            raise SpecError(f"{where} is empty: start it with a toolchain, such as dxc")
        _check_text(step, where)
    if entry.against:
        if not (entry.against.toolchain or entry.against.flags):
            raise SpecError(f"builds[{index}].against needs `toolchain` or `flags`")
        side_b = [entry.against.toolchain or "", *entry.against.flags]
        _check_text(side_b, f"builds[{index}].against")
    return steps


def _check_text(words: Sequence[str], where: str) -> None:
    if _UNFIT.search("".join(words)):
        raise SpecError(f"{where} holds a NUL, or text that is not valid Unicode")


def _refuse_excess(spec: JobSpec, recipes: list[Steps], most: int) -> None:
    builds = characters = 0
    flags = len(" ".join(spec.flags))
    for index, (entry, steps) in enumerate(zip(spec.builds, recipes, strict=True)):
        words = [word for step in steps for word in step]
        size = flags + len(" ".join([*words, *(entry.against.flags if entry.against else ())]))
        if size > MAX_BUILD_CHARACTERS:
            raise SpecError(
                f"builds[{index}] is longer than the limit of {MAX_BUILD_CHARACTERS:,} characters"
            )
        count = 1
        for word in [] if entry.literal else words:
            for choice in _CHOICE.findall(word) if "{" in word else ():
                count = min(count * (choice.count(",") + 1), 10**15)
        if count > most:
            amount = f"{count:,}" if count < 10**15 else "countless"
            raise SpecError(
                f"builds[{index}] ({entry.name or default_name(steps, '.', None)}) multiplies to "
                f"{amount} builds, and the limit is {most:,}: split it over several jobs"
            )
        builds += count
        characters += count * size
    if builds > most:
        raise SpecError(
            f"the job has {builds:,} builds, and the limit is {most:,}: split it into several jobs"
        )
    if characters > MAX_JOB_CHARACTERS:
        raise SpecError(
            f"the job's commands come to {characters:,} characters, and the limit is "
            f"{MAX_JOB_CHARACTERS:,}: split it into several jobs, or use @response files"
        )


def _given_names(spec: JobSpec) -> dict[str, int]:
    given: dict[str, int] = {}
    for index, entry in enumerate(spec.builds):
        if entry.name and given.setdefault(entry.name, index) != index:
            raise SpecError(
                f"builds[{given[entry.name]}] and builds[{index}] are both named "
                f'"{entry.name}": names must be unique'
            )
    return given


def _unique(name: str, command: object, given: dict[str, int], taken: Counter[str]) -> str:
    """The first build to ask keeps the plain name; another is marked by its own command."""
    if name in taken or name in given:
        name = f"{name} #{mark(repr(command))}"
    unique = name
    while unique in taken or unique in given:
        taken[name] += 1
        unique = f"{name}-{taken[name]}"
    taken[unique] = 1
    return unique


def _directory(written: str, where: str) -> str:
    directory = posixpath.normpath(written.replace("\\", "/"))
    if re.match(r"/|[A-Za-z]:|\.\.(/|$)", directory):
        raise SpecError(f'{where}: "{written}" must be a relative path inside the source root')
    return directory


def _permutations(steps: Steps) -> Iterator[tuple[Steps, list[str]]]:
    """Each choice of alternatives: its steps, and what the words with braces became."""
    places = [
        (row, column, _alternatives(word))
        for row, step in enumerate(steps)
        for column, word in enumerate(step)
        if "{" in word and _CHOICE.search(word)
    ]
    if not places:
        yield steps, []
        return
    for chosen in product(*(alternatives for _, _, alternatives in places)):
        words = [list(step) for step in steps]
        for (row, column, _), word in zip(reversed(places), reversed(chosen), strict=True):
            words[row][column : column + 1] = [word] if word else []
        yield tuple(map(tuple, words)), list(chosen)


def _alternatives(word: str) -> list[str]:
    pieces = [
        piece.split(",") if at % 2 else [piece] for at, piece in enumerate(_CHOICE.split(word))
    ]
    return ["".join(chosen) for chosen in product(*pieces)]


def _with_flags(step: Words, flags: Words) -> Words:
    # After `--`, clang takes every word as a file.
    end = step.index("--", 1) if "--" in step[1:] else len(step)
    return (*step[:end], *flags, *step[end:])
