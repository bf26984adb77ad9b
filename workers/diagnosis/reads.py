"""Finds the sources that a build reads, so that a bundle discloses nothing else."""

import posixpath
import re
from collections.abc import Iterator
from dataclasses import replace

from workers.commands.paths import SOURCE_ROOT, under_root
from workers.commands.step import DeclaredOutput
from workers.commands.words import Family
from workers.diagnosis.experiment import Experiment
from workers.executors.linux.conditions import Conditions
from workers.executors.linux.session import folder_prefix

_DEPFILE = "shaderaudit-reads.d"
# With these, each compiler writes the list and nothing else.
_LISTING_FLAGS = {
    Family.DXC: ("-MF", _DEPFILE),
    Family.CLANG: ("-M", "-MF", _DEPFILE, "-o", "/dev/null", "-w", "-Qunused-arguments"),
}
_MAX_BYTES = 16 << 20
_MAKE_WORD = re.compile(r"(?:\\[ #]|\S)+")


def sources_read(experiment: Experiment) -> list[str]:
    """From the source root. A folder, which a path only passes through, ends in `/`."""
    recipe, root = experiment.recipe, experiment.context.sources
    prefix = folder_prefix(experiment.context.executor, recipe.key)
    files: set[str] = set()
    folders = {recipe.directory}
    written: set[str | None] = set()
    for index, step in enumerate(recipe.steps):
        # As in -fxray-attr-list=FILE.
        mentioned = (word.partition("=")[2] for word in step.words if word.startswith("-f"))
        for path in (*step.inputs, *mentioned, *step.include_dirs, *_listed(experiment, index)):
            if path.startswith(prefix + SOURCE_ROOT):
                path = path.removeprefix(prefix)
            name = under_root(path, recipe.directory)
            if name and name not in written:
                files.add(name)
                folders.update(filter(None, (under_root(p, recipe.directory) for p in _way(path))))
        written.update(under_root(output.path, recipe.directory) for output in step.outputs)
    return [
        *sorted(name for name in files if posixpath.isfile(root / name)),
        *sorted(f"{name}/" for name in folders - {"."} if posixpath.isdir(root / name)),
    ]


def _way(path: str) -> Iterator[str]:
    """`a/../b` is found only if `a` exists, and `-I b` is warned of unless `b` does."""
    yield path
    for found in re.finditer(r"/\.\.(?=/|$)", path):
        yield path[: found.start()]


def _listed(experiment: Experiment, index: int) -> list[str]:
    """What the compiler of one step says that it reads, once the steps before it have run."""
    recipe = experiment.recipe
    step, family = recipe.steps[index], recipe.toolchains[index].family
    if family not in _LISTING_FLAGS:
        return []
    listing = replace(
        step,
        words=(*step.words, *_LISTING_FLAGS[family]),
        outputs=(DeclaredOutput("object", _DEPFILE),),
    )
    steps = (*recipe.steps[:index], listing)
    recipe = replace(recipe, steps=steps, toolchains=recipe.toolchains[: index + 1])
    files = list(replace(experiment, recipe=recipe).run(Conditions()).attempt.files.values())
    if not files or files[-1].size > _MAX_BYTES:  # clang lists nothing for bitcode.
        return []
    text = files[-1].read().decode(errors="surrogateescape").partition(": ")[2]
    if family is Family.DXC:  # One to a line, and nothing is escaped.
        return [line.strip() for line in text.split(" \\\n")]
    words = _MAKE_WORD.findall(text.replace("\\\n", " "))
    return [re.sub(r"\\([ #])|\$(\$)", r"\1\2", word) for word in words]
