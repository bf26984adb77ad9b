"""Measures the reduced input in fresh runs, diagnoses it, and writes the folder and its report."""

import json
import shutil
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from bitcode.comparison import Comparison
from workers.audit.difference import numbered
from workers.diagnosis.bundle import REPORT, BugReport, ReportWriter, read_bundle
from workers.diagnosis.diagnose import diagnose
from workers.diagnosis.passes import find_pass
from workers.diagnosis.repeats import (
    Experiment,
    ExperimentError,
    Sampler,
    Sides,
    Subject,
    TrialPair,
    disagreement,
    open_experiment,
    runs_to_clear,
)
from workers.executors.workspace import is_program
from workers.model.conditions import DEFAULT_VARIATIONS
from workers.model.diagnosis import IR_FILE, MAX_SHOWN, ReducedSource, Reduction, SinglePass
from workers.model.notes import Note, NoteKind
from workers.model.request import MAX_RUNS, SOURCE_ROOT, AuditOptions, Build
from workers.model.results import BuildResult, Verdict
from workers.reduce.candidate import CandidateBuild, as_sources
from workers.reduce.oracle import Oracle, ProblemKey
from workers.reduce.search import MAX_RUNS as MAX_FRESH_RUNS
from workers.scratch import ScratchFolder
from workers.toolchains.registry import from_path
from workers.toolchains.toolchain import Toolchain

MANIFEST = "shaderaudit.toml"
BUNDLE = "bundle.zip"
FRESH_RUNS = 20
DIAGNOSIS_SECONDS = 120
_PASS_RUNS = 32


