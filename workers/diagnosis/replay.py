"""Builds both sides of a bundle again and, if they do not come back, tries many other heaps."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import islice
from pathlib import Path

from workers.diagnosis.bundle import BundleError, Manifest, open_bundle
from workers.diagnosis.repeats import (
    Experiment,
    Sampler,
    Trial,
    check_sides,
    layouts,
    open_experiment,
)
from workers.executors.executor import Executor
from workers.model.conditions import Conditions
from workers.model.diagnosis import REPLAY_RUNS, Replay
from workers.model.notes import Note, NoteKind
from workers.scratch import ScratchFolder
from workers.toolchains.toolchain import Toolchain

_SIDE_B_LAYOUT_OFFSET = 100_000


def replay(
    path: Path,
    toolchains: Mapping[str, Toolchain],
    executor: Executor,
    *,
    candidate: Toolchain | None = None,
    runs: int = REPLAY_RUNS,
    parallel: int = 1,
) -> Replay:
    """Runs a bundle's build again, and says whether it still differs.

    `candidate` takes the place of the toolchain whose outputs differed.
    """
    with ScratchFolder() as scratch:
        subject, manifest = open_bundle(path, scratch.path, toolchains, executor, candidate)
        context = replace(subject.context, parallel=parallel)
        with (
            open_experiment(subject.build, context, manifest.timeout) as experiment,
            Sampler(experiment, _conditions(manifest)) as sampler,
        ):
            return _replay(sampler, manifest, runs)


def _conditions(manifest: Manifest) -> Iterator[Conditions]:
    """Yields those of the bundle's two runs, and then each side in turn on heaps of its own."""
    a, b = manifest.a.conditions(), manifest.b.conditions()
    yield from (a, b)
    for pair in zip(layouts(a), islice(layouts(b), _SIDE_B_LAYOUT_OFFSET, None), strict=True):
        yield from pair


def _replay(sampler: Sampler, manifest: Manifest, most: int) -> Replay:
    experiment = sampler.experiment
    identities = list(dict.fromkeys(t.identity() for t in experiment.recipe.toolchains))
    same_tools = {t.digest for t in identities} == {t.digest for t in manifest.toolchains}
    recorded = manifest.a.digest, manifest.b.digest
    trials: list[Trial] = []
    seen: dict[str | None, Trial] = {}
    for trial in sampler.one_by_one(most):
        trials.append(trial)
        seen.setdefault(trial.digest, trial)
        if len(trials) > 1 and seen.keys() == {None} and None not in recorded:
            break
        # Only the same compiler can be expected to give the very same outputs, on some heap.
        if seen.keys() >= {*recorded} or (len(seen) > 1 and not (same_tools and manifest.pinned)):
            break
    if seen.keys() == {None}:
        attempt = trials[0].attempt
        raise BundleError(
            f"the build does not compile: {attempt.reason}\n{attempt.run.log}".strip()
        )
    differs = len(seen) > 1
    exact = differs and seen.keys() >= {*recorded}
    if not differs:
        check_sides(experiment, (manifest.a.conditions(), manifest.b.conditions()))
    shown = [seen[digest] for digest in recorded] if exact else [*seen.values(), *trials[1:]][:2]
    first_time = exact and len(trials) == 2
    return Replay(
        name=manifest.name,
        differs=differs,
        exact=exact,
        run_count=len(trials),
        toolchains=identities,
        runs=[trial.attempt.run for trial in shown],
        comparison=experiment.compare(*shown) if differs else None,
        note_facts=[] if first_time else list(_unlike_the_bundle(experiment, manifest, same_tools)),
    )


def _unlike_the_bundle(
    experiment: Experiment, manifest: Manifest, same_tools: bool
) -> Iterator[Note]:
    """Says why the two runs may not give the outputs that the bundle holds."""
    executor = experiment.context.executor
    if not same_tools:
        made = tuple(f"{t.name} {t.version} [{t.digest[:12]}]" for t in manifest.toolchains)
        yield Note(kind=NoteKind.OTHER_TOOLCHAINS, names=made)
    if manifest.a.seed is None or not manifest.pinned:
        return
    if not executor.seeds_repeat():
        yield Note(kind=NoteKind.SEEDS_NOT_APPLIED)
    elif (
        same_tools and executor.heap_context(experiment.recipe.toolchains) != manifest.heap_context
    ):
        yield Note(kind=NoteKind.OTHER_HEAPS)
