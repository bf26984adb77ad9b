"""Picks the compiles out of all that a build system ran, and makes builds of them."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from app.inputs.chains import Files, placed_files
from app.inputs.placement import Placer
from app.inputs.shell import Invocation
from app.inputs.skipped import PIPED, compiler_within, may_compile, reads_pipe, unknown_compiler
from app.judging.skipped import SkippedCommand
from app.spec.document import BuildSpec
from workers.compilers.arguments import Argument, Use, values
from workers.compilers.errors import CommandError
from workers.compilers.families import toolchain_name
from workers.compilers.family import Family


@dataclass(slots=True)
class PickedCompiles:
    builds: list[BuildSpec] = field(default_factory=list)
    files: list[Files] = field(default_factory=list)
    """What each build names."""
    skipped: list[SkippedCommand] = field(default_factory=list)
    """The commands that may be compiles, and that cannot be audited."""
    others: Counter[str] = field(default_factory=Counter)
    """How many commands of each program are no builds, the skipped ones included."""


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
        for command, own in one_for_each_output(words, arguments, family):
            build = BuildSpec(command=list(command), literal=True)
            build.directory, build.env = directory, dict(invocation.env)
            picked.builds.append(build)
            picked.files.append(placed_files(family, own, directory, placer))
    return picked


def _why_skipped(invocation: Invocation, placer: Placer) -> str | None:
    """Gives a reason if this command, which is no build, may still be a compile."""
    words = placer.with_responses(tuple(invocation.words), invocation.directory)
    if may_compile(words):
        return (
            "a quotation mark is never closed"
            if invocation.is_garbled
            else unknown_compiler(words[0])
        )
    if compiler := compiler_within(words):
        return f"{compiler} is not the first word: record the build to see what it runs"
    return None


def one_for_each_output(
    words: Sequence[str], arguments: list[Argument], family: Family
) -> Iterator[tuple[Sequence[str], list[Argument]]]:
    """Parts a command such as `cc -c a.c b.c`, whose compiles are independent."""
    try:
        if len(values(arguments, Use.SOURCE)) > 1:
            family.missing_output(arguments)
    except CommandError:
        for source in (argument for argument in arguments if argument.use is Use.SOURCE):
            kept = [a for a in arguments if a is source or a.use is not Use.SOURCE]
            yield [words[0], *(word for argument in kept for word in argument.words)], kept
    else:
        yield words, arguments
