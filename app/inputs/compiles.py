"""Picks the compiles out of all that a build system ran, and makes builds of them."""

from collections import Counter
from collections.abc import Iterable

from app.inputs.placement import Placer
from app.inputs.shell import Invocation, joined
from app.spec.document import MOST_STEPS, BuildSpec
from app.spec.names import SOURCE_NAME
from workers.commands.grammar import Argument, Use
from workers.commands.words import Family, family, toolchain_name

_Steps = list[tuple[str, ...]]


def pick_compiles(
    invocations: Iterable[Invocation], placer: Placer
) -> tuple[list[BuildSpec], Counter[str]]:
    """The builds, and how many commands of each other program were skipped.

    `llvm-link` and `opt` get the commands that made their inputs as earlier steps, so that those
    inputs need not exist yet.
    """
    builds = []
    skipped = Counter[str]()
    makers: dict[tuple[str, str], _Steps] = {}
    for invocation in invocations:
        words = tuple(invocation.words)
        kind = family(words[0])
        if kind is None:
            skipped[toolchain_name(words[0])] += 1
            continue
        directory = placer.directory(invocation.directory)
        steps = [words]
        if kind is not Family.DXC or len(words) < 3:
            arguments = placer.arguments(words, directory)
            if not _compiles(kind, arguments):
                skipped[f"{toolchain_name(words[0])} (not a compile)"] += 1
                continue
            paths = [(a.use, (directory, joined(directory, a.value))) for a in arguments]
            if kind is not Family.CLANG:
                made = (s for use, path in paths if use is Use.SOURCE for s in makers.get(path, ()))
                chain = [*dict.fromkeys(made), words]
                steps = chain if len(chain) <= MOST_STEPS else steps
            makers.update((path, steps) for use, path in paths if use is Use.OUTPUT)
        builds.append(
            BuildSpec.model_construct(
                steps=[list(step) for step in steps], directory=directory, literal=True
            )
        )
    return builds, skipped


def _compiles(kind: Family, arguments: list[Argument]) -> bool:
    """False for a link, a dependency scan or `--version`."""
    sources = [argument.value for argument in arguments if argument.use is Use.SOURCE]
    options = {argument.option for argument in arguments}
    if kind is not Family.CLANG:
        return bool(sources)
    stops_early = options & {"-c", "-S", "-E"} or any(map(SOURCE_NAME.search, sources))
    return bool(sources and stops_early) and not options & {"-M", "-MM", "-fsyntax-only"}
