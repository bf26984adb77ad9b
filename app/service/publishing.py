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
from itertools import chain, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO

from pydantic import ValidationError
from pydantic_core import from_json
from sqlalchemy.orm import Session

from app.inputs.spec.document import JobOptions, SpecError
from app.inputs.spec.parse import MAX_TABLES, MAX_VALUES, Model, check_json_size, validate_quickly
from app.job import outcomes, tally
from app.job.plan import BuildTask, Stage
from app.model.outputs import kept_files
from app.model.report import SCHEMA_VERSION, BuildReport, JobState, Summary
from app.model.scope import MAX_SKIPPED, Scope, first_notes
from app.reports.forms.json import split_report
from app.service import jobs, trees
from app.service.batches import StoredJob
from app.service.context import RefusalError, Service
from app.service.store.blobs import Staged
from app.service.store.tables import JobRow, now
from workers.model.diagnosis import Diagnosis, DiagnosisState
from workers.model.request import Build
from workers.model.results import RunStatus, Verdict
from workers.model.shipped import ShippedMatch
from workers.sources import archive

log = logging.getLogger(__name__)

NOTE = "This job was reported by its client. No worker ran it, and the service does not sign it."
MAX_LINE_BYTES = 64 << 20
MAX_LINE_TABLES = 300_000
MAX_LINE_VALUES = 3_000_000
MAX_PROBLEMS = 10_000
_MAX_NOTES = 100
_BUILDS_AT_ONCE = 200
_BYTES_AT_ONCE = 4 << 20
_NOT_DIAGNOSED = Diagnosis(state=DiagnosisState.SKIPPED)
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
    options = _parsed(JobOptions, spec, "`spec`", MAX_TABLES, MAX_VALUES)
    with (
        service.blobs.stage(report) as document,
        service.blobs.stage(files) as packed,
        TemporaryDirectory() as scratch,
    ):
        client_summary = _summary(service, document.path)
        options = options.model_copy(update=_scope(client_summary))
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


def _parsed(
    model: type[Model],
    text: bytes,
    what: str,
    tables: int = MAX_LINE_TABLES,
    values: int = MAX_LINE_VALUES,
) -> Model:
    try:
        if len(text) > tables:
            check_json_size(text, tables, values)
        return validate_quickly(model, from_json(text, allow_inf_nan=False))
    except SpecError as error:
        raise _refusal(f"{what}: {error}") from error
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


def _scope(client_summary: Summary) -> dict[str, object]:
    """Gives what the report says was asked for and left out, which no `spec` can take back."""
    scope = {name: getattr(client_summary, name) for name in Scope.model_fields}
    scope["vary"] = tuple(dict.fromkeys(client_summary.vary))
    return scope | {name: scope[name][:MAX_SKIPPED] for name in ("skipped", "unrepeatable")}


def _builds(path: Path) -> Iterator[list[BuildReport]]:
    """Gives the builds in order, in groups that are small enough to hold."""
    group, size = [], 0
    for number, line in enumerate(islice(_documents(path), 1, None), 1):
        group.append(_parsed(BuildReport, line, f"build {number}"))
        size += len(line)
        if len(group) == _BUILDS_AT_ONCE or size > _BYTES_AT_ONCE:
            yield group
            group, size = [], 0
    if group:
        yield group


def _checked(path: Path, client_summary: Summary) -> tuple[list[Build], set[str]]:
    """Reads the report before anything is locked. It gives the builds, and their files' digests."""
    builds: dict[str, Build] = {}
    named: set[str] = set()
    problems: set[str] = set()
    for number, build in enumerate(chain.from_iterable(_builds(path)), 1):
        if build.number != number or number > client_summary.total or build.name in builds:
            raise _refusal(f"build {number} is out of order, repeated or past the report's total")
        if fault := _fault(build):
            raise _refusal(f"build {number}: {fault}")
        steps = tuple(map(tuple, build.commands))
        builds[build.name] = Build(name=build.name, steps=steps, directory=build.directory)
        named.update(digest for _, digest in kept_files(build))
        problems.update(difference.problem for difference in build.differences)
        if len(problems) > MAX_PROBLEMS:
            raise _refusal(f"the report has more than {MAX_PROBLEMS:,} problems")
    if len(builds) != client_summary.total:
        raise _refusal(
            f"the report stops after {len(builds):,} of its {client_summary.total:,} builds"
        )
    return list(builds.values()), named


