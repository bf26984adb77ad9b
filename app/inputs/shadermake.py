"""Reads a ShaderMake config into the dxc commands that ShaderMake would run for it."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from math import prod

from app.inputs.spec.document import BuildSpec, SpecError
from app.inputs.spec.expand import MAX_BUILDS, MAX_JOB_CHARACTERS
from app.inputs.spec.parse import did_you_mean

DEFAULT_SHADER_MODEL = "6_5"

# Unlike a manifest's, these braces need no comma and may hold spaces.
_BRACES = re.compile(r"\{([^{}]*)\}")
_WORD = re.compile(r'(?:[^\s"]+|"[^"]*")+')
_OPTIONS = {
    "-T": "--profile",
    "-E": "--entryPoint",
    "-D": "--define",
    "-O": "--optimization",
    "-m": "--shaderModel",
    "-o": "--output",
    "-s": "--outputSuffix",
}
_LONG_OPTIONS = (*_OPTIONS.values(), "--compilerOptionsDXIL", "--compilerOptionsSPIRV")
_LEVELS = {"0": "-Od", "1": "-O1", "2": "-O2", "3": "-O3"}


@dataclass(frozen=True, slots=True)
class ShaderMakeOptions:
    """What ShaderMake takes from its own command line."""

    shader_model: str
    defines: Sequence[str]
    spirv: bool


def read_shadermake(text: str, settings: ShaderMakeOptions) -> list[BuildSpec]:
    lines = [(number, _BRACES.split(line)) for number, line in _active_lines(text, settings)]
    _refuse_excess(lines)
    builds = []
    for number, pieces in lines:
        choices = [piece.split(",") if at % 2 else [piece] for at, piece in enumerate(pieces)]
        try:
            builds += [_build("".join(chosen), settings) for chosen in product(*choices)]
        except SpecError as error:
            raise SpecError(f"line {number}: {error}") from error
    return builds


def shader_model(written: str) -> str:
    """`6.6` and `6_6` are both `6_6`."""
    if not re.fullmatch(r"[0-9]{1,2}[._][0-9]{1,2}", written):
        raise SpecError(f'"{written}" is not a shader model: write it as 6_6')
    return written.replace(".", "_")


def _active_lines(text: str, settings: ShaderMakeOptions) -> Iterator[tuple[int, str]]:
    opened: list[tuple[int, bool]] = []
    """For each open block, its line and whether its present branch is taken."""
    for number, written in enumerate(text.split("\n"), 1):
        line = re.split(r"(?:^|\s)//", written, maxsplit=1)[0].strip()
        enclosing = [taken for _, taken in opened[-2:]]
        match line.split():
            case []:
                pass
            case ["#ifdef" | "#if" as directive, value] if directive != "#if" or value in (
                "0",
                "1",
            ):
                holds = value == "1" if directive == "#if" else value in settings.defines
                opened.append((number, holds and all(enclosing)))
            case ["#else" | "#endif" as directive, *_] if not opened:
                raise SpecError(f"line {number}: {directive} has no #if or #ifdef before it")
            case ["#else", *_]:
                opened[-1] = (opened[-1][0], not enclosing[-1] and all(enclosing[:-1]))
            case ["#endif", *_]:
                opened.pop()
            case _ if line.startswith("#"):
                raise SpecError(
                    f"line {number}: ShaderMake knows only #ifdef NAME, #if 0, #if 1, #else and "
                    "#endif, and its comments start with //"
                )
            case _ if all(enclosing):
                yield number, line
    if opened:
        raise SpecError(f"line {opened[-1][0]}: this block has no #endif")


def _refuse_excess(lines: list[tuple[int, list[str]]]) -> None:
    builds = characters = 0
    for number, pieces in lines:
        if "{" in "".join(pieces):
            raise SpecError(f"line {number}: a {{ has no }} to close it")
        # Sixty-four choices are past any limit, and more would only make the product slow.
        count = prod([choice.count(",") + 1 for choice in pieces[1::2] if "," in choice][:64])
        builds += count
        characters += count * sum(map(len, pieces))
        if builds > MAX_BUILDS or characters > MAX_JOB_CHARACTERS:
            raise SpecError(
                f"line {number}: its permutations bring the job to {builds:,} builds, and the "
                f"limit is {MAX_BUILDS:,} builds or {MAX_JOB_CHARACTERS:,} characters: "
                "split it over several jobs"
            )


def _build(line: str, settings: ShaderMakeOptions) -> BuildSpec:
    if line.count('"') % 2:
        raise SpecError("a quote is not closed")
    source, *words = [word.replace('"', "") for word in _WORD.findall(line)] or [""]
    options = _options(words)
    if not options["--profile"]:
        raise SpecError(f"{source} has no profile: add one, such as -T ps")
    stage = options["--profile"][-1]
    if "_" in stage:
        raise SpecError(
            f"-T {stage}: ShaderMake takes the stage alone, as in -T {stage.partition('_')[0]}; "
            "give the rest with --shader-model"
        )
    model = shader_model([settings.shader_model, *options["--shaderModel"]][-1])
    level = ["3", *options["--optimization"]][-1]
    if level not in _LEVELS:
        raise SpecError(f"-O{level}: the levels are 0 to 3")
    command = ["dxc", "-T", f"{stage}_{model}", "-E", ["main", *options["--entryPoint"]][-1]]
    for define in options["--define"]:
        command += ["-D", define]
    command.append(_LEVELS[level])
    if tuple(map(int, model.split("_"))) >= (6, 2):
        command.append("-enable-16bit-types")
    for extra in options["--compilerOptionsSPIRV" if settings.spirv else "--compilerOptionsDXIL"]:
        command += extra.split()
    return BuildSpec(command=[*command, source], literal=True)


def _options(words: list[str]) -> dict[str, list[str]]:
    options: dict[str, list[str]] = {name: [] for name in _LONG_OPTIONS}
    rest = iter(words)
    for word in rest:
        name, _, joined = word.partition("=")
        if word[:2] in _OPTIONS:
            name, joined = _OPTIONS[word[:2]], word[2:]
        if name not in options:
            advice = did_you_mean(name, _LONG_OPTIONS) or "pass the compiler's flags with --flags"
            raise SpecError(f"{word} is not an option of a ShaderMake config: {advice}")
        value = joined or next(rest, None)
        if value is None:
            raise SpecError(f"{word} needs a value")
        options[name].append(value)
    return options
