"""Turns one command into what will really run, and explains failures that its log does not."""

import codecs
import glob
import os
import posixpath
import re
from collections.abc import Container, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from workers.commands.words import (
    expand_responses,
    is_ignored,
    map_argument,
    map_paths,
    moved,
    moved_within,
    under_root,
)
from workers.compilers.arguments import Argument, CommandError, Use, values
from workers.compilers.families import in_mode
from workers.compilers.family import DeclaredOutput, Family
from workers.model.request import SOURCE_ROOT, Build
from workers.model.roles import Role

_SHELL_OPERATORS = frozenset(("&&", "||", "|", ";", "&", ">", ">>", "<", "2>", "2>&1"))
_WRITTEN = (Use.OUTPUT, Use.SIDE_OUTPUT)
_NOWHERE = ("-", "/dev/null", "NUL", "nul")
_NOT_FOUND = re.compile(
    r"^(.{1,999}?):\d+:\d+: (?:fatal )?error: '(.{1,999})' file not found", re.M
)
_PLACE = re.compile(r"^(?:In file included from )?([^:\n]{1,999}):\d+:", re.M)
_INCLUDE = re.compile(rb'^[ \t]*#[ \t]*include[ \t]*["<]([^">\r\n\0]{1,999})', re.M)
_MAX_FILES = 32
_MAX_BYTES = 2**20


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
    written_at: str | None = None
    """Where the source root is in `words`, if they are exactly those of a recorded build."""

    def at(self, root: str) -> list[str]:
        """Gives the words for a run that sees the source root at this path."""
        if self.written_at:
            return [moved_within(word, self.written_at, root) for word in self.words]
        if root == SOURCE_ROOT:
            return list(self.words)
        return map_paths(self.words, self.family, lambda path: moved(path, SOURCE_ROOT, root))

    def variables_at(self, env: Mapping[str, str], root: str) -> dict[str, str]:
        """Does the same for its build's variables. A job writes search paths with colons."""
        if self.written_at:
            return {name: moved_within(value, self.written_at, root) for name, value in env.items()}
        return {
            name: (os.pathsep if is_search_path(name, self.family) else ":").join(
                moved(part, SOURCE_ROOT, root) for part in value.split(":")
            )
            for name, value in env.items()
        }


def is_search_path(variable: str, family: Family) -> bool:
    is_list = variable.endswith(("PATH", "INCLUDE")) and variable not in family.file_variables
    return is_list and variable in family.variables


def read_steps(
    build: Build,
    commands: Sequence[Sequence[str]],
    families: Sequence[Family],
    *,
    root: Path,
    directory: str,
    written_at: str | None = None,
) -> tuple[Step, ...]:
    """Reads a build's commands, to which the caller may have added flags."""
    pairs = list(zip(commands, families, strict=True))
    if build.written_at:
        return tuple(
            _recorded_step(words, family, build, root, is_last=number == len(pairs))
            for number, (words, family) in enumerate(pairs, 1)
        )
    return tuple(
        read_step(words, family, root=root, directory=directory, written_at=written_at)
        for words, family in pairs
    )


def _recorded_step(
    words: Sequence[str], family: Family, build: Build, root: Path, *, is_last: bool
) -> Step:
    """Keeps the words as they are. The family only says what the files are for."""
    assert build.written_at
    top, directory, args, responses = build.written_at, build.directory, words[1:], list[str]()
    if not family.opaque:
        with suppress(CommandError):  # The program will say so itself, if it matters.
            args, responses = expand_responses(args, root, directory, family, top)
        family = in_mode(family, args)
    arguments = [map_argument(a, lambda p: moved(p, top, SOURCE_ROOT)) for a in family.read(args)]
    with suppress(CommandError, IndexError):  # It may be no compile, and name no source.
        arguments += family.missing_output(arguments)
    inputs = [*values(arguments, Use.SOURCE), *values(arguments, Use.READ)]
    outputs = [o for o in family.outputs(arguments) if _is_inside(o.path, directory)]
    roles = {under_root(output.path, directory): output.role for output in outputs}
    logs = sorted({*filter(None, _asides(arguments, directory, top).values())} - roles.keys())
    asides = () if family.opaque else ("*.d", *map(glob.escape, logs))
    unnamed = logs
    if run := build.recorded:
        left = [path for path in run.writes if not path.startswith("/")]
        # A file that it names and did not read, such as a new archive, must not be there.
        inputs = [path for path in inputs if under_root(path, directory) in run.reads]
        inputs += (f"{SOURCE_ROOT}/{path}" for path in left if path in run.reads)
        if is_last:
            outputs, unnamed = [], [*dict.fromkeys((*left, *logs))]
        if all(any(is_ignored(path, each) for each in asides) for path in left):
            asides = ()  # It only scans for dependencies, so its depfile is what it makes.
    # Declaring a file has its folder made, and hides the one that an earlier build left.
    outputs += (DeclaredOutput(_role(path, roles), f"{SOURCE_ROOT}/{path}") for path in unnamed)
    outputs.sort(key=lambda output: [*Role].index(output.role))
    return Step(
        family,
        tuple(words),
        tuple(output._replace(optional=True) for output in outputs),
        tuple(inputs),
        tuple(values(arguments, Use.SEARCH)),
        tuple(dict.fromkeys(responses)),
        tuple(moved(path, top, SOURCE_ROOT) for path in family.measurements(arguments)),
        asides=asides,
        written_at=top,
    )


