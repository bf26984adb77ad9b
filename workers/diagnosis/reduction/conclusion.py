"""Measures the reduced input in fresh runs, diagnoses it, and writes the user's folder."""

import shutil
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from bitcode.comparison import Comparison
from workers.audit.difference import numbered
from workers.diagnosis.bug_report import bug_report, markdown
from workers.diagnosis.bundle import read_bundle
from workers.diagnosis.diagnose import diagnose
from workers.diagnosis.experiment import Experiment, ExperimentError, TrialPair, open_experiment
from workers.diagnosis.reduction.candidate import CandidateBuild
from workers.diagnosis.reduction.folder import BUNDLE, IR_FILE, REPORT, as_sources, write_input
from workers.diagnosis.reduction.oracle import Oracle, ProblemKey
from workers.diagnosis.reduction.report import reduction_sections
from workers.diagnosis.reduction.search import MAX_RUNS as MAX_FRESH_RUNS
from workers.diagnosis.reduction.single_pass import SinglePass, isolate_pass
from workers.diagnosis.sampling import Sampler, disagreement, runs_to_clear
from workers.diagnosis.subject import Subject
from workers.model.reduction import MAX_SHOWN, ReducedSource, Reduction
from workers.model.request import MAX_RUNS, AuditOptions
from workers.model.results import BuildResult, Verdict
from workers.scratch import ScratchFolder

FRESH_RUNS = 20
DIAGNOSIS_SECONDS = 120
_UNFINISHED = "The search was stopped before its end, so a smaller input may exist."
_LOST = "The problem showed during the search, but in none of the fresh runs."


def conclude(
    found: Reduction,
    best: CandidateBuild,
    oracle: Oracle,
    subject: Subject,
    folder: Path,
    programs: Mapping[str, str],
) -> Reduction:
    """Completes `found`. The input is written first, so that it outlasts an interruption."""
    options = AuditOptions(
        runs=MAX_RUNS,
        vary=tuple(sorted(oracle.sides[1].variations)),
        same_process=oracle.sides[1].same_process,
        timeout=subject.options.timeout,
        root_at=best.root,
        ignore_outputs=subject.options.ignore_outputs,
    )
    with ScratchFolder() as held:
        scratch = held.path
        context = as_sources(best.files, subject.context.with_options(options), scratch)
        context = replace(context, artifacts=scratch / "artifacts")
        with (
            open_experiment(best.build(), context, options.timeout) as experiment,
            Sampler(experiment, oracle.sides) as sampler,
        ):
            found = _with_input(found, best, experiment)
            commands = [[programs.get(first, first), *rest] for first, *rest in found.commands]
            write_input(folder, best, commands, options)
            shown = _measure(experiment, sampler, oracle.problem)
            found.run_count, found.output_count = len(sampler.trials), len({*sampler.digests})
            if shown is None:
                found.notes.append(_LOST)
                _write_report(folder, markdown("A reduced input", reduction_sections(found, None)))
                return found
            pair, comparison = shown
            found.rate = round(disagreement(sampler.digests), 3)
            runs = min(runs_to_clear(sampler.digests), MAX_RUNS)
            write_input(folder, best, commands, options.model_copy(update={"runs": runs}))
            result = BuildResult(
                name=experiment.build.name,
                verdict=Verdict.NONDETERMINISTIC,
                comparison=numbered(comparison, 1, 2),
            )
            diagnosis = diagnose(experiment.build, result, context, options, DIAGNOSIS_SECONDS)
            found.first_pass, found.known = diagnosis.first_pass, diagnosis.known or []
            single = _single_pass(experiment, pair, oracle, found, folder)
        if diagnosis.bundle:
            shutil.copy(context.artifacts / diagnosis.bundle, folder / BUNDLE)
            manifest = read_bundle(folder / BUNDLE, scratch / "bundle")
            report = bug_report(manifest, diagnosis, comparison, reduction_sections(found, single))
        else:
            found.notes += diagnosis.notes
            report = markdown("A reduced input", reduction_sections(found, single))
    _write_report(folder, report)
    return found


def _with_input(found: Reduction, best: CandidateBuild, experiment: Experiment) -> Reduction:
    texts = {name: best.files[name][:MAX_SHOWN].decode(errors="replace") for name in best.texts}
    notes = [] if found.finished else [_UNFINISHED]
    if binary := [name for name in best.sources if name not in texts]:
        notes.append(f"Only text is reduced, so {', '.join(binary)} stayed whole.")
    changes = {
        "sources": [ReducedSource(path=name, text=text) for name, text in texts.items()],
        "commands": experiment.recipe.commands,
        "notes": notes,
    }
    return found.model_copy(update=changes)


def _measure(
    experiment: Experiment, sampler: Sampler, problem: ProblemKey
) -> tuple[TrialPair, Comparison] | None:
    """Makes fresh runs, and gives two of them that show the problem."""
    first = sampler.extend(FRESH_RUNS)[0]
    compared = {first.digest}
    for number in range(1, MAX_FRESH_RUNS):
        if (trial := sampler.extend(number + 1)[number]).digest not in compared:
            compared.add(trial.digest)
            if ProblemKey.of(comparison := experiment.compare(first, trial)) == problem:
                return TrialPair(first, trial), comparison
    return None


def _single_pass(
    experiment: Experiment, pair: TrialPair, oracle: Oracle, found: Reduction, folder: Path
) -> SinglePass | None:
    try:
        single = isolate_pass(experiment, pair, oracle.sides) if found.first_pass else None
    except ExperimentError as error:
        found.notes.append(f"The pass was not tried alone. {error}")
        return None
    if single:
        (folder / IR_FILE).write_bytes(single.ir.encode())
        found.pass_command = list(single.command)
    return single


def _write_report(folder: Path, text: str) -> None:
    (folder / REPORT).write_bytes(text.encode(errors="replace"))
