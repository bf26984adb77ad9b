"""The job of `rebuild`: takes a whole build to a report, with the cause of each fault."""

import io
import os
import shutil
import tempfile
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import redirect_stderr, suppress
from functools import partial
from pathlib import Path

import bitcode
from app.client.local import LocalJob, report_of, set_up
from app.client.outputs import ReportSpool
from app.client.progress import Progress
from app.inputs.catalog import Catalog, compiler_behind, local_toolchains
from app.inputs.job import Overrides, make_job
from app.inputs.reading import InputOptions
from app.inputs.recorded import action_names
from app.inputs.shipped import gather_shipped
from app.inputs.spec.document import JobOptions
from app.inputs.subsets import SkipPatterns
from app.model.report import BuildReport, Report
from app.model.scope import MAX_SKIPPED, Coverage, SkippedCommand
from app.recording.manifest import plain_compile
from app.recording.variables import VariableRule
from workers.audit.finished import compare_with_shipped
from workers.audit.parser import Parser
from workers.compilers.known_faults import resembles
from workers.diagnosis.remedies import remedies
from workers.errors import TroubleError
from workers.executors.choose import usable_cpus
from workers.model.conditions import Factor
from workers.model.diagnosis import Diagnosis, DiagnosisState
from workers.model.notes import Note, NoteKind
from workers.model.request import Build
from workers.rebuild.factors import FactorTrials
from workers.rebuild.results import RebuildOutcome, ResultMaker
from workers.rebuild.runs import BuildRunner
from workers.rebuild.sandbox import Machine
from workers.rebuild.whole_build import Fault, WholeBuild

_RUNS_ALONE = 8
"""How often a compile is run alone, for its fault to show again."""


