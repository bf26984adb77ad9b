"""A build that is to be replayed, reduced or bisected, from a bundle or from a command."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from workers.audit.recipe import JobContext
from workers.diagnosis.bundle import SOURCES, BundleError, Manifest, read_bundle
from workers.diagnosis.experiment import Experiment, ExperimentError
from workers.executors.executor import Executor
from workers.model.conditions import Conditions, Factor, second_run
from workers.model.request import AuditOptions, Build
from workers.toolchains.toolchain import Toolchain

Sides = tuple[Conditions, Conditions]
"""The conditions under which runs take turns."""


@dataclass(frozen=True)
class Subject:
    build: Build
    context: JobContext
    options: AuditOptions
    step: int = 1
    """The step whose compiler is suspected."""
    sides: Sides | None = None
    """Those under which it differs, if a diagnosis has found them."""

    def audit_sides(self) -> Sides:
        """Gives the conditions that an audit with these options takes turns with."""
        second = second_run(self.options.vary, same_process=self.options.same_process)
        # What the user named stays, so that `check_sides` refuses if it cannot be applied.
        lacking = self.context.executor.obstacles(second.variations.difference(self.options.vary))
        return Conditions(), replace(second, variations=second.variations.difference(lacking))

    def with_toolchain(self, toolchain: Toolchain) -> "Subject":
        """Puts another compiler in the place of the suspected one."""
        toolchains = {**self.context.toolchains, self.build.steps[self.step - 1][0]: toolchain}
        return replace(self, context=replace(self.context, toolchains=toolchains))


def open_bundle(
    path: Path,
    scratch: Path,
    toolchains: Mapping[str, Toolchain],
    executor: Executor,
    candidate: Toolchain | None = None,
) -> tuple[Subject, Manifest]:
    """Unpacks it under `scratch`. `candidate` takes the place of the toolchain that differed."""
    manifest = read_bundle(path, folder := scratch / "bundle")
    suspect = manifest.steps[manifest.step - 1][0]
    if not candidate and suspect not in toolchains:
        versions = [t.version for t in manifest.toolchains if t.name == suspect]
        raise BundleError(
            f"the bundle needs {' '.join([suspect, *versions])[:300]}, which is none of "
            f"{', '.join(toolchains)}: name a compiler with --toolchain"
        )
    steps = tuple(map(tuple, manifest.steps))
    build = Build(
        name=manifest.name,
        steps=steps,
        directory=manifest.directory,
        env=manifest.env,
        recorded=manifest.recorded,
        written_at=manifest.written_at,
    )
    options = AuditOptions.model_construct(
        timeout=manifest.timeout, root_at=manifest.root_at, ignore_outputs=manifest.ignore_outputs
    )
    context = JobContext(folder / SOURCES, manifest.tree, toolchains, executor, scratch)
    sides = sides_for(manifest.factors, manifest.a.conditions(), manifest.b.conditions())
    subject = Subject(build, context.with_options(options), options, manifest.step, sides)
    return subject.with_toolchain(candidate) if candidate else subject, manifest


def sides_for(factors: Sequence[Factor], a: Conditions, b: Conditions) -> Sides:
    """Gives sides from two runs that differed, without their seeds, which an edit makes void."""
    if factors and Factor.HEAP not in factors:
        return replace(a, seed=None), replace(b, seed=None)
    base = Conditions(pinned_clock=Factor.TIME in factors, pinned_files=len(factors) > 1)
    return base, replace(base, other_allocator=True)


def check_sides(experiment: Experiment, sides: Sides) -> None:
    """Raises ExperimentError if this machine cannot apply the sides' conditions.

    Agreement proves nothing if what the output depends on could not be varied.
    """
    for variation in sorted(sides[0].variations | sides[1].variations):
        if reason := experiment.context.executor.obstacle(variation):
            raise ExperimentError(
                f"the runs must vary `{variation}`, which cannot be done: {reason}"
            )
    if sides[1].same_process and not any(t.library for t in experiment.recipe.toolchains):
        raise ExperimentError("compiling twice in one process needs the compiler's library")
