"""Takes the IR from before the pass that was named, and tries that pass on it alone."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from workers.diagnosis.experiment import Experiment, TrialPair, open_experiment
from workers.diagnosis.passes import find_pass
from workers.diagnosis.reduction.folder import IR_FILE, as_sources
from workers.diagnosis.sampling import Sampler, disagreement
from workers.diagnosis.subject import Sides
from workers.model.request import Build
from workers.toolchains.registry import from_path
from workers.toolchains.toolchain import Toolchain

RUNS = 32


@dataclass(frozen=True)
class SinglePass:
    name: str
    ir: str
    command: tuple[str, ...] = ()
    """Empty unless it gave different outputs."""
    rate: float = 0
    note: str = ""


def isolate_pass(experiment: Experiment, pair: TrialPair, sides: Sides) -> SinglePass | None:
    """Gives nothing for a compiler whose passes cannot be run alone, or if none is to blame."""
    toolchain = experiment.recipe.toolchains[pair.step - 1]
    family = experiment.recipe.steps[pair.step - 1].family
    if not family.module_dump_flags:
        return None
    found = find_pass(experiment, pair, family.module_dump_flags)
    if not found.name or not found.before:
        return None
    single = SinglePass(found.name, "".join(f"{line}\n" for line in found.before))
    runner = next(_runners(experiment, toolchain.path.with_name(family.pass_runner)), None)
    if runner is None:
        note = f"It was not run alone, since there is no {family.pass_runner} beside the compiler."
        return replace(single, note=note)
    context = as_sources({IR_FILE: single.ir.encode()}, experiment.context, experiment.scratch)
    context = replace(context, toolchains={runner.name: runner})
    for flags in runner.family.single_pass_flags(found.name):
        command = (runner.name, *flags, IR_FILE, "-o", "after-pass.ll")
        with (
            open_experiment(
                Build(name=IR_FILE, steps=(command,)), context, experiment.timeout
            ) as alone,
            Sampler(alone, sides) as sampler,
        ):
            if not sampler.extend(1)[0].digest:
                continue
            sampler.extend(RUNS, until_it_differs=True)
            if sampler.differs:
                sampler.extend(RUNS // 2)
                return replace(single, command=command, rate=disagreement(sampler.digests))
            note = (
                f"Run alone on this IR, it gave one output in {RUNS} runs. It may need what "
                "earlier passes leave outside the IR, such as the order of uses."
            )
            return replace(single, note=note)
    return replace(single, note=f"{runner.name} could not run it alone.")


def _runners(experiment: Experiment, path: Path) -> Iterator[Toolchain]:
    """Prefers a name by which the user knows it, and of those the one that has its release."""
    if path.is_file():
        known = experiment.context.toolchains.values()
        same = [each for each in known if not each.image and each.path.resolve() == path.resolve()]
        yield from sorted(same, key=lambda each: -len(each.name))
        yield from_path(path.name, path)
