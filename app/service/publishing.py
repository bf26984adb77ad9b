"""Accepts the report of a job that a client ran itself, as `check --publish` sends it.

The service judges the builds again and makes its own summary, but it cannot know that the runs
happened. So nothing here reaches the evidence, the remembered digests or the marks of flakiness.
"""

import hashlib
import logging
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO

from pydantic import ValidationError
from pydantic_core import from_json
from sqlalchemy.orm import Session

from app.history.evidence import in_chunks
from app.inputs.spec.document import JobOptions
from app.inputs.spec.parse import Model, validate_quickly
from app.job import outcomes, tally
from app.job.plan import BuildTask, Stage
from app.model.outputs import kept_files
from app.model.report import SCHEMA_VERSION, BuildReport, JobState, Summary, first_notes
from app.reports.forms.json import split_report
from app.service import jobs, trees
from app.service.context import RefusalError, Service
from app.service.driver import StoredJob
from app.service.store.blobs import Staged
from app.service.store.tables import JobRow, now
from workers.model.diagnosis import Diagnosis
from workers.model.request import Build
from workers.model.results import RunStatus, Verdict
from workers.sources import archive

log = logging.getLogger(__name__)

NOTE = "This job was reported by its client. No worker ran it, and the service does not sign it."
MAX_LINE_BYTES = 64 << 20
MAX_PROBLEMS = 10_000
_MAX_NOTES = 100
_BUILDS_AT_ONCE = 200
_NAME = re.compile(r"[^\x00]{1,500}")
_PROBLEM = re.compile(r"[nds]\d-(none|encoding|debug|code|unknown)-[0-9a-f]{1,64}")


def accept(
    service: Service,
    project_id: int,
    spec: bytes,
    report: IO[bytes],
    files: IO[bytes],
    key: str | None = None,
) -> str:
    """Gives the id of the new job, or of the one that the same request made before."""
    options = _parsed(JobOptions, spec, "`spec`")
    with (
        service.blobs.stage(report) as document,
        service.blobs.stage(files) as packed,
        TemporaryDirectory() as scratch,
    ):
        client_summary = _summary(service, document.path)
        builds, named = _checked(document.path, client_summary)
        unpacked = _unpacked(service, packed, Path(scratch, "files"), named)
        digests = document.digest + "".join(sorted(path.name for path in unpacked))
        request = hashlib.sha256(digests.encode() + spec).hexdigest()
        with service.changing(project_id) as session:
            if key and (earlier := jobs.repeated(session, project_id, key, request)):
                return earlier
            archives = jobs.Archives("", None, client_summary.sources_digest)
            row = jobs.add_job(session, project_id, options, builds, archives)
            row.idempotency_key, row.request_digest = key, request
            _record(session, row, client_summary, document.path).advance(service)
            for path in unpacked:
                with path.open("rb") as content, service.blobs.stage(content) as staged:
                    service.blobs.keep(session, project_id, staged)
    log.info("accepted a client's report of %d builds", len(builds), extra={"job": row.id})
    return row.id


def _refusal(message: str) -> RefusalError:
    return RefusalError(422, "bad_report", message)


def _parsed(model: type[Model], text: bytes, what: str) -> Model:
    try:
        return validate_quickly(model, from_json(text, allow_inf_nan=False))
    except ValidationError as error:
        first = error.errors(include_input=False)[0]
        raise _refusal(f"{what}: {'.'.join(map(str, first['loc']))}: {first['msg']}") from error
    except ValueError as error:
        raise _refusal(f"{what} is not JSON as `check --format json` writes it: {error}") from error


def _documents(path: Path) -> Iterator[bytes]:
    # A report that stops short is refused by its count of builds.
    with path.open("rb") as file, suppress(EOFError):
        yield from split_report(_lines(file))


def _lines(file: IO[bytes]) -> Iterator[bytes]:
    for line in iter(partial(file.readline, MAX_LINE_BYTES + 1), b""):
        if len(line) > MAX_LINE_BYTES:
            message = f"a line of the report is past {MAX_LINE_BYTES >> 20} MiB"
            raise RefusalError(413, "too_large", message)
        yield line


