"""Picks the compiles out of all that a build system ran, and makes builds of them."""

from collections import Counter
from collections.abc import Iterable

from app.inputs.placement import Placer
from app.inputs.shell import Invocation, joined
from app.spec.document import MAX_STEPS, BuildSpec
from workers.compilers.arguments import Use
from workers.compilers.families import family_of, toolchain_name

_Steps = list[tuple[str, ...]]


def pick_compiles(
    invocations: Iterable[Invocation], placer: Placer
) -> tuple[list[BuildSpec], Counter[str]]:
    """The builds, and how many commands of each other program were skipped.

    A tool that takes modules gets the commands that made them as earlier steps, so that its
    inputs need not exist yet.
    """
    commands = [(invocation, family_of(invocation.words[0])) for invocation in invocations]
    has_chains = any(kind and kind.takes_modules for _, kind in commands)
    builds = []
    skipped = Counter[str]()
    makers: dict[tuple[str, str], _Steps] = {}
    for invocation, kind in commands:
        words = tuple(invocation.words)
        if kind is None:
            skipped[toolchain_name(words[0])] += 1
            continue
        directory = placer.directory(invocation.directory)
        steps = [words]
        # Reading the arguments is most of the cost, and most lines say plainly what they are.
        if has_chains or "-c" not in words or not set(words).isdisjoint(kind.writes_nothing):
            arguments = placer.arguments(words, directory)
            if not kind.compiles(arguments):
                skipped[f"{toolchain_name(words[0])} (not a compile)"] += 1
                continue
            paths = [(a.use, (directory, joined(directory, a.value))) for a in arguments]
            if kind.takes_modules:
                made = (s for use, path in paths if use is Use.SOURCE for s in makers.get(path, ()))
                chain = [*dict.fromkeys(made), words]
                steps = chain if len(chain) <= MAX_STEPS else steps
            makers.update((path, steps) for use, path in paths if use is Use.OUTPUT)
        builds.append(BuildSpec(steps=[*map(list, steps)], literal=True))
        builds[-1].directory = directory
    return builds, skipped
