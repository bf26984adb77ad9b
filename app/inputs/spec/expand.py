"""Splits, multiplies and names the commands of a spec, which gives its builds. It reads no file."""

import posixpath
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import cache, lru_cache
from itertools import product, takewhile
from typing import Any

from pydantic import ValidationError

from app.inputs.spec.document import BuildSpec, Command, JobSpec, SpecError
from app.inputs.spec.names import NameParts, default_name, mark, telling_names
from workers.commands.words import split
from workers.compilers.families import guess_family, toolchain_name
from workers.errors import TroubleError
from workers.model.request import Against, Build

__all__ = ["MAX_BUILDS", "SpecError", "expand"]

MAX_BUILDS = 250_000
MAX_BUILD_CHARACTERS = 1_000_000
MAX_JOB_CHARACTERS = 256_000_000

Words = tuple[str, ...]
Steps = tuple[Words, ...]

# As in a shell, braces without a comma are plain text: `-DZERO={0}`.
_CHOICE = re.compile(r"\{([^{},]*,[^{}]*)\}")
_ASSIGNMENT = re.compile(r"[A-Za-z_][A-Za-z0-9_]*=")
_UNFIT = re.compile("[\x00\ud800-\udfff]")
_toolchain_name = lru_cache(maxsize=256)(toolchain_name)


class Adapter:
    """Fits commands to the sandbox. This one sees no files, and so only names their toolchains."""

    recorded = False
    """A build system wrote the commands, so a build's earlier steps only prepare its last."""

    def command(self, words: Words, directory: str, env: Mapping[str, str]) -> Words:
        return (self.toolchain(words[0], directory), *words[1:])

    def exact_command(self, words: Words, directory: str, env: Mapping[str, str]) -> Words:
        """Only names the toolchain, and leaves every other word as it is."""
        return (self.toolchain(words[0], directory), *words[1:])

    def flags(self, words: Words, flags: Words, directory: str) -> Words:
        """Fits flags that will be added to the command."""
        return flags

    def toolchain(self, program: str, directory: str) -> str:
        return _toolchain_name(program)

    def env(self, env: Mapping[str, str], words: Words, directory: str) -> dict[str, str]:
        return dict(env)


def expand(spec: JobSpec, *, most: int = MAX_BUILDS, adapter: Adapter | None = None) -> list[Build]:
    recipes = [_checked_steps(entry, index) for index, entry in enumerate(spec.builds)]
    _check_text(spec.flags, "flags")
    _refuse_excess(spec, recipes, most)
    expansion = _Expansion(spec, adapter or Adapter())
    builds = []
    for index, (entry, recipe) in enumerate(zip(spec.builds, recipes, strict=True)):
        where = f"builds[{index}]"
        directory = _directory(entry.directory, f"{where}.directory")
        if entry.written_at:
            builds.append(expansion.exact_build(entry, recipe, directory))
            continue
        for permuted, chosen in [(recipe, [])] if entry.literal else _permutations(recipe):
            if not all(permuted):
                raise SpecError(f"{where}: one of its permutations is an empty command")
            steps, own_env = _without_assignments(permuted, where)
            env = {**spec.env, **entry.env, **own_env}
            builds.append(expansion.build(entry, steps, directory, env, chosen))
    better = telling_names(expansion.cut.values())
    for index, parts in expansion.cut.items():
        name = builds[index].name.replace(parts.text, better.get(parts.text, parts.text))
        builds[index] = builds[index].model_copy(update={"name": name})
    return builds


def has_choices(word: str) -> bool:
    return "{" in word and bool(_CHOICE.search(word))