def _fault(build: BuildReport) -> str | None:
    """Names what no audit could have given, and what the database could not hold."""
    if not all(map(_NAME.fullmatch, [build.name, *("".join(s[:1]) for s in build.commands)])):
        return "a name is empty, too long or holds a NUL"
    digests = filter(None, [build.inputs, *(run.digest for run in build.runs)])
    if not all(map(_NAME.fullmatch, digests)):
        return "a digest is too long or holds a NUL"
    problems = [*filter(None, [build.problem]), *build.other_problems]
    if not all(map(_PROBLEM.fullmatch, problems)):
        return "its problem's id is not one"
    if len(set(problems)) < len(problems) or (build.other_problems and not build.problem):
        return "its problems are repeated, or lack a first"
    others = (difference.comparison for difference in build.other_differences)
    comparisons = list(filter(None, [build.comparison, *others]))
    if not all(1 <= run <= len(build.runs) for each in comparisons for run in each.runs):
        return "it compares runs that it does not have"
    gists = (*map(tally.describe, comparisons), build.shipped.headline if build.shipped else "")
    if any("\0" in gist for gist in gists):
        return "a finding holds a NUL"
    if build.verdict.is_clean and (doubt := _doubt(build)):
        return f"it is called {build.verdict}, but {doubt}"
    return None


def _doubt(build: BuildReport) -> str | None:
    """Says why a build's own runs do not bear out a verdict of `reproducible` or `same`."""
    if build.problem or any(run.status is RunStatus.FAILED for run in build.runs):
        return "it has a problem or a run that failed"
    runs = [run for run in build.runs if run.status is RunStatus.OK]
    sides = {side: [run.digest for run in runs if run.side == side] for side in "ab"}
    if len(sides["a"]) < 2:
        return "it lacks two runs"
    # A run that was reused, or that only repeats another, may leave its outputs unlisted.
    outputs = {frozenset((o.label, o.digest) for o in run.outputs) for run in runs if run.outputs}
    if len(outputs) > 1 or any(len(set(digests)) > 1 for digests in sides.values()):
        return "its runs differ"
    if (shipped := build.shipped) and (
        shipped.match is not ShippedMatch.IDENTICAL
        or any(file.digest != file.rebuilt for file in shipped.files)
    ):
        return "what ships differs"
    if build.verdict is Verdict.SAME and not (sides["b"] or shipped):
        return "it was compared with nothing else"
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
    for group in _builds(path):
        job.load([build.number for build in group])
        job.store(outcomes.record_results(job, ((BuildTask(b.number, ()), b) for b in group)))
        for build in group:
            if build.diagnosis and build.diagnosis != _NOT_DIAGNOSED:
                job.store(outcomes.record_diagnosis(job, build.number, build.diagnosis))
    summary = job.summary
    summary.published = True
    summary.notes = [NOTE, *first_notes(client_summary.notes, _MAX_NOTES)]
    unapplied = [*summary.not_applied, *client_summary.not_applied[: tally.MAX_NOTES]]
    summary.not_applied = list(dict.fromkeys(unapplied))
    if summary.baseline and client_summary.baseline:
        summary.baseline.lints = client_summary.baseline.lints[: tally.MAX_LINTS]
    tally.finish(summary, client_summary.lints, now())
    # Only the alert is left to plan.
    job.stage = Stage.DIAGNOSE
    return job