def _summary(service: Service, path: Path) -> Summary:
    client_summary = _parsed(Summary, next(_documents(path)), "the report's first line")
    if client_summary.schema_version != SCHEMA_VERSION:
        raise _refusal("the report is from a newer shaderaudit than this service")
    if client_summary.state is not JobState.DONE:
        raise _refusal(f"only a finished job is published, and this one is {client_summary.state}")
    if not 1 <= client_summary.total <= service.settings.max_builds:
        raise _refusal(f"a job has from 1 to {service.settings.max_builds:,} builds")
    return client_summary


def _builds(path: Path) -> Iterator[BuildReport]:
    for number, line in enumerate(islice(_documents(path), 1, None), 1):
        yield _parsed(BuildReport, line, f"build {number}")


def _checked(path: Path, client_summary: Summary) -> tuple[list[Build], set[str]]:
    """Reads the report before anything is locked. It gives the builds, and their files' digests."""
    builds: dict[str, Build] = {}
    named: set[str] = set()
    problems: set[str | None] = set()
    for number, build in enumerate(_builds(path), 1):
        if build.number != number or number > client_summary.total or build.name in builds:
            raise _refusal(f"build {number} is out of order, repeated or past the report's total")
        if fault := _fault(build):
            raise _refusal(f"build {number}: {fault}")
        steps = tuple(map(tuple, build.commands))
        builds[build.name] = Build(name=build.name, steps=steps, directory=build.directory)
        named.update(digest for _, digest in kept_files(build))
        problems.add(build.problem)
        if len(problems) > MAX_PROBLEMS:
            raise _refusal(f"the report has more than {MAX_PROBLEMS:,} problems")
    if len(builds) != client_summary.total:
        raise _refusal(
            f"the report stops after {len(builds):,} of its {client_summary.total:,} builds"
        )
    return list(builds.values()), named


def _fault(build: BuildReport) -> str | None:
    """Names what no audit could have given, and what the database could not hold."""
    comparison = build.comparison
    if not all(map(_NAME.fullmatch, [build.name, *("".join(s[:1]) for s in build.commands)])):
        return "a name is empty, too long or holds a NUL"
    if not all(map(_PROBLEM.fullmatch, filter(None, [build.problem, *build.other_problems]))):
        return "its problem's id is not one"
    if comparison and not all(1 <= run <= len(build.runs) for run in comparison.runs):
        return "it compares runs that it does not have"
    gists = (comparison and tally.describe(comparison), build.shipped and build.shipped.headline)
    if any("\0" in gist for gist in gists if gist):
        return "a finding holds a NUL"
    digests = [run.digest for run in build.runs if run.status is RunStatus.OK]
    if build.verdict is Verdict.REPRODUCIBLE and (len(digests) < 2 or len(set(digests)) > 1):
        return "it is called reproducible without two runs that agree, or with one that does not"
    return None


def _unpacked(service: Service, packed: Staged, folder: Path, named: set[str]) -> list[Path]:
    limit = service.settings.max_upload_mb
    try:
        contents = archive.read(packed.path, None)
        for name, digest in contents.index.files.items():
            if name != digest or digest not in named:
                message = f"{name} in `files` is not a file of the report, under its own SHA-256"
                raise RefusalError(422, "bad_archive", message)
        if sum(contents.sizes.values()) > limit << 20:
            raise RefusalError(413, "too_large", f"`files` unpacks to more than {limit:,} MiB")
        archive.read(packed.path, folder)
    except archive.ArchiveError as error:
        raise trees.refusal(error) from error
    return [folder / name for name in contents.index.files]


def _record(session: Session, row: JobRow, client_summary: Summary, path: Path) -> StoredJob:
    job = StoredJob(session, row)
    diagnoses: dict[int, Diagnosis] = {}
    for some in in_chunks(_builds(path), _BUILDS_AT_ONCE):
        job.load([build.number for build in some])
        job.store(outcomes.record_results(job, ((BuildTask(b.number, ()), b) for b in some)))
        diagnoses |= {build.number: build.diagnosis for build in some if build.diagnosis}
    for number, diagnosis in diagnoses.items():
        job.store(outcomes.record_diagnosis(job, number, diagnosis))
    summary = job.summary
    summary.published = True
    summary.notes = [NOTE, *first_notes(client_summary.notes, _MAX_NOTES)]
    if summary.baseline and client_summary.baseline:
        summary.baseline.lints = client_summary.baseline.lints[: tally.MAX_LINTS]
    tally.finish(summary, client_summary.lints, now())
    # Only the alert is left to plan.
    job.stage = Stage.DIAGNOSE
    return job
