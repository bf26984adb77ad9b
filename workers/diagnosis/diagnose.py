"""Takes a build that differs to its factors, its seeds, its pass and a bundle, within a budget."""

import time
from collections.abc import Callable
from itertools import chain

from bitcode.comparison import Comparison
from workers.audit.context import PLATFORM, JobContext, read_recipe
from workers.compilers.known_faults import resembles
from workers.diagnosis import bundle
from workers.diagnosis.factors import MAX_SEEDS, FactorSearch, find_seeds, repeats
from workers.diagnosis.passes import PassFinding, find_pass
from workers.diagnosis.remedies import remedies
from workers.diagnosis.repeats import Experiment, ExperimentError, TrialPair, open_experiment
from workers.diagnosis.sources import SourcesRead, sources_read
from workers.errors import TroubleError
from workers.executors.spool import SpooledFile
from workers.model.conditions import Conditions, Factor
from workers.model.diagnosis import Diagnosis, DiagnosisState
from workers.model.notes import DiagnosisStage, Note, NoteKind
from workers.model.request import SOURCE_ROOT, AuditOptions, Build, RecordedRun
from workers.model.results import BuildResult, Counterpart, RunStatus, Verdict
from workers.sources.archive import unpack
from workers.stop import StoppedError


def diagnose(
    build: Build,
    result: BuildResult,
    context: JobContext,
    options: AuditOptions,
    seconds: float,
    write_report: bundle.ReportWriter,
) -> Diagnosis:
    """Gives what was found when `seconds` are over. Raises only StoppedError."""
    # A build that also differs from what ships has that verdict, and lists this difference second.
    own = (d for d in result.differences if d.counterpart is Counterpart.ITSELF and d.comparison)
    if result.verdict is Verdict.DIFFERENT and (difference := next(own, None)):
        result = result.model_copy()
        result.set_differences([difference])
    if result.verdict is not Verdict.NONDETERMINISTIC:
        return Diagnosis.skipped(NoteKind.DOES_NOT_VARY)
    if seconds <= 0:
        return Diagnosis.skipped(NoteKind.NO_TIME_LEFT)
    context = context.with_options(options)
    try:
        with open_experiment(
            varying_side(build, result, context), context, options.timeout
        ) as experiment:
            investigation = _Investigation(experiment, result, options, seconds)
            return investigation.complete(context, write_report)
    except (TroubleError, OSError) as error:
        return Diagnosis.skipped(NoteKind.DIAGNOSIS_FAILED, str(error))


def varying_side(build: Build, result: BuildResult, context: JobContext) -> Build:
    """The side that differs from itself, as a build of its own with the words that ran."""
    runs = [run for run in result.runs if run.status is not RunStatus.STOPPED]
    b_varies = len({run.digest for run in runs if run.side == "b"}) > 1
    recipe = read_recipe(build, context, "b" if b_varies else "a")
    steps = tuple(step.words for step in recipe.steps)
    return build.model_copy(update={"steps": steps, "directory": recipe.directory, "against": None})


def _within_the_root(run: RecordedRun | None) -> RecordedRun | None:
    """Leaves out what a recorded run says of the user's machine."""
    if run is None:
        return None
    reads, writes = ({p: d for p, d in f.items() if p[0] != "/"} for f in (run.reads, run.writes))
    return RecordedRun(reads=reads, writes=writes)


