"""Turns one command into what will really run, and says what it reads and writes."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from workers.commands.errors import CommandError
from workers.commands.grammar import Argument, Use, read_arguments
from workers.commands.paths import SOURCE_ROOT, map_argument, under_root
from workers.commands.responses import expand_responses
from workers.commands.words import Family

__all__ = ["SOURCE_ROOT", "CommandError", "DeclaredOutput", "Step", "read_step"]

# The values of workers.model.results.Role. Every other output flag names the object.
_ROLES = {
    "-Fd": "pdb",
    "-Fh": "header",
    "-Fc": "listing",
    "-Fre": "reflection",
    "-Frs": "root-signature",
    "-Fsh": "hash",
}
_SHELL_OPERATORS = frozenset(("&&", "||", "|", ";", "&", ">", ">>", "<", "2>", "2>&1"))
_DEBUG_LEVEL = re.compile(r"-g(gdb|dwarf-?|lldb|full|mlt|line-tables-only)?\d?")
_WRITES_NOTHING = {
    Family.DXC: ("-ast-dump", "-Odump", "-help", "--help", "-?", "--version"),
    Family.CLANG: ("-fsyntax-only", "-M", "-MM", "-###", "--help", "--version"),
    Family.OPT: ("-disable-output", "--disable-output"),
}


class DeclaredOutput(NamedTuple):
    role: str
    path: str
    """As the command has it: from the build's directory, or absolute under SOURCE_ROOT."""
    is_folder: bool = False
    """As in `-Fd pdb/`, where the compiler chooses the file's name."""


@dataclass(frozen=True, slots=True)
class Step:
    words: tuple[str, ...]
    outputs: tuple[DeclaredOutput, ...]
    inputs: tuple[str, ...]
    """The files that the command names to be read, sources first, as it spells them."""
    include_dirs: tuple[str, ...]
    responses: tuple[str, ...] = ()
    """The response files that were expanded, from the source root."""

    @property
    def asks_for_debug_info(self) -> bool:
        """By clang's -g, for outputs that cannot be looked into, such as an object file."""
        levels = [*filter(_DEBUG_LEVEL.fullmatch, self.words)]
        return bool(levels) and not levels[-1].endswith("0") and "-E" not in self.words


def read_step(words: Sequence[str], family: Family, *, root: Path, directory: str) -> Step:
    """Reads a command that runs in `directory`, a folder under the source root `root`."""
    _check_words(words)
    args, responses = list(words[1:]), list[str]()
    if family != Family.OTHER:
        args, responses = expand_responses(args, root, directory)
        _check_words([words[0], *args])
    arguments = list(_normalised(read_arguments(args, family), family))
    arguments += _default_output(arguments, family)

    def values(*uses: Use) -> tuple[str, ...]:
        return tuple(a.value for use in uses for a in arguments if a.use is use)

    outputs = _outputs(arguments, family)
    for output in outputs:
        if under_root(output.path, directory) is None:
            raise CommandError(
                f"the output {output.path} is outside the source root: give it a path inside. "
                "Builds write to a copy, so your files are never touched"
            )
    return Step(
        (words[0], *(word for argument in arguments for word in argument.words)),
        outputs,
        values(Use.SOURCE, Use.READ),
        values(Use.SEARCH),
        tuple(dict.fromkeys(responses)),
    )


def _check_words(words: Sequence[str]) -> None:
    if not words:
        raise CommandError("the command is empty")
    if any("\0" in word for word in words):
        raise CommandError("the command holds a NUL character: is it, or a response file, UTF-16?")
    if operator := next(filter(_SHELL_OPERATORS.__contains__, words), None):
        raise CommandError(
            f"commands are not run by a shell, so `{operator}` means nothing: "
            "use `steps` for several commands, and an output flag instead of a redirection"
        )


