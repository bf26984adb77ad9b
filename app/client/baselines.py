"""Reads `--baseline`: a JSON report in a file, or the latest audit of a branch on the service."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import ValidationError

from app.client.progress import warn
from app.history.baseline import entry_of, narrowed
from app.inputs.job import Job
from app.inputs.text import read_text
from app.model.baseline import Baseline, BaselineBuild
from app.model.report import SCHEMA_VERSION, Report, ReportDocument
from bitcode.inspection import Lint
from bitcode.wording import clipped
from workers.errors import TroubleError

if TYPE_CHECKING:
    from app.client.connection import Connection


def is_file(written: str) -> bool:
    """Tells a report's file from a branch's name. A pipe, as from `<(curl ...)`, is a file."""
    path = Path(written)
    return path.suffix.lower() == ".json" or (path.exists() and not path.is_dir())


def with_file(job: Job, written: str) -> Job:
    """Gives the job the baseline that a JSON report holds."""
    return _with_baseline(job, from_file(written))


def from_file(written: str) -> Baseline:
    try:
        document = ReportDocument.model_validate_json(read_text(Path(written)))
    except TroubleError as error:
        hint = "" if is_file(written) else "; only `submit` takes a branch"
        raise TroubleError(f"--baseline {written}: {error}{hint}") from error
    except ValidationError as error:
        first = error.errors(include_input=False)[0]
        fault = ": ".join(filter(None, [".".join(map(str, first["loc"])), first["msg"]]))
        raise TroubleError(
            f"--baseline {written} is not a report from `--report FILE.json` ({fault})"
        ) from error
    if document.schema_version != SCHEMA_VERSION:
        raise TroubleError(f"--baseline {written} is the report of a newer shaderaudit")
    report = Report(document, lambda: iter(document.builds))
    return _of_reports(f"the baseline {Path(written).name}", [report])


def with_branch(job: Job, branch: str, connection: "Connection", scratch: Path) -> Job:
    """Gives the job, as its baseline, all finished jobs of the branch's latest audited commit.

    A pipeline may audit one commit in several jobs, as with `--shard`.
    """
    from app.client import remote

    jobs = remote.finished_jobs(connection, branch)
    if not jobs:
        warn(f"the branch {branch} has no finished job, so every problem counts as new")
        source = f"the branch {branch}, which has no finished job"
        return _with_baseline(job, _of_reports(source, []))
    commit = jobs[0].commit
    chosen = [each for each in jobs if each.commit == commit] if commit else jobs[:1]
    source = f"the branch {branch} " + (f"at {commit:.12}" if commit else f"in job {jobs[0].id:.8}")
    return _with_baseline(job, _of_reports(source, remote.reports_of(connection, chosen, scratch)))


def _of_reports(source: str, reports: Iterable[Report]) -> Baseline:
    """Takes each build from the first report that has it."""
    builds: dict[str, BaselineBuild] = {}
    lints: list[Lint] = []
    for report in reports:
        summary = report.summary
        lints += [*summary.lints, *(summary.baseline.lints if summary.baseline else ())]
        for build in report.builds():
            builds.setdefault(build.name, entry_of(build))
    source = clipped(source.encode(errors="replace").decode(), 500)
    return Baseline(source=source, builds=list(builds.values()), lints=lints)


def _with_baseline(job: Job, whole: Baseline) -> Job:
    baseline = narrowed(whole, (build.name for build in job.builds), job.not_chosen)
    if whole.builds and not baseline.builds:
        warn(f"{whole.source} has none of this job's builds, so every problem counts as new")
    return replace(job, options=job.options.model_copy(update={"baseline": baseline}))