class _Investigation:
    def __init__(
        self, experiment: Experiment, result: BuildResult, options: AuditOptions, seconds: float
    ) -> None:
        self._experiment, self._result = experiment, result
        self._start, self._seconds = time.monotonic(), seconds
        self._options = options
        self._search = FactorSearch(experiment, options)
        self._found = Diagnosis(state=DiagnosisState.DONE)
        self._pair: TrialPair | None = None
        self._sources: SourcesRead | None = None
        self._comparison: Comparison | None = None
        self._pinned = False

    def complete(self, context: JobContext, write_report: bundle.ReportWriter) -> Diagnosis:
        """Each stage must end by its share of the budget, so that a slow one starves no other."""
        found = self._found
        self._stage(DiagnosisStage.FACTORS, 0.6, self._find_factors)
        search = self._search
        self._pair = search.pair
        if self._pair:
            self._pinned = bool(search.blamed) and search.is_steady
            self._stage(DiagnosisStage.BUNDLE, 0.75, self._keep_needed_sources)
        if search.unpinned is Factor.HEAP:
            self._stage(DiagnosisStage.SEEDS, 0.85, self._pin)
        found.factors, found.note_facts = search.blamed, search.notes + found.note_facts
        if self._pair is None:
            return found
        self._stage(DiagnosisStage.COMPARISON, 0.9, self._compare)
        self._stage(DiagnosisStage.PASS, 1, self._name_pass)
        if (comparison := self._result.comparison) and found.factors:
            recipe = self._experiment.recipe
            step = recipe.steps[self._pair.step - 1]
            found.known = list(resembles(comparison, found.factors, found.first_pass))
            found.remedies = remedies(
                found.factors,
                [step.words],
                comparison,
                env=recipe.env,
                root=step.written_at or SOURCE_ROOT,
                known=found.known,
                family=step.family,
            )
        self._stage(DiagnosisStage.BUNDLE, 1, lambda: self._write_bundle(context, write_report))
        return found

    def _stage(self, stage: DiagnosisStage, share: float, work: Callable[[], None]) -> None:
        alarm = self._experiment.alarm
        alarm.deadline = self._start + share * self._seconds
        try:
            work()
        except StoppedError:
            if alarm.parent.is_set():
                raise
            self._found.note_facts.append(Note(kind=NoteKind.STAGE_TIMED_OUT, subject=stage))
            self._found.timed_out = True
        except (TroubleError, OSError) as error:
            note = Note(kind=NoteKind.STAGE_FAILED, subject=stage, reason=str(error))
            self._found.note_facts.append(note)

    def _find_factors(self) -> None:
        self._experiment = self._experiment.with_known_sources()
        self._search = FactorSearch(self._experiment, self._options)
        if any(note.kind is NoteKind.RECORDED_RUN_DIFFERS for note in self._result.note_facts):
            self._search.run_briefly()
        else:
            self._search.run()

    def _keep_needed_sources(self) -> None:
        """Gives later runs only the sources that the bundle will hold, to prove them enough."""
        assert self._pair
        experiment = self._experiment
        names = sources_read(experiment, dict.fromkeys(side.conditions for side in self._pair))
        archive, folder = experiment.scratch / "sources.zip", experiment.scratch / "reduced"
        bundle.write_zip(archive, bundle.source_members(experiment.context.sources, names))
        unpack(archive, folder)
        experiment = experiment.with_sources(folder / bundle.SOURCES)
        good = self._pair.a if self._pair.a.digest else self._pair.b
        may_fail = not all(side.digest for side in self._pair)
        digest = experiment.run(good.conditions).digest
        if (digest != good.digest) if self._pinned else not (digest or may_fail):
            raise ExperimentError("The build needs more files than it was seen to read.")
        self._experiment, self._sources = experiment, names

    def _pin(self) -> None:
        """Looks for two heap seeds that each repeat an output, which proves the heap guilty."""
        found, search = self._found, self._search
        if not self._experiment.context.executor.seeds_repeat():
            search.try_random_numbers()
            if search.unpinned is Factor.HEAP:
                found.note_facts.append(Note(kind=NoteKind.HEAP_NOT_PINNED))
            return
        # Unless something else matters the clock is left alone, so a replay needs no libfaketime.
        pin = not search.has_cleared_all
        pair = find_seeds(self._experiment, Conditions(pinned_clock=pin, pinned_files=pin))
        if pair is None:
            found.note_facts.append(Note(kind=NoteKind.SEEDS_AGREE, numbers=(MAX_SEEDS,)))
        elif repeats(self._experiment, pair):
            self._pair, self._pinned = pair, True
            found.seeds = [side.conditions.seed or 0 for side in pair]
        elif not self._experiment.context.executor.pins_heap:
            found.note_facts.append(Note(kind=NoteKind.SEEDS_DO_NOT_REPEAT))
        else:
            search.rule_out_heap()

    def _compare(self) -> None:
        assert self._pair
        self._comparison = self._experiment.compare(*self._pair)

    def _name_pass(self) -> None:
        assert self._pair
        named = find_pass(self._experiment, self._pair)
        # A date, a name or a path gets in through the front end, which an old clang does not dump.
        if named.is_first and {Factor.HEAP, Factor.RANDOM}.isdisjoint(self._found.factors):
            named = PassFinding(None, named.excerpt, Note(kind=NoteKind.BEFORE_ANY_PASS))
        self._found.first_pass, self._found.first_pass_title = named.name, named.title
        self._found.excerpt = named.excerpt
        self._found.note_facts += filter(None, [named.note])

    def _write_bundle(self, context: JobContext, write_report: bundle.ReportWriter) -> None:
        experiment, pair = self._experiment, self._pair
        if pair is None or self._sources is None:
            return
        outputs = [*bundle.output_members("a", pair.a), *bundle.output_members("b", pair.b)]
        names, only_listed = self._sources
        sources = [f"{bundle.SOURCES}/{name}" for name in names if not name.endswith("/")]
        sources += (f"the name {bundle.SOURCES}/{name}" for name in only_listed)
        manifest = bundle.Manifest(
            name=experiment.build.name,
            steps=experiment.recipe.commands,
            step=pair.step,
            directory=experiment.build.directory,
            env=experiment.build.env,
            root_at=experiment.recipe.root,
            written_at=experiment.build.written_at,
            recorded=_within_the_root(experiment.build.recorded),
            ignore_outputs=context.ignore_outputs,
            timeout=experiment.timeout,
            toolchains=list(dict.fromkeys(t.identity() for t in experiment.recipe.toolchains)),
            platform=PLATFORM,
            tree=context.tree,
            heap_context=context.executor.heap_context(experiment.recipe.toolchains),
            factors=self._found.factors,
            first_pass=self._found.first_pass,
            pinned=self._pinned,
            a=bundle.BundleSide.of(pair.a),
            b=bundle.BundleSide.of(pair.b),
            discloses=[
                *(f"the variable {name}" for name in experiment.build.env),
                *sources,
                *(member.name for member in outputs),
            ],
        )
        report = write_report(bundle.BugReport(manifest, self._found, self._comparison))
        documents = [
            bundle.Member(bundle.MANIFEST, [manifest.model_dump_json(indent=2).encode()]),
            bundle.Member(bundle.REPORT, [report.encode()]),
        ]
        members = bundle.source_members(experiment.context.sources, self._sources)
        bundle.write_zip(
            draft := experiment.scratch / "bundle.zip", chain(documents, members, outputs)
        )
        with draft.open("rb") as file:
            blob = SpooledFile.of(file)
            blob.store(context.artifacts)
        self._found.bundle = blob.digest
