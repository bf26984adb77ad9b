"""Turns one command into what will really run, and says what it reads and writes."""

import glob
import os
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from workers.commands.paths import map_argument, moved, under_root
from workers.commands.responses import expand_responses
from workers.compilers.arguments import Argument, Use, values
from workers.compilers.errors import CommandError
from workers.compilers.families import in_mode
from workers.compilers.family import DeclaredOutput, Family
from workers.model.request import SOURCE_ROOT
from workers.model.roles import Role

_SHELL_OPERATORS = frozenset(("&&", "||", "|", ";", "&", ">", ">>", "<", "2>", "2>&1"))
_WRITTEN = (Use.OUTPUT, Use.SIDE_OUTPUT)
_NOWHERE = ("-", "/dev/null", "NUL", "nul")


@dataclass(frozen=True, slots=True)
class Step:
    family: Family
    words: tuple[str, ...]
    outputs: tuple[DeclaredOutput, ...]
    inputs: tuple[str, ...]
    """The files that the command names to be read, sources first, as it spells them."""
    include_dirs: tuple[str, ...]
    responses: tuple[str, ...] = ()
    """The response files that were expanded, from the source root."""
    measurements: tuple[str, ...] = ()
    """Patterns for the files in which a run measures itself, as the command spells paths."""
    dropped: tuple[str, ...] = ()
    """The options that were taken out, since they only ask for a depfile or a log."""
    asides: tuple[str, ...] = ()
    """Patterns, from the source root, for the depfiles and logs of such options that were kept."""


def read_step(
    words: Sequence[str],
    family: Family,
    *,
    root: Path,
    directory: str,
    written_at: str | None = None,
) -> Step:
    """Reads a command that runs in `directory`, a folder under the source root `root`.

    Given `written_at`, the path at which it will see the root, a command whose arguments the
    compiler records keeps them all, as they are spelt.
    """
    _check_words(words)
    args, responses = list(words[1:]), list[str]()
    if not family.opaque:
        args, responses = expand_responses(args, root, directory)
        _check_words([words[0], *args])
    family = in_mode(family, args)
    written = family.read(args)
    verbatim = written_at is not None and family.records_arguments(written)
    kept = _asides(written, directory, written_at) if written_at and verbatim else {}
    spelt = list(_kept(written, family, kept))
    arguments = [_normalised(argument, family, respell=not verbatim) for argument in spelt]
    # Only on Windows can a compiler be given the very backslashes that it is to record.
    passed = spelt if verbatim and os.name == "nt" else arguments.copy()
    if not family.opaque and not values(arguments, Use.SOURCE):
        raise CommandError("the command names no source file")
    added = family.missing_output(arguments)
    outputs = family.outputs([*arguments, *added])
    if not (verbatim and family.writes_default_output):
        arguments += added
        passed += added
    # Declaring them has their folders made. -MT names the object, and -MD alone nothing.
    asides = {*filter(None, kept.values())} - {under_root(o.path, directory) for o in outputs}
    outputs += tuple(
        DeclaredOutput(Role.OTHER, f"{SOURCE_ROOT}/{path}", optional=True)
        for path in sorted(asides)
    )
    for output in outputs:
        if under_root(output.path, directory) is None:
            raise CommandError(
                f"the output {output.path} is outside the source root: give it a path inside. "
                "Builds write to a copy, so your files are never touched"
            )
    return Step(
        family,
        (words[0], *(word for argument in passed for word in argument.words)),
        outputs,
        (*values(arguments, Use.SOURCE), *values(arguments, Use.READ)),
        tuple(values(arguments, Use.SEARCH)),
        tuple(dict.fromkeys(responses)),
        tuple(family.measurements(arguments)),
        tuple(dict.fromkeys(a.option for a in written if a.use is Use.ASIDE and a not in kept)),
        ("*.d", *map(glob.escape, sorted(asides))) if kept else (),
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


def _asides(arguments: list[Argument], directory: str, root: str) -> dict[Argument, str]:
    """Gives the options for depfiles and logs that a sandbox can honour, with their files."""
    paths = {
        a: a.value and under_root(moved(a.value, root, SOURCE_ROOT), directory)
        for a in arguments
        if a.use is Use.ASIDE
    }
    return {argument: path for argument, path in paths.items() if path is not None}


def _kept(
    arguments: list[Argument], family: Family, kept: Container[Argument]
) -> Iterator[Argument]:
    for argument in arguments:
        if not argument.complete:
            raise CommandError(f"the command ends before the value of {argument.option}")
        if argument.option in family.writes_nothing:
            raise CommandError(f"with {argument.option} there is no output to compare: remove it")
        if argument.use is Use.ASIDE and argument not in kept:
            continue
        if argument.use in _WRITTEN and argument.value in _NOWHERE:
            continue
        yield argument


def _normalised(argument: Argument, family: Family, *, respell: bool) -> Argument:
    if not family.opaque:
        argument = map_argument(argument, lambda path: path.replace("\\", "/"))
    return family.respell(argument) if respell else argument