def conclude(
    found: Reduction,
    best: CandidateBuild,
    oracle: Oracle,
    subject: Subject,
    folder: Path,
    programs: Mapping[str, str],
    write_report: ReportWriter,
) -> Reduction:
    """Completes `found`. The input is written first, so that it outlasts an interruption."""
    options = AuditOptions(
        runs=MAX_RUNS,
        vary=tuple(sorted(oracle.sides[1].variations - DEFAULT_VARIATIONS)),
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
            found.vary, found.same_process = [*options.vary], options.same_process
            commands = [[programs.get(first, first), *rest] for first, *rest in found.commands]
            _write_input(folder, best, commands, options)
            shown = _measure(experiment, sampler, oracle.problem)
            found.run_count, found.output_count = len(sampler.trials), len({*sampler.digests})
            if shown is None:
                found.note_facts.append(Note(kind=NoteKind.PROBLEM_LOST))
                _write(folder / REPORT, write_report(BugReport(reduction=found)))
                return found
            pair, comparison = shown
            found.rate = round(disagreement(sampler.digests), 3)
            runs = min(runs_to_clear(sampler.digests), MAX_RUNS)
            _write_input(folder, best, commands, options.model_copy(update={"runs": runs}))
            result = BuildResult(
                name=experiment.build.name,
                verdict=Verdict.NONDETERMINISTIC,
                comparison=numbered(comparison, 1, 2),
            )
            diagnosis = diagnose(
                experiment.build, result, context, options, DIAGNOSIS_SECONDS, write_report
            )
            found.first_pass, found.known = diagnosis.first_pass, diagnosis.known or []
            single = _single_pass(experiment, pair, oracle, found, folder)
        if diagnosis.bundle:
            shutil.copy(context.artifacts / diagnosis.bundle, folder / BUNDLE)
            manifest = read_bundle(folder / BUNDLE, scratch / "bundle")
            report = BugReport(manifest, diagnosis, comparison, found, single)
        else:
            found.note_facts += diagnosis.note_facts
            report = BugReport(reduction=found, single_pass=single)
    _write(folder / REPORT, write_report(report))
    return found


def _with_input(found: Reduction, best: CandidateBuild, experiment: Experiment) -> Reduction:
    texts = {name: best.files[name][:MAX_SHOWN].decode(errors="replace") for name in best.texts}
    notes = [] if found.finished else [Note(kind=NoteKind.SEARCH_UNFINISHED)]
    if binary := [name for name in best.sources if name not in texts]:
        notes.append(Note(kind=NoteKind.BINARY_FILES_KEPT, names=tuple(binary)))
    changes = {
        "sources": [ReducedSource(path=name, text=text) for name, text in texts.items()],
        "commands": experiment.recipe.commands,
        "note_facts": notes,
    }
    return found.model_copy(update=changes)


def _measure(
    experiment: Experiment, sampler: Sampler, problem: ProblemKey
) -> tuple[TrialPair, Comparison] | None:
    """Makes fresh runs, and gives two of them that show the problem."""
    first = sampler.extend(FRESH_RUNS)[0]
    compared = {first.digest}
    for trial in sampler.one_by_one(MAX_FRESH_RUNS):
        if trial.digest not in compared:
            compared.add(trial.digest)
            if ProblemKey.of(comparison := experiment.compare(first, trial)) == problem:
                return TrialPair(first, trial), comparison
    return None


def _single_pass(
    experiment: Experiment, pair: TrialPair, oracle: Oracle, found: Reduction, folder: Path
) -> SinglePass | None:
    try:
        single = _isolate_pass(experiment, pair, oracle.sides) if found.first_pass else None
    except ExperimentError as error:
        found.note_facts.append(Note(kind=NoteKind.PASS_NOT_ISOLATED, reason=str(error)))
        return None
    if single:
        (folder / IR_FILE).write_bytes(single.ir.encode())
        found.pass_command = list(single.command)
    return single


def _isolate_pass(experiment: Experiment, pair: TrialPair, sides: Sides) -> SinglePass | None:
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
        note = Note(kind=NoteKind.NO_PASS_RUNNER, subject=family.pass_runner)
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
            sampler.extend(_PASS_RUNS, until_it_differs=True)
            if sampler.differs:
                sampler.extend(_PASS_RUNS // 2)
                return replace(single, command=command, rate=disagreement(sampler.digests))
            note = Note(kind=NoteKind.PASS_STEADY_ALONE, numbers=(_PASS_RUNS,))
            return replace(single, note=note)
    return replace(single, note=Note(kind=NoteKind.PASS_RUNNER_FAILED, subject=runner.name))


def _runners(experiment: Experiment, path: Path) -> Iterator[Toolchain]:
    """Prefers a name by which the user knows it, and of those the one that has its release."""
    if path.is_file():
        known = experiment.context.toolchains.values()
        same = [each for each in known if not each.image and each.path.resolve() == path.resolve()]
        yield from sorted(same, key=lambda each: -len(each.name))
        yield from_path(path.name, path)


def _write_input(
    folder: Path,
    candidate: CandidateBuild,
    commands: Sequence[Sequence[str]],
    options: AuditOptions,
) -> None:
    """Writes its files, and a manifest with which `shaderaudit check` shows the problem there."""
    (folder / candidate.directory).mkdir(parents=True, exist_ok=True)
    for name, data in candidate.files.items():
        (folder / name.rpartition("/")[0]).mkdir(parents=True, exist_ok=True)
        if not name.endswith("/"):
            (folder / name).write_bytes(data)
            if is_program(data):
                (folder / name).chmod(0o755)
    lines = _manifest(candidate, commands, options)
    _write(folder / MANIFEST, "".join(f"{line}\n" for line in lines))


def _write(path: Path, text: str) -> None:
    path.write_bytes(text.encode(errors="replace"))


def _manifest(
    candidate: CandidateBuild, commands: Sequence[Sequence[str]], options: AuditOptions
) -> Iterator[str]:
    yield "# In this folder, `shaderaudit check` shows the problem."
    yield from _pairs(
        runs=options.runs,
        vary=options.vary,
        same_process=options.same_process,
        root_at=options.root_at != SOURCE_ROOT and options.root_at,
        ignore_outputs=options.ignore_outputs,
    )
    yield "\n[[builds]]"
    yield from _pairs(
        command=len(commands) == 1 and commands[0],
        steps=len(commands) > 1 and commands,
        directory=candidate.directory != "." and candidate.directory,
        literal=any("{" in word for words in commands for word in words),
    )
    if candidate.env:
        yield "\n[builds.env]"
        yield from (f"{_toml(name)} = {_toml(value)}" for name, value in candidate.env.items())


def _pairs(**keys: object) -> Iterator[str]:
    return (f"{key} = {_toml(value)}" for key, value in keys.items() if value)


def _toml(value: object) -> str:
    """JSON's strings, numbers, booleans and arrays are TOML's too."""
    return json.dumps(value, ensure_ascii=False)
