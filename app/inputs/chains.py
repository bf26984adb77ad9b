"""Gives a compile that reads another's output the commands that make it, as earlier steps."""

import posixpath
from collections.abc import Sequence
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple

from app.inputs.paths import exists, joined
from app.inputs.placement import Placer
from app.spec.document import MAX_STEPS, BuildSpec
from app.spec.errors import SpecError
from app.spec.expand import Words
from workers.commands.paths import map_argument
from workers.compilers.arguments import Argument, Use, values
from workers.compilers.errors import CommandError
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


def chain(builds: Sequence[BuildSpec], files: Sequence[CommandFiles], placer: Placer) -> None:
    """Turns each build of one command that needs others into a build of steps.

    A build has one directory and one environment. So a module that was made with others is taken
    from the disk if it is there, since making it here could give other bytes. A precompiled header
    is always made again, since it holds the dates of its sources.
    """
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
        return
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


def _moved(words: Words, old: str, new: str, placer: Placer) -> list[str]:
    """Gives a command that does the same in another directory."""
    if old == new:
        return list(words)

    def absolute(path: str) -> str:
        return joined(joined(placer.root.as_posix(), old), path) + "/" * path.endswith(("/", "\\"))

    family, arguments = placer.arguments(words, old)
    arguments += family.missing_output(arguments)
    program = absolute(words[0]) if "/" in words[0] else words[0]
    return [program, *(word for a in arguments for word in map_argument(a, absolute).words)]
