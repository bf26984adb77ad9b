"""A job's dealings with earlier jobs: the keys of its builds, and what it adds to their evidence.

This is the one place where results become evidence, and where two jobs are found to contradict
each other. `app.job.reuse` only reads.
"""

import json
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from importlib import metadata

from app.history.evidence_store import EvidenceRecord, EvidenceStore, in_chunks, short_digest
from app.model.report import BuildReport
from workers.model.diagnosis import Diagnosis, DiagnosisState
from workers.model.evidence import Evidence
from workers.model.notes import NoteKind, NotReused, ReuseObstacle
from workers.model.reads import ReadKind, Reads
from workers.model.request import AuditOptions, Build
from workers.model.results import BuildResult, Run, Variant, Verdict, Witness
from workers.sources.index import SourceIndex

MAX_GATHERED_RUNS = 32
"""Beyond this, further jobs that agree add nothing to an identity's runs."""

_NO_PART_OF_IDENTITY = {"runs", "timeout", "lint", "keep_outputs"}
_ABOUT_ONE_JOB = {
    NoteKind.NOT_LINTED,
    NoteKind.RECORDED_INPUT_CHANGED,
    NoteKind.RECORDED_TOOLCHAIN_DIFFERS,
}


class BuildKeys:
    """Digests what a job asks of a build, which unlike its identity is known before any run.

    Another release may explain a difference otherwise, so each has keys of its own.
    """

    def __init__(self, options: AuditOptions) -> None:
        names = AuditOptions.model_fields.keys() - _NO_PART_OF_IDENTITY - {"root_at"}
        asked = options.model_dump(mode="json", include=names) | {"vary": sorted({*options.vary})}
        self._shared, self._root = json.dumps([_release(), asked], sort_keys=True), options.root_at

    def of(self, build: Build) -> str:
        against = build.against and (build.against.toolchain, build.against.flags)
        own = json.dumps([build.steps, build.directory, sorted(build.env.items()), against])
        return short_digest(
            self._shared, _rootless(own, build) if build.written_at else self._root + own
        )

    def of_recorded_run(self, build: Build) -> str:
        """Also digests the recorded run's tools and inputs, wherever its checkout was.

        Of its outputs only the names count, since a depfile holds the checkout's path.
        """
        assert build.recorded
        run, root = build.recorded, build.written_at or "\0"
        reads = sorted(f"{path.replace(root, '')} {digest}" for path, digest in run.reads.items())
        writes = sorted(path.replace(root, "") for path in run.writes)
        return short_digest(self.of(build), json.dumps([run.toolchain, reads, writes]))


