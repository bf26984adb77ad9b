"""Picks the compiles out of all that a build system ran, and makes builds of them."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from app.inputs.chains import CommandFiles, placed_files
from app.inputs.placement import Placer
from app.inputs.possible_compiles import (
    PIPED,
    compiler_within,
    may_compile,
    reads_pipe,
    unknown_compiler,
)
from app.inputs.shell import Invocation
from app.judging.skipped import SkippedCommand
from app.spec.document import BuildSpec
from workers.compilers.arguments import Argument, Use, values
from workers.compilers.errors import CommandError
from workers.compilers.families import toolchain_name
from workers.compilers.family import Family


@dataclass(slots=True)
class PickedCompiles:
    builds: list[BuildSpec] = field(default_factory=list)
    files: list[CommandFiles] = field(default_factory=list)
    """What each build names."""
    skipped: list[SkippedCommand] = field(default_factory=list)
    """The commands that may be compiles, and that cannot be audited."""
    others: Counter[str] = field(default_factory=Counter)
    """How many commands of each program are no builds, the skipped ones included."""

    def add(
        self, build: BuildSpec, family: Family, arguments: list[Argument], placer: Placer
    ) -> None:
        """Adds a build of one command, or the builds that can be audited in its place."""
        words = list(build.command or ())
        compiling = family.without_link(arguments)
        if compiling:
            reason = (
                "it also links, which cannot be repeated here, so only its compiles are audited"
            )
            self.skipped.append(SkippedCommand.of(words, reason))
        for part in _for_each_output(compiling or arguments, family):
            command = [words[0], *(word for argument in part for word in argument.words)]
            is_whole = part is arguments
            self.builds.append(build if is_whole else build.model_copy(update={"command": command}))
            self.files.append(placed_files(family, part, build.directory, placer))


def pick_recorded(builds: Iterable[BuildSpec], placer: Placer) -> PickedCompiles:
    """Takes the builds of a recording, where any that a person has added stay as they are."""
    picked = PickedCompiles()
    for build in builds:
        if isinstance(build.command, list) and build.command and not build.name:
            picked.add(build, *placer.arguments(tuple(build.command), build.directory), placer)
        else:
            picked.builds.append(build)
            picked.files.append(CommandFiles([], [], []))
    return picked


def pick_compiles(invocations: Iterable[Invocation], placer: Placer) -> PickedCompiles:
    picked, catalog = PickedCompiles(), placer.catalog
    for invocation in invocations:
        words = tuple(invocation.words)
        if invocation.is_garbled or not catalog.is_compiler(words[0]):
            picked.others[toolchain_name(words[0])] += 1
            if reason := _why_skipped(invocation, placer):
                picked.skipped.append(SkippedCommand.of(words, reason))
            continue
        directory = placer.directory(invocation.directory)
        family, arguments = placer.arguments(words, directory)
        if not catalog.compiles(words, arguments):
            picked.others[f"{toolchain_name(words[0])} (not a compile)"] += 1
            if reads_pipe(words):
                picked.skipped.append(SkippedCommand.of(words, PIPED))
            continue
        build = BuildSpec(command=list(words), literal=True)
        build.directory, build.env = directory, dict(invocation.env)
        picked.add(build, family, arguments, placer)
    return picked


def _why_skipped(invocation: Invocation, placer: Placer) -> str | None:
    """Gives a reason if this command, which is no build, may still be a compile."""
    words = placer.with_responses(tuple(invocation.words), invocation.directory)
    compiler = compiler_within(words)
    if invocation.is_garbled and (compiler or may_compile(words)):
        return "a quotation mark is never closed"
    if may_compile(words):
        return unknown_compiler(words[0])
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