def _role(path: str, roles: Mapping[str | None, Role]) -> Role:
    in_pdb_folder = path.endswith(".pdb") and roles.get(posixpath.dirname(path) or ".") is Role.PDB
    return Role.PDB if in_pdb_folder else roles.get(path, Role.OTHER)


def _is_inside(path: str, directory: str) -> bool:
    return bool(path) and path not in _NOWHERE and under_root(path, directory) is not None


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
        args, responses = expand_responses(args, root, directory, family)
        _check_words([words[0], *args])
        family = in_mode(family, args)
    written = family.read(args)
    verbatim = written_at is not None and family.records_arguments(written)
    kept = _asides(written, directory, written_at) if written_at and verbatim else {}
    spelt = written if family.opaque else list(_kept(written, family, kept))
    arguments = [_normalised(argument, family, respell=not verbatim) for argument in spelt]
    # Only on Windows can a compiler be given the very backslashes that it is to record.
    passed = spelt if verbatim and os.name == "nt" else arguments.copy()
    if not family.opaque and not values(arguments, Use.SOURCE):
        raise CommandError("the command names no source file")
    added = family.missing_output(arguments)
    outputs = family.outputs([*arguments, *added])
    if family.opaque:
        outputs = tuple(output for output in outputs if _is_inside(output.path, directory))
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


def explain_failure(step: Step, log: str, root: Path, directory: str) -> str | None:
    """A sentence naming the file and the cause, if this is a failure that we recognise."""
    hints = _hints(step, log.replace("\0", ""), root, directory)
    try:
        return next(hints, None)
    except OSError:  # Such as a name in the log that is too long to be a file's.
        return None


def _hints(step: Step, log: str, root: Path, directory: str) -> Iterator[str]:
    for name in () if os.name == "nt" else _suspects(step, log, root, directory):
        if _start(root / name, 2) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE):
            yield f"{name} is UTF-16, which compilers on Linux cannot read: save it as UTF-8."
    for source in step.inputs:
        yield from _misplaced(source, [source], root, directory)
    for found in islice(_NOT_FOUND.finditer(log), _MAX_FILES):
        yield from _misplaced(found[2], _candidates(step, found[1], found[2]), root, directory)
    for folder in step.include_dirs if _NOT_FOUND.search(log) else ():
        yield from _misplaced(folder, [folder], root, directory)
    yield from (hint for sign, hint in step.family.hints.items() if re.search(sign, log))


def _candidates(step: Step, includer: str, name: str) -> list[str]:
    folders = (posixpath.dirname(includer), *step.include_dirs)
    return [posixpath.join(folder, name.replace("\\", "/")) for folder in folders]


def _suspects(step: Step, log: str, root: Path, directory: str) -> Iterator[str]:
    """The files that the command or the log names, and those they include, from the root."""
    named = dict.fromkeys([*step.inputs, *_PLACE.findall(log)])
    for path in islice(named, _MAX_FILES):
        if (name := under_root(path, directory)) is None:
            continue
        yield name
        for found in islice(_INCLUDE.finditer(_start(root / name, _MAX_BYTES)), _MAX_FILES):
            candidates = _candidates(step, path, found[1].decode(errors="replace"))
            placed = filter(None, (under_root(candidate, directory) for candidate in candidates))
            yield from islice((p for p in placed if (root / p).is_file()), 1)


def _start(path: Path, size: int) -> bytes:
    if not path.is_file():
        return b""
    with path.open("rb") as file:
        return file.read(size)


def _misplaced(written: str, candidates: list[str], root: Path, directory: str) -> Iterator[str]:
    placed = [under_root(candidate, directory) for candidate in candidates]
    if placed[0] is None and not written.startswith("/usr/"):
        yield (
            f"{written} is outside the source root, and builds see nothing else: "
            "move it inside, or choose a root that holds it."
        )
    for name in filter(None, placed):
        if (actual := _in_any_case(root, name)) not in (None, name):
            yield (
                f"{written} is not found because letter case matters on Linux: "
                f"the name on disk is {actual}."
            )


def _in_any_case(root: Path, name: str) -> str | None:
    """The path that Windows would open for `name`."""
    here = root
    for part in name.split("/"):
        if not (here / part).exists():
            entries = sorted(entry.name for entry in here.iterdir()) if here.is_dir() else []
            part = next((entry for entry in entries if entry.casefold() == part.casefold()), "")
            if not part:
                return None
        here /= part
    return here.relative_to(root).as_posix()
