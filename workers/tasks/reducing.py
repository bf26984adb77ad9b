"""Carries out a reduction for the service, and packs its folder as one artifact."""

import time
from dataclasses import replace

from workers.audit.context import JobContext
from workers.diagnosis.bundle import write_zip
from workers.diagnosis.diagnose import varying_side
from workers.diagnosis.reduction.reduce import ReductionOptions, reduce
from workers.diagnosis.subject import Subject
from workers.errors import TroubleError
from workers.executors.spool import SpooledFile
from workers.model.reduction import ReductionOutcome
from workers.scratch import ScratchFolder
from workers.stop import Stop, StoppedError
from workers.tasks.protocol import ReductionWork

_OVERRUN = 5
"""A whole reduction may take this many times its search time, since diagnoses wait behind it."""
_TOO_SLOW = "The build is too slow for the service's limit: run `shaderaudit reduce` on its bundle."


def run_reduction(work: ReductionWork, context: JobContext) -> ReductionOutcome:
    limit = Stop(context.stop, time.monotonic() + _OVERRUN * work.seconds)
    context = replace(context.with_options(work.options), stop=limit)
    options = ReductionOptions(work.seconds, work.obfuscate, work.result.problem)
    with ScratchFolder() as scratch:
        folder, archive = scratch.path / "reduced", scratch.path / "reduced.zip"
        try:
            build = varying_side(work.build, work.result, context)
            reduction = reduce(Subject(build, context, work.options), folder, options)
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