class RebuildJob:
    def __init__(
        self,
        options: JobOptions,
        machine: Machine,
        scratch: Path,
        parallel: int | None,
        stop: threading.Event,
    ) -> None:
        self._options, self._scratch, self._stop = options, scratch, stop
        self._parallel, self._progress = parallel or usable_cpus(), Progress()
        runner = BuildRunner(machine, self._parallel)
        self._build = WholeBuild(runner, options, self._progress)
        self._artifacts = scratch / "found"
        self._outcome = RebuildOutcome()
        self._variables = VariableRule(os.environ)
        self._left: dict[str | None, Path] = {}

    def report(
        self, command: Sequence[str], ships: list[str], shipped: Path | None, spool: ReportSpool
    ) -> Report:
        build, options = self._build, self._options
        coverage = Coverage(runs=options.runs, files=0, ships=ships)
        build.ships = coverage.is_final if ships else None
        with self._progress:
            build.run(command)
            paths, records = build.files()
            coverage = coverage.model_copy(update={"files": len(paths), "records": records})
            for pattern in ships:
                alone = coverage.model_copy(update={"ships": [pattern]})
                if not any(alone.is_final(build.relative(path)) for path in paths):
                    raise TroubleError(f"--ships {pattern}: the build leaves no such file")
            namer = partial(action_names, root=Path(build.root), catalog=Catalog(local_toolchains))
            maker = ResultMaker(build, self._artifacts, namer)
            outcome = self._outcome = maker.outcome(paths, self._rules_out)
            self._left = {v.digest: build.runs[0].file(v) for v in build.runs[0].left.values()}
            if shipped:
                self._compare_with(shipped)
            masked = self._variables.masked
            for result in outcome.results:
                result.commands = [*map(masked, result.commands)]
            unrepeated = [SkippedCommand.of(masked(w), why) for w, why in outcome.unrepeated]
            options.unrepeatable = unrepeated[:MAX_SKIPPED]
            options.unrepeatable_count, options.ruled_out = len(unrepeated), outcome.ruled_out
            options.coverage = coverage
            return report_of(outcome.results, options, self._diagnose, spool, self._progress)

    def fetch(self, digest: str, target: Path) -> bool:
        """Copies an output or a bundle."""
        found = [self._artifacts / digest, *filter(None, [self._left.get(digest)])]
        return any(file.exists() and shutil.copyfile(file, target) for file in found)

    def _compare_with(self, release: Path) -> None:
        root, gathered = Path(self._build.root), self._scratch / "shipped"
        finals = [
            (result, {o.path: self._left[o.digest] for o in result.runs[0].outputs if o.final})
            for result in self._outcome.results
        ]
        paths = {path for _, files in finals for path in files}
        gather_shipped(paths, root, None if release == root else release, gathered)
        with Parser() as parser:
            for result, files in finals:
                if files:
                    compare_with_shipped(
                        result, files, gathered, parser, self._artifacts, sources=root
                    )

    def _rules_out(self, name: str, words: list[str]) -> bool:
        patterns = SkipPatterns(self._options.policy.skip)
        is_named = not patterns.without([Build(name=name, steps=(tuple(words),))])
        return is_named or patterns.covers(SkippedCommand.of(words, "ruled out"))

    def _diagnose(self, report: BuildReport, seconds: float) -> Diagnosis:
        """A compile is diagnosed as `check` does it. Any other action is repeated where it ran."""
        fault, deadline = self._outcome.faults[report.name], time.monotonic() + seconds
        assert report.comparison
        found = self._of_compile(fault, seconds / 2)
        if found and found.factors:
            return found
        found = Diagnosis(state=DiagnosisState.DONE)
        varied = fault.inquiry.other.conditions
        trials = FactorTrials(self._build.runner, fault.run, varied, deadline - time.monotonic())
        try:
            found.factors = trials.factors(fault.suspect, report.comparison)
        except TimeoutError:
            found.note_facts.append(Note(kind=NoteKind.REPEATS_TIMED_OUT))
            found.timed_out = True
        if fault.suspect.words_vary:
            queries = map(self._variables.masked, trials.sources_of_words)
            sources = tuple(map(" ".join, queries))
            found.note_facts.append(Note(kind=NoteKind.WORDS_VARY, names=sources))
        inner = Factor.HEAP in found.factors and self._of_shader(fault, deadline - time.monotonic())
        if inner and inner.factors:
            return inner
        if found.factors:
            found.known = list(resembles(report.comparison, found.factors, None))
            commands = [*fault.suspect.action.commands, *trials.sources_of_words]
            found.remedies = remedies(
                found.factors,
                commands,
                report.comparison,
                root=self._build.root,
                words_vary=fault.suspect.words_vary,
            )
        return found

    def _of_compile(self, fault: Fault, seconds: float) -> Diagnosis | None:
        """Audits a compile alone, on a copy of the files that it read."""
        action, catalog, root = fault.suspect.action, Catalog(local_toolchains), self._build.root
        step, *more = action.steps
        words = [compiler_behind(step.program), *step.words[1:]]
        compile = plain_compile(words, step.directory, step.environment, catalog)
        is_inside = f"{step.directory}/".startswith(f"{root}/")
        if not (compile and is_inside) or more or step.redirects or fault.suspect.words_vary:
            return None
        if self._variables.secret_in([*words, *compile.env.values()]):
            return None  # A bundle would hold it.
        copy = Path(tempfile.mkdtemp(dir=self._scratch))
        (directory := copy / self._build.relative(step.directory)).mkdir(
            parents=True, exist_ok=True
        )
        for version in action.inputs():
            if version.path.startswith(f"{root}/") and version.link is None:
                (place := copy / self._build.relative(version.path)).parent.mkdir(
                    parents=True, exist_ok=True
                )
                with suppress(OSError):
                    shutil.copy(fault.run.file(version), place)
        given = InputOptions(
            command=words,
            root=copy,
            directory=directory,
            recorded_root=root,
            catalog=catalog,
            is_local=True,
        )
        return self._audited_alone(given, compile.env, seconds)

    def _of_shader(self, fault: Fault, seconds: float) -> Diagnosis | None:
        """Audits the compile of a shader that differs in a pack, from its embedded source."""
        if not (shader := next(_differing_shaders(fault), None)):
            return None
        (file := Path(tempfile.mkdtemp(dir=self._scratch), "shader")).write_bytes(shader)
        given = InputOptions(file=file, catalog=Catalog(local_toolchains), is_local=True)
        return self._audited_alone(given, {}, seconds)

    def _audited_alone(
        self, given: InputOptions, env: Mapping[str, str], seconds: float
    ) -> Diagnosis | None:
        keys = {"runs": _RUNS_ALONE, "diagnosis_seconds": max(1, int(seconds))}
        keys["timeout"] = self._options.timeout
        scratch = Path(tempfile.mkdtemp(dir=self._scratch))
        # Its progress would read like that of a second job.
        quiet = redirect_stderr(io.StringIO())
        with suppress(TroubleError), quiet, (scratch / "builds").open("w+b") as file:
            job = make_job(
                given, Overrides({**keys, "vary": self._options.vary}, env=env), is_local=True
            )
            context = set_up(job, scratch, self._parallel, self._stop)
            report = LocalJob(job, context, ReportSpool(file), Progress()).run()
            for build in report.builds():
                if (found := build.diagnosis) and found.bundle:
                    shutil.copyfile(
                        context.artifacts / found.bundle, self._artifacts / found.bundle
                    )
                return found
        return None


def _differing_shaders(fault: Fault) -> Iterator[bytes]:
    first, other = fault.inquiry.first, fault.inquiry.other
    for change in fault.suspect.outputs:
        if change.a and change.b:
            with suppress(bitcode.LimitError):
                theirs = {hash(shader) for shader in _shaders(other.file(change.b))}
                yield from (s for s in _shaders(first.file(change.a)) if hash(s) not in theirs)


def _shaders(file: Path) -> Iterator[bytes]:
    return (held.data for held in bitcode.unpack(file.read_bytes()) if held.is_shader)