class Memory:
    """One job's access to the evidence of its project."""

    def __init__(
        self,
        store: EvidenceStore,
        job_id: str,
        options: AuditOptions,
        definitions: Callable[[Sequence[int]], Sequence[Build]],
        sources: Callable[[], SourceIndex | None],
    ) -> None:
        """`definitions` gives the builds that have these numbers."""
        self.store, self.keys = store, BuildKeys(options)
        self.definitions, self.sources = definitions, sources
        self._job_id, self._options = job_id, options

    @property
    def holds_runs(self) -> bool:
        """Shipped files are no part of an identity, so a job that compares them shares no runs."""
        return not self._options.against_shipped

    def explain_misses(self, results: Iterable[tuple[int, BuildResult]]) -> None:
        """Says in each of these numbered results why it was compiled, and not reused."""
        compiled = ((n, r) for n, r in results if r.reads and not r.not_reused and _has_new_runs(r))
        for chunk in in_chunks(compiled if self.holds_runs else ()):
            keys = [*map(self.keys.of, self.definitions([number for number, _ in chunk]))]
            latest = self.store.latest(keys)
            for key, (_, result) in zip(keys, chunk, strict=True):
                result.not_reused = _why_not_reused(result, latest.get(key))

    def remember(
        self, reports: Sequence[BuildReport], worker: str | None = None
    ) -> dict[int, Witness]:
        """Stores what was just found. Gives, by number, the earlier jobs that contradict a pass.

        Results that a client reports are no evidence, and must never come here.
        """
        varying = (r for r in reports if r.verdict is Verdict.NONDETERMINISTIC)
        self.store.mark_flaky(self._job_id, {report.name: report.number for report in varying})
        witnesses = {}
        for chunk in in_chunks(filter(_is_evidence, reports if self.holds_runs else ())):
            with self.store.exclusive():
                records: dict[str, EvidenceRecord] = {}
                for report, build, stored in self.with_evidence(chunk):
                    key = self.keys.of(build)
                    name = short_digest(key, report.inputs or "")
                    old = records[name].evidence if name in records else stored
                    new = self._evidence(report, worker, old)
                    is_pass = report.verdict is Verdict.REPRODUCIBLE
                    if old and is_pass and (witness := old.witness_against(new.runs)):
                        witnesses[report.number] = new.witness = witness
                    merged = _merged(old, new) if old else new
                    if not (merged.reads and merged.reads.complete):
                        continue
                    if merged != stored:
                        records[name] = EvidenceRecord(key, merged)
                    if report.has_recorded_run and not merged.is_contradicted:
                        repeat = EvidenceRecord(self.keys.of_recorded_run(build), _portable(merged))
                        records[repeat.id] = repeat
                self.store.put([*records.values()])
        return witnesses

    def remember_diagnosis(self, report: BuildReport, diagnosis: Diagnosis) -> None:
        """Stores a diagnosis that found a cause. A later job tries again where there is none."""
        if not (self.holds_runs and diagnosis.state is DiagnosisState.DONE and diagnosis.factors):
            return
        with self.store.exclusive():
            for _, build, stored in self.with_evidence([report]):
                if stored and stored.problem == report.problem:
                    stored.diagnosis = diagnosis
                    self.store.put([EvidenceRecord(self.keys.of(build), stored)])

    def with_evidence(
        self, reports: Sequence[BuildReport]
    ) -> Iterator[tuple[BuildReport, Build, Evidence | None]]:
        """Gives each report with its build, and with what is stored about its identity."""
        builds = self.definitions([report.number for report in reports])
        pairs = zip(map(self.keys.of, builds), reports, strict=True)
        ids = [short_digest(key, report.inputs or "") for key, report in pairs]
        return zip(reports, builds, map(self.store.load(ids).get, ids), strict=True)

    def _evidence(self, report: BuildReport, worker: str | None, old: Evidence | None) -> Evidence:
        """Marks the job's own runs. Some may be stored already, from another of its workers.

        A recorded run is left out: only the client vouches for it, and the next job brings its own.
        """
        workers = {_mark(run): run.worker for run in old.runs} if old else {}
        runs = []
        for run in (run for run in report.runs if not run.recorded):
            runs.append(own := run if run.job else run.model_copy(update={"job": self._job_id}))
            if not run.job:
                own.worker = workers.get(_mark(own), worker)
        kinds = {note.kind for note in report.note_facts}
        linted = self._options.lint and NoteKind.NOT_LINTED not in kinds
        fields = {name: getattr(report, name) for name in BuildResult.model_fields} | {
            "runs": runs,
            "variants": _variants(runs, report.variants),
            "note_facts": [note for note in report.note_facts if note.kind not in _ABOUT_ONE_JOB],
            "reads": report.reads or (old and old.reads),
            "not_reused": None,
        }
        return Evidence(**fields, linted_as=report.name if linted else None)


def _is_evidence(report: BuildReport) -> bool:
    """A difference from a recorded run is left out too, since it says nothing of other builds."""
    is_of_recording = report.has_recorded_run and not report.verdict.is_clean
    return bool(report.inputs) and not (report.verdict.is_trouble or is_of_recording)


def _has_new_runs(result: BuildResult) -> bool:
    return not all(run.job or run.recorded for run in result.runs)


