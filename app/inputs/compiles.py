"""Picks the compiles out of all that a build system ran, and chains those that feed each other."""

import posixpath
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple

from app.inputs.catalog import PIPED, compiler_within, may_compile, reads_pipe, unknown_compiler
from app.inputs.paths import exists, joined
from app.inputs.placement import Placer
from app.inputs.programs import Programs
from app.inputs.shell import Invocation
from app.inputs.spec.document import MAX_STEPS, BuildSpec, SpecError
from app.inputs.spec.expand import Words
from app.model.scope import SkippedCommand
from workers.commands.words import map_argument
from workers.compilers.arguments import Argument, CommandError, Use, values
from workers.compilers.families import toolchain_name
from workers.compilers.family import Family


class CommandFiles(NamedTuple):
    """What a command names, as paths from wherever its directory is given from."""

    sources: list[str]
    reads: list[str]
    """Its other inputs, such as a precompiled header."""
    outputs: list[str]

    @classmethod
    def of(cls, family: Family, arguments: Sequence[Argument], directory: str) -> "CommandFiles":
        try:
            arguments = [*arguments, *family.missing_output(arguments)]
        except (CommandError, IndexError):
            arguments = list(arguments)
        outputs = [output.path for output in family.outputs(arguments)]
        named = (values(arguments, Use.SOURCE), values(arguments, Use.READ), outputs)
        return cls(*([joined(directory, path) for path in paths if path] for paths in named))


def placed_files(
    family: Family, arguments: Sequence[Argument], directory: str, placer: Placer
) -> CommandFiles:
    """Gives what a command names, from the source root."""
    named = CommandFiles.of(family, arguments, directory)
    return CommandFiles(*([placer.from_root(path) or path for path in paths] for paths in named))


def find_makers(commands: Sequence[CommandFiles]) -> list[dict[str, int]]:
    """Says for each command which of the others makes each of its inputs.

    That is the last one before it to write the file. A database of commands is in no order, so
    the maker of a precompiled header may also come later.
    """
    first: dict[str, int] = {}
    for index, files in enumerate(commands):
        for output in files.outputs:
            first.setdefault(output, index)
            # A compiler that is told to read `x.h` takes `x.h.pch` if there is one.
            if (plain := posixpath.splitext(output)[0]) in files.sources:
                first.setdefault(plain, index)
    latest: dict[str, int] = {}
    makers = []
    for index, files in enumerate(commands):
        found = {path: first[path] for path in files.reads if first.get(path, index) != index}
        found |= {path: latest[path] for path in (*files.sources, *files.reads) if path in latest}
        makers.append(found)
        latest |= dict.fromkeys(files.outputs, index)
    return makers


def _chained(picked: Sequence[tuple[BuildSpec, CommandFiles]], placer: Placer) -> list[BuildSpec]:
    """Turns each build of one command that needs others into a build of steps.

    A build has one directory and one environment. So a module that was made with others is taken
    from the disk if it is there, since making it here could give other bytes. A precompiled header
    is always made again, since it holds the dates of its sources.
    """
    builds, files = [build for build, _ in picked], [named for _, named in picked]
    commands = {at: tuple(b.command) for at, b in enumerate(builds) if isinstance(b.command, list)}

    def is_remade(path: str, maker: int, reader: int) -> bool:
        one, other = builds[maker], builds[reader]
        alike = (one.directory, one.env) == (other.directory, other.env)
        return alike or path in files[reader].reads or not exists(placer.root / path)

    needed = {
        at: [maker for path, maker in makers.items() if is_remade(path, maker, at)]
        for at, makers in enumerate(find_makers(files))
        if makers
    }
    if not needed:
        return builds
    steps: dict[int, list[int]] = {}
    try:
        for at in TopologicalSorter(needed).static_order():
            earlier = dict.fromkeys(step for maker in needed.get(at, ()) for step in steps[maker])
            steps[at] = [*earlier, at] if len(earlier) < MAX_STEPS else [at]
    except CycleError as error:
        outputs = ", ".join(files[at].outputs[0] for at in error.args[1][1:6])
        raise SpecError(
            f"these files are each made from the next, in a circle: {outputs}"
        ) from None

    from_disk: set[str] = set()
    for at, build in enumerate(builds):
        *earlier_steps, _ = whole = steps.get(at, [at])
        made = {path for step in earlier_steps for path in files[step].outputs}
        from_disk.update(p for p in (*files[at].sources, *files[at].reads) if p not in made)
        if earlier_steps:
            placer.needs.made |= made
            build.command = None
            build.steps = [
                _moved(commands[step], builds[step].directory, build.directory, placer)
                for step in whole
            ]
    placer.needs.made -= from_disk
    return builds


