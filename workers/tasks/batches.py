"""Carries out one batch: claims it, does the work, and hands in the outcome."""

import logging
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from workers.audit.auditor import audit
from workers.audit.context import JobContext
from workers.audit.parser import explain
from workers.diagnosis.bundle import ReportWriter, write_zip
from workers.diagnosis.diagnose import diagnose, varying_side
from workers.diagnosis.repeats import Subject
from workers.errors import TroubleError
from workers.executors.executor import Executor
from workers.executors.spool import SpooledFile
from workers.model.diagnosis import ReductionOutcome
from workers.model.notes import Note, NoteKind
from workers.model.results import Verdict
from workers.reduce.reduce import ReductionOptions, reduce
from workers.scratch import MachineError, ScratchFolder
from workers.sources.cache import SourceCache
from workers.stop import Stop, StoppedError
from workers.tasks.client import ApiClient, ApiError, Lease, LeaseLostError
from workers.tasks.health import HealthCheck
from workers.tasks.protocol import AuditWork, ComparisonWork, Outcome, ReductionWork, Work
from workers.toolchains.toolchain import Toolchain

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class BatchRunner:
    api: ApiClient
    load_toolchains: Callable[[], Mapping[str, Toolchain]]
    """Called for each batch, since a compiler may be replaced under a running worker."""
    sandbox: Executor
    sources: SourceCache
    health: HealthCheck
    write_report: ReportWriter

    def run(self, lease: Lease) -> None:
        with suppress(LeaseLostError):
            work = self.api.claim(lease)
            about = {"batch": lease.batch, "job": getattr(work, "job", None)}
            try:
                with self.health.workplace() as folder:
                    outcome = self._do(lease, work, folder)
                    if any(result.verdict is Verdict.ERROR for result in outcome.results or ()):
                        self.health.trouble(try_sandbox=True)
                self.api.finish(lease, outcome)
                log.info("finished a batch (%s)", work.kind, extra=about)
            except StoppedError:
                self.api.hand_back(lease, None)
            except MachineError as error:
                log.warning("gave a batch back, since %s", error, extra=about)
                self.api.hand_back(lease, None)
            except LeaseLostError:
                log.info("dropped a batch that is no longer ours", extra=about)
            except Exception as error:
                expected = isinstance(error, TroubleError | OSError)
                log.error("gave a batch back: %s", error, extra=about, exc_info=not expected)
                self.api.hand_back(lease, str(error) if expected else repr(error))

    def _do(self, lease: Lease, work: Work, folder: Path) -> Outcome:
        if isinstance(work, ComparisonWork):
            self.api.download(lease, work.a, folder / "a")
            self.api.download(lease, work.b, folder / "b")
            return Outcome(comparison=explain(folder / "a", folder / "b"))
        download = partial(self.api.download, lease)
        with ExitStack() as stack:
            tree = stack.enter_context(self.sources.use(work.sources, download, listed=work.listed))
            context = JobContext(
                tree.folder,
                tree.digest,
                self.load_toolchains(),
                self.sandbox,
                folder,
                stop=lease.stop,
                index=tree.index,
            )
            if isinstance(work, AuditWork):
                if work.shipped:
                    shipped = stack.enter_context(self.sources.use(work.shipped, download))
                    context = replace(context, shipped=shipped.folder)
                results = audit(work.assignments, context, work.options)
                notes = self._store(lease, folder)
                for result in (r for r in results if r.comparison or work.options.keep_outputs):
                    result.add_notes(*notes)
                return Outcome(results=results)
            if isinstance(work, ReductionWork):
                reduced = run_reduction(work, context, self.write_report)
                self._store(lease, folder)
                return Outcome(reduction=reduced)
            diagnosis = diagnose(
                work.build, work.result, context, work.options, work.seconds, self.write_report
            )
        if notes := self._store(lease, folder):
            diagnosis.bundle = None
            diagnosis.note_facts += notes
        return Outcome(diagnosis=diagnosis)

    def _store(self, lease: Lease, folder: Path) -> list[Note]:
        """Uploads the artifacts, and notes why any could not be. The verdict stands."""
        reasons = set()
        for path in folder.iterdir():
            try:
                self.api.upload(lease, path)
            except ApiError as error:
                reasons.add(str(error))
        return [Note(kind=NoteKind.OUTPUTS_NOT_KEPT, reason=each) for each in sorted(reasons)]


_OVERRUN = 5
"""A whole reduction may take this many times its search time, since diagnoses wait behind it."""
_TOO_SLOW = "The build is too slow for the service's limit: run `shaderaudit reduce` on its bundle."


def run_reduction(
    work: ReductionWork, context: JobContext, write_report: ReportWriter
) -> ReductionOutcome:
    limit = Stop(context.stop, time.monotonic() + _OVERRUN * work.seconds)
    context = replace(context.with_options(work.options), stop=limit)
    options = ReductionOptions(work.seconds, work.obfuscate, work.result.problem)
    with ScratchFolder() as scratch:
        folder, archive = scratch.path / "reduced", scratch.path / "reduced.zip"
        try:
            build = varying_side(work.build, work.result, context)
            reduction = reduce(Subject(build, context, work.options), folder, options, write_report)
            files = sorted(path for path in folder.rglob("*") if path.is_file())
            names = (path.relative_to(scratch.path).as_posix() for path in files)
            write_zip(archive, zip(names, ([path.read_bytes()] for path in files), strict=True))
        except TroubleError as error:
            return ReductionOutcome(error=str(error))
        except StoppedError:
            if limit.parent.is_set():
                raise
            return ReductionOutcome(error=_TOO_SLOW)
        with archive.open("rb") as file:
            (packed := SpooledFile.of(file)).store(context.artifacts)
    return ReductionOutcome(reduction=reduction, archive=packed.digest)