def _normalised(arguments: list[Argument], family: Family) -> Iterator[Argument]:
    for argument in arguments:
        if not argument.complete:
            raise CommandError(f"the command ends before the value of {argument.option}")
        if argument.option in _WRITES_NOTHING.get(family, ()):
            raise CommandError(f"with {argument.option} there is no output to compare: remove it")
        discarded = argument.use is Use.OUTPUT and argument.value in (
            "-",
            "/dev/null",
            "NUL",
            "nul",
        )
        if argument.use is Use.ASIDE or discarded:
            continue
        if family != Family.OTHER:
            argument = map_argument(argument, lambda path: path.replace("\\", "/"))
        yield _respelt(argument) if family == Family.DXC and argument.option else argument


def _respelt(argument: Argument) -> Argument:
    """`/Tps_6_0` as `-T ps_6_0`. DXC records its arguments, so spellings would change the bytes."""
    values = argument.words[1:] or ((argument.value,) if argument.value else ())
    return Argument(argument.option, argument.value, (argument.option, *values), argument.use)


def _sources(arguments: list[Argument]) -> list[PurePosixPath]:
    return [PurePosixPath(a.value) for a in arguments if a.use is Use.SOURCE]


def _dxc_default(options: set[str]) -> tuple[str, str] | None:
    if "-P" in options:
        return None if "-Fi" in options else ("-Fi", ".i")
    return None if options & {"-Fo", "-Fh"} else ("-Fo", ".spv" if "-spirv" in options else ".dxil")


def _clang_default(options: set[str]) -> tuple[str, str]:
    ir = "-emit-llvm" in options
    suffixes = {"-E": ".i", "-S": ".ll" if ir else ".s", "-c": ".bc" if ir else ".o"}
    return "-o", next((suffix for flag, suffix in suffixes.items() if flag in options), ".out")


_DEFAULTS: dict[Family, Callable[[set[str]], tuple[str, str] | None]] = {
    Family.DXC: _dxc_default,
    Family.CLANG: _clang_default,
    Family.LLVM_LINK: lambda options: ("-o", ".linked.ll" if "-S" in options else ".linked.bc"),
    Family.OPT: lambda options: ("-o", ".opt.ll" if "-S" in options else ".opt.bc"),
    Family.OTHER: lambda _: ("-o", ".out"),
}


def _default_output(arguments: list[Argument], family: Family) -> list[Argument]:
    """The output flag to add, if the command would otherwise leave its code nowhere."""
    sources = _sources(arguments)
    if not sources and family != Family.OTHER:
        raise CommandError("the command names no source file")
    named = family != Family.DXC and any(a.use is Use.OUTPUT for a in arguments)
    default = _DEFAULTS[family]({argument.option for argument in arguments})
    if named or default is None:
        return []
    option, suffix = default
    if family == Family.CLANG and len(sources) > 1 and suffix != ".out":
        raise CommandError(
            f"the command compiles {len(sources)} sources to an output each: "
            "make each a build, or a step, of its own"
        )
    # clang's own names are kept, since a later step may read them.
    stem = "a" if suffix == ".out" else sources[-1 if family == Family.DXC else 0].stem
    name = stem + suffix
    if PurePosixPath(name) in sources:
        name = f"{stem}.out{suffix}"
    return [Argument(option, name, (option, name), Use.OUTPUT)]


def _outputs(arguments: list[Argument], family: Family) -> tuple[DeclaredOutput, ...]:
    """One output for each role, the object first. Of a repeated flag, the last counts."""
    declared = [a for a in arguments if a.use is Use.OUTPUT]
    if family == Family.DXC:
        preprocesses = any(argument.option == "-P" for argument in arguments)
        declared = [a for a in declared if (a.option == "-Fi") == preprocesses]
    paths = {_ROLES.get(argument.option, "object"): argument.value for argument in declared}
    return tuple(
        DeclaredOutput(role, paths[role], role == "pdb" and paths[role].endswith("/"))
        for role in ("object", *_ROLES.values())
        if role in paths
    )
