"""Picks the compiles out of all that a build system ran, and makes builds of them."""

from collections import Counter
from collections.abc import Iterable

from app.inputs.placement import Placer
from app.inputs.shell import Invocation, joined
from app.spec.document import MAX_STEPS, BuildSpec
from app.spec.names import SOURCE_NAME
from workers.commands.grammar import Argument, Use
from workers.commands.words import Family, family, toolchain_name

_Steps = list[tuple[str, ...]]

_TAKE_MODULES = (Family.LLVM_LINK, Family.OPT)
_SCANS = frozenset(("-M", "-MM", "-fsyntax-only", "-dumpbin"))


def pick_compiles(
    invocations: Iterable[Invocation], placer: Placer
) -> tuple[list[BuildSpec], Counter[str]]:
    """The builds, and how many commands of each other program were skipped.

    `llvm-link` and `opt` get the commands that made their inputs as earlier steps, so that those
    inputs need not exist yet.
    """
    commands = [(invocation, family(invocation.words[0])) for invocation in invocations]
    has_chains = any(kind in _TAKE_MODULES for _, kind in commands)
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
        if has_chains or not _plainly_compiles(words):
            arguments = placer.arguments(words, directory)
            if not _compiles(kind, arguments):
                skipped[f"{toolchain_name(words[0])} (not a compile)"] += 1
                continue
            paths = [(a.use, (directory, joined(directory, a.value))) for a in arguments]
            if kind in _TAKE_MODULES:
                made = (s for use, path in paths if use is Use.SOURCE for s in makers.get(path, ()))
                chain = [*dict.fromkeys(made), words]
                steps = chain if len(chain) <= MAX_STEPS else steps
            makers.update((path, steps) for use, path in paths if use is Use.OUTPUT)
        builds.append(BuildSpec(steps=[*map(list, steps)], literal=True))
        builds[-1].directory = directory
    return builds, skipped


def _plainly_compiles(words: tuple[str, ...]) -> bool:
    return "-c" in words and _SCANS.isdisjoint(words)


def _compiles(kind: Family, arguments: list[Argument]) -> bool:
    """False for a link, a dependency scan, a disassembly or `--version`."""
    sources = [argument.value for argument in arguments if argument.use is Use.SOURCE]
    options = {argument.option for argument in arguments}
    stops_early = options & {"-c", "-S", "-E"} or any(map(SOURCE_NAME.search, sources))
    links = kind is Family.CLANG and not stops_early
    return bool(sources) and not links and _SCANS.isdisjoint(options)
