"""Finds the sources that a build reads, so that a bundle discloses nothing else."""

import os
import posixpath
import re
from collections.abc import Iterator
from dataclasses import replace

from workers.commands.words import moved, under_root
from workers.compilers.family import DeclaredOutput
from workers.diagnosis.experiment import Experiment
from workers.model.conditions import Conditions
from workers.model.request import SOURCE_ROOT
from workers.model.roles import Role

_DEPFILE = "shaderaudit-reads.d"
_MAX_BYTES = 16 << 20


def sources_read(experiment: Experiment) -> list[str]:
    """Lists the files that the build reads, from the source root.

    A folder, which a path only passes through, ends in `/`.
    """
    recipe, root = experiment.recipe, experiment.context.sources
    seen_at = experiment.context.executor.root(Conditions(), recipe.key, recipe.root)
    files: dict[str, str] = {}  # On Windows, one file may be named in several letter cases.
    folders = {recipe.directory}
    written: set[str | None] = set()
    for index, step in enumerate(recipe.steps):
        # As in -fxray-attr-list=FILE.
        mentioned = (word.partition("=")[2] for word in step.words if word.startswith("-f"))
        for path in (*step.inputs, *mentioned, *step.include_dirs, *_listed(experiment, index)):
            path = moved(path.replace(os.sep, "/"), seen_at, SOURCE_ROOT)
            name = under_root(path, recipe.directory)
            if name and name not in written:
                files.setdefault(os.path.normcase(name), name)
                folders.update(filter(None, (under_root(p, recipe.directory) for p in _way(path))))
        written.update(under_root(output.path, recipe.directory) for output in step.outputs)
    return [
        *sorted(name for name in files.values() if posixpath.isfile(root / name)),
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
    step, family = recipe.steps[index], recipe.steps[index].family
    if not (flags := family.listing_flags(_DEPFILE)):
        return []
    listing = replace(
        step,
        words=(*step.words, *flags),
        outputs=(
            DeclaredOutput(Role.OBJECT, _DEPFILE),
            *(output._replace(optional=True) for output in step.outputs),
        ),
    )
    steps = (*recipe.steps[:index], listing)
    recipe = replace(recipe, steps=steps, toolchains=recipe.toolchains[: index + 1])
    experiment = replace(experiment, context=replace(experiment.context, ignore_outputs=()))
    attempt = replace(experiment, recipe=recipe).run(Conditions()).attempt
    lists = [attempt.files[o.label] for o in attempt.run.outputs if o.path.endswith(_DEPFILE)]
    if not lists or lists[0].size > _MAX_BYTES:  # Nothing is listed for bitcode.
        return []
    text = lists[0].read().decode(errors="surrogateescape").partition(": ")[2]
    return family.listed_files(text)
