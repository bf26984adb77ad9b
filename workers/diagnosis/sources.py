"""Finds the sources that a build reads, so that a bundle discloses nothing else."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from workers.commands.words import moved, under_root
from workers.compilers.family import DeclaredOutput
from workers.diagnosis.repeats import Experiment
from workers.executors.executor import Recipe
from workers.model.conditions import Conditions
from workers.model.reads import ReadKind, is_of_the_machine
from workers.model.request import SOURCE_ROOT
from workers.model.roles import Role

_DEPFILE = "shaderaudit-reads.d"
_MAX_BYTES = 16 << 20
_PLAIN = Conditions()


class SourcesRead(NamedTuple):
    """Names are from the source root. A folder ends in `/`."""

    names: list[str]
    only_listed: Sequence[str] = ()
    """The entries of folders that the build lists. It needs their names, but not their contents."""


def sources_read(experiment: Experiment, sides: Iterable[Conditions] = (_PLAIN,)) -> SourcesRead:
    """Watches a run under each of these conditions or, where it cannot, asks the compiler."""
    reads: set[str] = set()
    for conditions in sides:
        if (watched := experiment.run(conditions, watch=True).attempt.reads) is None:
            return SourcesRead(_named_and_listed(experiment))
        reads.update(read for read in watched if not is_of_the_machine(read))
    recipe, root = experiment.recipe, experiment.context.sources
    places = {recipe.directory, *(read.partition(":")[2] for read in reads)}
    listed = (read.partition(":")[2] for read in reads if read.startswith(ReadKind.LIST))
    folders = [root / name for name in listed if (root / name).is_dir()]
    entries = {entry.relative_to(root).as_posix() for f in folders for entry in f.iterdir()}
    hidden = _older_outputs(recipe)
    return SourcesRead(_present(root, places - hidden), _present(root, entries - places - hidden))


def _older_outputs(recipe: Recipe) -> set[str | None]:
    """Gives the outputs that no step reads before they are written, which a run does not see."""
    written, read_first = set[str | None](), set[str | None]()
    for step in recipe.steps:
        read_first |= {under_root(path, recipe.directory) for path in step.inputs} - written
        written |= {under_root(o.path, recipe.directory) for o in step.outputs if not o.is_folder}
    return written - read_first


def _present(root: Path, names: Iterable[str | None]) -> list[str]:
    # On Windows, one file may be named in several letter cases.
    paths = {os.path.normcase(n): (n, root / n) for n in filter(None, names) if n != "."}
    return sorted(
        f"{name}/" if path.is_dir() and not path.is_symlink() else name
        for name, path in paths.values()
        if os.path.lexists(path)
    )


def _named_and_listed(experiment: Experiment) -> list[str]:
    """Gives the files that the commands name, and those that the compiler says that it reads."""
    recipe, root = experiment.recipe, experiment.context.sources
    seen_at = experiment.context.executor.root(Conditions(), recipe.key, recipe.root)
    names: set[str | None] = {recipe.directory}
    for index, step in enumerate(recipe.steps):
        # As in -fxray-attr-list=FILE.
        mentioned = (word.partition("=")[2] for word in step.words if word.startswith("-f"))
        for path in (*step.inputs, *mentioned, *step.include_dirs, *_listed(experiment, index)):
            path = moved(path.replace(os.sep, "/"), seen_at, SOURCE_ROOT)
            names.update(under_root(each, recipe.directory) for each in _with_detours(path))
    return _present(root, names - _older_outputs(recipe))


def _with_detours(path: str) -> Iterator[str]:
    """Yields a path and each folder that it leaves by `..`, since `a/../b` needs `a` to exist."""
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
    options = experiment.context.options.model_copy(update={"ignore_outputs": ()})
    experiment = replace(experiment, context=experiment.context.with_options(options))
    attempt = replace(experiment, recipe=recipe).run(Conditions()).attempt
    lists = [attempt.files[o.label] for o in attempt.run.outputs if o.path.endswith(_DEPFILE)]
    if not lists or lists[0].size > _MAX_BYTES:  # Nothing is listed for bitcode.
        return []
    text = lists[0].read().decode(errors="surrogateescape").partition(": ")[2]
    return family.listed_files(text)