def _moved(words: Words, old: str, new: str, placer: Placer) -> list[str]:
    """Gives a command that does the same in another directory."""
    if old == new:
        return list(words)

    def absolute(path: str) -> str:
        return joined(joined(placer.root.as_posix(), old), path) + "/" * path.endswith(("/", "\\"))

    family, arguments = placer.arguments(words, old)
    if placer.catalog.family_of(words[0]):
        arguments += family.missing_output(arguments)
    program = absolute(words[0]) if "/" in words[0] else words[0]
    return [program, *(word for a in arguments for word in map_argument(a, absolute).words)]


def _compiles_of(
    build: BuildSpec, family: Family, arguments: list[Argument], placer: Placer
) -> Iterator[tuple[BuildSpec, CommandFiles]]:
    """Yields a build of one command, or one for each of its compiles, with the files it names."""
    program = (build.command or "")[0]
    is_known = placer.catalog.family_of(program)
    for part in _for_each_output(arguments, family) if is_known else [arguments]:
        command = [program, *(word for argument in part for word in argument.words)]
        one = build if part is arguments else build.model_copy(update={"command": command})
        yield one, placed_files(family, part, build.directory, placer)


def pick_recorded(builds: Iterable[BuildSpec], placer: Placer) -> list[BuildSpec]:
    """Takes the compiles that a recording lists without their reads and writes.

    Those that a person has added, and those that were watched, stay as they are.
    """
    picked: list[tuple[BuildSpec, CommandFiles]] = []
    for build in builds:
        is_observed = build.recorded or build.written_at
        if isinstance(build.command, list) and build.command and not (build.name or is_observed):
            family, arguments = placer.arguments(tuple(build.command), build.directory)
            picked += _compiles_of(build, family, arguments, placer)
        else:
            picked.append((build, CommandFiles([], [], [])))
    return _chained(picked, placer)


def pick_compiles(
    invocations: Iterable[Invocation], placer: Placer, programs: Programs
) -> tuple[list[BuildSpec], list[SkippedCommand], Counter[str]]:
    """Gives the builds, the skipped commands, and a count by program of all that are no builds."""
    picked: list[tuple[BuildSpec, CommandFiles]] = []
    catalog, skipped, others = placer.catalog, [], Counter[str]()
    for invocation in invocations:
        words = tuple(invocation.words)
        if invocation.is_garbled or not (
            catalog.is_compiler(words[0]) or _runs_here(invocation, placer, programs)
        ):
            others[toolchain_name(words[0])] += 1
            if reason := _why_skipped(invocation, placer, programs):
                skipped.append(SkippedCommand.of(words, reason))
            continue
        directory = placer.directory(invocation.directory)
        family, arguments = placer.arguments(words, directory)
        if not catalog.compiles(words, arguments):
            others[f"{toolchain_name(words[0])} (not a compile)"] += 1
            if reads_pipe(words):
                skipped.append(SkippedCommand.of(words, PIPED))
            continue
        build = BuildSpec(command=list(words), literal=True)
        build.directory, build.env = directory, dict(invocation.env)
        picked += _compiles_of(build, family, arguments, placer)
    return _chained(picked, placer), skipped, others


def _runs_here(invocation: Invocation, placer: Placer, programs: Programs) -> bool:
    """Tells whether a program that is not registered compiles something, and can be run as is."""
    words = placer.with_responses(tuple(invocation.words), invocation.directory)
    if not placer.catalog.family_of(words[0]) and (
        invocation.is_redirected or compiler_within(words) or not may_compile(words)
    ):
        return False
    return programs.can_run(words[0], joined(placer.start.as_posix(), invocation.directory))


def _why_skipped(invocation: Invocation, placer: Placer, programs: Programs) -> str | None:
    """Gives a reason if this command, which is no build, may still be a compile."""
    words = placer.with_responses(tuple(invocation.words), invocation.directory)
    compiler = compiler_within(words)
    if invocation.is_garbled and (compiler or may_compile(words)):
        return "a quotation mark is never closed"
    if may_compile(words):
        if not programs.can_run(words[0], joined(placer.start.as_posix(), invocation.directory)):
            return unknown_compiler(words[0], is_local=programs.is_local)
        if not compiler:
            return "a shell redirects or pipes its data: record the build to repeat that"
    if compiler:
        return f"{compiler} is not the first word: record the build to see what it runs"
    return None


def _for_each_output(arguments: list[Argument], family: Family) -> list[list[Argument]]:
    """Parts a command such as `cc -c a.c b.c`, whose compiles are independent."""
    try:
        if len(values(arguments, Use.SOURCE)) > 1:
            family.missing_output(arguments)
    except CommandError:
        sources = (argument for argument in arguments if argument.use is Use.SOURCE)
        return [[a for a in arguments if a is one or a.use is not Use.SOURCE] for one in sources]
    return [arguments]
