"""Reads `--baseline`: a JSON report in a file, or the latest audit of a branch on the service."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import ValidationError

from app.history.baseline import entry_of, narrowed
from app.inputs.job import Job
from app.inputs.text import read_text
from app.model.baseline import Baseline
from app.model.report import SCHEMA_VERSION, ReportDocument
from app.reports.terminal import warn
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
    source = f"the baseline {Path(written).name}".encode(errors="replace").decode()
    return Baseline(
        source=clipped(source, 500),
        builds=[entry_of(build) for build in document.builds],
        lints=[*document.lints, *(document.baseline.lints if document.baseline else ())],
    )


def with_branch(job: Job, branch: str, connection: "Connection") -> Job:
    """Gives the job, as its baseline, the latest result of each build on a branch."""
    asked = {"branch": branch, "names": [build.name for build in job.builds]}
    whole = connection.ask(
        lambda client: client.build_request("POST", "/baseline", json=asked),
        lambda response: Baseline.model_validate_json(response.read()),
    )
    if not whole.builds:
        warn(f"the branch {branch} has no finished job, so every problem counts as new")
    return _with_baseline(job, whole)


def _with_baseline(job: Job, whole: Baseline) -> Job:
    baseline = narrowed(whole, (build.name for build in job.builds), job.not_chosen)
    if whole.builds and not baseline.builds:
        warn(f"{whole.source} has none of this job's builds, so every problem counts as new")
    return replace(job, options=job.options.model_copy(update={"baseline": baseline}))