class _Expansion:
    def __init__(self, spec: JobSpec, adapter: Adapter) -> None:
        self.cut: dict[int, NameParts] = {}
        """The names that were cut to fit, by their builds' places."""
        self._count = 0
        self._adapter = adapter
        self._job_flags = tuple(spec.flags)
        self._given = _given_names(spec)
        self._taken = Counter[str]()
        self._flags = cache(adapter.flags)

    def build(
        self,
        entry: BuildSpec,
        written: Steps,
        directory: str,
        env: dict[str, str],
        chosen: list[str],
    ) -> Build:
        adapter, against = self._adapter, entry.against
        steps = tuple(adapter.command(step, directory, env) for step in written)
        program = written[0][:1]
        if against:
            against = Against(
                toolchain=against.toolchain and adapter.toolchain(against.toolchain, directory),
                flags=self._flags(program, against.flags, directory),
            )
        name = self._name(entry, steps, directory, against, chosen)
        self._count += 1
        if self._job_flags:
            flags = self._flags(program, self._job_flags, directory)
            steps = tuple(
                with_flags(step, flags) if at == 0 or self._alike(step, steps[0]) else step
                for at, step in enumerate(steps)
            )
        env = env and adapter.env(env, written[0], directory)
        return _build(name=name, steps=steps, directory=directory, env=env, against=against)

    def exact_build(self, entry: BuildSpec, written: Steps, directory: str) -> Build:
        """Gives a build whose words are those of a recording, to which the job adds nothing."""
        steps = tuple(self._adapter.exact_command(step, directory, entry.env) for step in written)
        name = self._name(entry, steps, directory, entry.against, [])
        self._count += 1
        kept = {key: getattr(entry, key) for key in ("env", "against", "recorded", "written_at")}
        return _build(name=name, steps=steps, directory=directory, **kept)

    def _alike(self, step: Words, first: Words) -> bool:
        return self._adapter.recorded and guess_family(step) is guess_family(first)

    def _name(
        self,
        entry: BuildSpec,
        steps: Steps,
        directory: str,
        against: Against | None,
        chosen: list[str],
    ) -> str:
        if entry.name and not chosen:
            return entry.name
        if len(steps) > 1 and self._adapter.recorded and not guess_family(steps[-1]).takes_modules:
            steps = steps[-1:]
        if entry.name:
            parts = NameParts(entry.name, [word or "-" for word in chosen])
        else:
            parts = default_name(steps, directory, against)
        if parts.is_cut:
            self.cut[self._count] = parts
        return _unique(parts.text, (steps, directory), self._given, self._taken)


def _build(**keys: Any) -> Build:
    try:
        return Build(**keys)
    except ValidationError as error:
        cause = error.errors()[0]["msg"]
        raise SpecError(f"the variables of {keys['name']} cannot be set: {cause}") from error


def _without_assignments(steps: Steps, where: str) -> tuple[Steps, dict[str, str]]:
    """Takes `NAME=value` and `env` off the start of each step. A build has one environment."""
    if not any("=" in step[0] or _toolchain_name(step[0]) == "env" for step in steps):
        return steps, {}
    commands, envs = [], []
    for step in steps:
        words = step[_toolchain_name(step[0]) == "env" :]
        assignments = list(takewhile(_ASSIGNMENT.match, words))
        commands.append(words[len(assignments) :])
        envs.append({name: value for name, _, value in (a.partition("=") for a in assignments)})
        if not commands[-1] or commands[-1][0].startswith("-"):
            raise SpecError(f"{where}: a toolchain, such as dxc, must follow its variables")
    if any(env != envs[0] for env in envs):
        raise SpecError(f"{where}: its steps share their variables, so set them in its `env`")
    return tuple(commands), envs[0]


def steps_of(entry: BuildSpec) -> Steps:
    commands: list[Command] = entry.steps or [entry.command or []]
    return tuple(tuple(split(step) if isinstance(step, str) else step) for step in commands)


def _checked_steps(entry: BuildSpec, index: int) -> Steps:
    where = f"builds[{index}].{'steps' if entry.steps else 'command'}"
    try:
        steps = steps_of(entry)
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
    flags = len(" ".join([*spec.flags, *spec.env, *spec.env.values()]))
    for index, (entry, steps) in enumerate(zip(spec.builds, recipes, strict=True)):
        words = [word for step in steps for word in step]
        size = flags + len(" ".join([*words, *(entry.against.flags if entry.against else ())]))
        size += len("".join([*entry.env, *entry.env.values()]))
        if size > MAX_BUILD_CHARACTERS:
            raise SpecError(
                f"builds[{index}] is longer than the limit of {MAX_BUILD_CHARACTERS:,} characters"
            )
        count = 1
        for word in [] if entry.literal or entry.written_at else words:
            for choice in _CHOICE.findall(word) if "{" in word else ():
                count = min(count * (choice.count(",") + 1), 10**15)
        if count > most:
            amount = f"{count:,}" if count < 10**15 else "countless"
            name = entry.name or default_name(steps, ".", None).text
            raise SpecError(
                f"builds[{index}] ({name}) multiplies to "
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
        if has_choices(word)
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


def with_flags(step: Words, flags: Words) -> Words:
    # After `--`, clang takes every word as a file.
    end = step.index("--", 1) if "--" in step[1:] else len(step)
    return (*step[:end], *flags, *step[end:])