def _why_not_reused(result: BuildResult, old: Evidence | None) -> NotReused:
    assert result.reads
    if not result.reads.complete:
        return NotReused(obstacle=ReuseObstacle.NOT_WATCHED)
    if not (old and old.reads):
        return NotReused(obstacle=ReuseObstacle.NEW)
    if old.inputs == result.inputs or any(run.job for run in result.runs):
        return NotReused(obstacle=ReuseObstacle.TOO_FEW_RUNS)
    before, now = _answers(old.reads), _answers(result.reads)
    changed = [read for read in before if now.get(read, before[read]) != before[read]]
    if old.root != result.root and not any(map(_seems_a_file, changed)):
        return NotReused(obstacle=ReuseObstacle.ROOT_MOVED)
    if changed or (old.setup == result.setup and old.reads.found != result.reads.found):
        # A folder's answer mostly follows from the files in it, so a file is named if there is one.
        read = max(changed, key=_seems_a_file, default="")
        return NotReused(obstacle=ReuseObstacle.SOURCE_CHANGED, path=read.partition(":")[2])
    return NotReused(obstacle=ReuseObstacle.MACHINE_CHANGED)


def _seems_a_file(read: str) -> bool:
    return read.startswith(ReadKind.OPEN) and "." in read.rpartition("/")[2].removeprefix("open:.")


def _answers(reads: Reads) -> dict[str, str]:
    return dict(zip(reads.sources, reads.answers.split(), strict=False))


def _portable(evidence: Evidence) -> Evidence:
    """Gives evidence as it is filed under a recorded run, for checkouts at any path.

    The key covers the files that the run read. What is left to check is that no file has appeared
    where it looked for one. CMake puts the root's path into names, and those reads are dropped.
    """
    assert evidence.reads
    kept = {
        read: answer
        for read, answer in _answers(evidence.reads).items()
        if f"{evidence.root}/" not in f"{read}/"
    }
    reads = Reads(sources=[*kept], found=" ".join(kept.values()))
    return evidence.model_copy(update={"reads": reads})


def _rootless(text: str, build: Build) -> str:
    """Takes the checkout's path out of JSON text, wherever it stands in a word."""
    return text.replace(json.dumps(build.written_at)[1:-1], "\0")


def _mark(run: Run) -> tuple[object, ...]:
    """Tells a run from others well enough: two that are taken for one only count for less."""
    return run.job, run.host, run.side, run.digest, run.seconds


def _variants(runs: Sequence[Run], shown: Sequence[Variant]) -> list[Variant]:
    """Counts the outputs again, on those sides whose outputs were `shown`."""
    digests = {variant.digest for variant in shown}
    sides = {run.side for run in runs if run.digest in digests}
    counts = Counter(run.digest for run in runs if run.digest and run.side in sides)
    return [Variant(digest=digest, count=count) for digest, count in counts.items()]


def _merged(old: Evidence, new: Evidence) -> Evidence:
    """Keeps the graver one whole, since its comparison numbers its runs, and adds the other's."""
    continues = not Counter(map(_mark, old.runs)) - Counter(map(_mark, new.runs))
    takes_over = (continues and _gravity(new)[:2] >= _gravity(old)[:2]) or (
        _gravity(new) > _gravity(old)
    )
    base, other = (new, old) if takes_over else (old, new)
    runs, have = [*base.runs], Counter(map(_mark, base.runs))
    for run in other.runs:
        have[_mark(run)] -= 1
        alike = [each.digest for each in runs if each.side == run.side]
        room = MAX_GATHERED_RUNS * (1 if run.digest in alike else 3)
        if have[_mark(run)] < 0 and 0 < len(alike) < room:
            runs.append(run)
    linted = new if new.linted_as else old
    changes = {
        "runs": runs,
        "variants": _variants(runs, base.variants),
        "witness": base.witness or (None if base.comparison else other.witness),
        "diagnosis": old.diagnosis if old.problem == base.problem else None,
        "lint_facts": linted.lint_facts,
        "linted_as": linted.linted_as,
    }
    return base.model_copy(update=changes)


def _gravity(evidence: Evidence) -> tuple[int, ...]:
    found = evidence.comparison
    varies = evidence.verdict is Verdict.NONDETERMINISTIC
    return varies, found is not None, found.impact.rank if found else 0, len(evidence.runs)


@cache
def _release() -> str:
    return metadata.version("shaderaudit")
