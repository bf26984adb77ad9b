"""Sends a job and its sources to the service, follows it, and brings back its report."""

import json
import re
import time
import uuid
from collections.abc import Collection, Iterator
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

import httpx
from pydantic import BaseModel
from rich.filesize import decimal

from app.client.connection import Connection, ServerError
from app.client.outputs import Fetch, ReportSpool, write_files
from app.client.progress import STAGE_TITLES, Progress
from app.client.supply import UserFiles, withheld_names
from app.inputs.catalog import CatalogEntry
from app.inputs.job import Job
from app.inputs.selection import Selection, widen
from app.inputs.shipped import shipped_entries
from app.inputs.spec.document import JobOptions
from app.job.plan import Stage
from app.model.outputs import kept_files
from app.model.report import BuildReport, JobState, Report, Summary
from app.reports.forms import Format
from app.reports.forms.json import split_report
from app.reports.terminal import say
from bitcode.wording import counted, listed
from workers.compilers.families import FAMILIES
from workers.errors import TroubleError
from workers.model.reads import is_of_the_machine
from workers.model.results import ToolchainId, Verdict
from workers.sources import archive
from workers.sources.withheld import WithheldNames


class PartialUpload(NamedTuple):
    tree: str
    missing: Selection
    """One file for each content that the service lacks."""


class _Latest(BaseModel):
    id: str | None
    files: dict[str, str]


class _Announced(BaseModel):
    id: str
    missing: list[str]


def announce(
    connection: Connection, selection: Selection, withheld: WithheldNames
) -> PartialUpload | None:
    """Names the sources by their digests. Gives None if their names can only go in an archive."""
    # JSON carries only UTF-8, and an archive takes a backslash for a slash.
    names = "".join((*selection.files, *selection.folders, *selection.links, *selection.stubs))
    if "\\" in names or names.encode(errors="replace").decode() != names:
        return None
    contents = archive.copy(selection.entries(), None)
    files, latest = contents.index.files, connection.get("/trees/latest", _Latest)
    body: dict[str, Any] = {
        "files": files,
        "folders": selection.folders,
        "links": selection.links,
        "executables": sorted(contents.index.executables),
        "withheld": sorted(withheld.marks),
    }
    changed = {path: digest for path, digest in files.items() if latest.files.get(path) != digest}
    removed = [path for path in latest.files if path not in files]
    if len(changed) + len(removed) < len(files):
        body |= {"base": latest.id, "files": changed, "removed": removed}
    answer = connection.ask(
        lambda client: client.build_request("POST", "/trees", json=body),
        lambda response: _Announced.model_validate_json(response.read()),
    )
    paths = {digest: path for path, digest in files.items()}
    wanted = {paths[digest] for digest in answer.missing if digest in paths}
    missing = Selection(
        selection.root,
        files=sorted(wanted - selection.stubs),
        folders=[],
        size=sum(contents.sizes[files[path]] for path in wanted),
        warnings=[],
        stubs=selection.stubs & wanted,
    )
    return PartialUpload(answer.id, missing)


DIAGNOSIS_GRACE_SECONDS = 15
"""A diagnosis's budget does not count its wait in the queue."""
MAX_POLL_SECONDS = 3


class SubmittedJob(BaseModel):
    id: str
    url: str

    @classmethod
    def named(cls, written: str) -> "SubmittedJob":
        """Reads a job's id, or the address of one of its pages."""
        found = re.fullmatch(r"(?:.*/jobs/)?([0-9a-f]{8,32})(?:[/?#].*)?", written.strip())
        if not found:
            raise TroubleError(f"{written!r} is not a job's id: `shaderaudit jobs` lists them")
        return cls(id=found[1], url="")

    @property
    def route(self) -> str:
        return f"/jobs/{quote(self.id, safe='')}"


class _Worker(BaseModel):
    toolchains: list[ToolchainId]
    families: dict[str, str] = {}


class _Workers(BaseModel):
    workers: list[_Worker]


def toolchains(connection: Connection) -> list[CatalogEntry]:
    """Asks which toolchains the service's workers have."""
    fleet = connection.get("/workers", _Workers)
    return [
        CatalogEntry(
            toolchain.name,
            FAMILIES.get(worker.families.get(toolchain.name, "")),
            version=toolchain.version,
        )
        for worker in fleet.workers
        for toolchain in worker.toolchains
    ]


class _Jobs(BaseModel):
    jobs: list[Summary]


def send(
    connection: Connection, job: Job, scratch: Path, asked: Collection[str] = ()
) -> SubmittedJob:
    """Uploads the files that the service lacks.

    `asked` holds the reads that the workers could not answer in an earlier try of this job.
    """
    withheld = WithheldNames()
    if not job.needs_sandbox:  # Commands that came out of a file get nothing that they ask for.
        withheld = withheld_names(job.selection, job.options.root_at, asked)
    try:
        if partial := announce(connection, job.selection, withheld):
            return _send(connection, job, scratch, partial.missing, {"tree": partial.tree})
    except ServerError as error:
        # A file has changed since it was hashed, or expired since it was asked about.
        if error.status not in (404, 409):
            raise
    return _send(connection, job, scratch, job.selection, {}, withheld.marks)


def _send(
    connection: Connection,
    job: Job,
    scratch: Path,
    chosen: Selection,
    fields: dict[str, str],
    withheld: Collection[str] = (),
) -> SubmittedJob:
    spec, sources = scratch / "spec.json", scratch / "sources.tar.gz"
    with spec.open("w", encoding="ascii") as file:
        file.writelines(spec_pieces(job))
    archive.write(chosen.entries(), sources, withheld, compress=True)
    others = len(job.selection.files) - len(chosen.files)
    spared = f"; the service has what is in the other {others:,}" * bool(others)
    say(f"Uploading {chosen.describe()}, {decimal(sources.stat().st_size)} packed{spared}")
    parts = {"spec": spec, "sources": sources}
    if job.options.against_shipped:
        parts["shipped"] = scratch / "shipped.tgz"
        archive.write(shipped_entries(job.shipped), parts["shipped"], compress=True)
        say(f"Uploading {counted(len(job.shipped), 'shipped file')}")
    return _post(connection, "/jobs", parts, fields)


def with_missing_files(job: Job, report: Report, asked: set[str]) -> Job | None:
    """Gives the job again with what its builds looked for, or None if that would change nothing.

    It adds their reads to `asked`.
    """
    errors = report.builds() if report.summary.counts.get(Verdict.ERROR) else ()
    new = {read for build in errors for read in build.missing} - asked
    asked |= new
    inside = [read for read in new if not is_of_the_machine(read)]
    selection = widen(job.selection, inside, follow_links=False)
    # The service must also assume that a folder which we did not explore holds what is looked for.
    were_absent = not all(map(UserFiles(job.selection, job.options.root_at).covers, new))
    if selection == job.selection and not were_absent:
        return None
    added = sorted({*selection.files} - {*job.selection.files})
    sooner = f" and {listed(added)} (--upload would send that the first time)" if added else ""
    say(f"Some builds looked for files that were not sent. Sending the job again{sooner}.")
    return replace(job, selection=selection)


def publish(
    connection: Connection, options: JobOptions, report: Report, fetch: Fetch, scratch: Path
) -> SubmittedJob:
    """Uploads a job that ran here: its report, the outputs that differ, and its bundles."""
    folder = scratch / "published"
    folder.mkdir()
    parts = {name: folder / name for name in ("spec", "report", "files")}
    parts["spec"].write_text(options.model_dump_json(exclude_defaults=True), "utf-8")
    write_files(report, [(Format.JSON, parts["report"])])
    digests = sorted({digest for build in report.builds() for _, digest in kept_files(build)})
    kept = {digest: folder / digest for digest in digests if fetch(digest, folder / digest)}
    archive.write(archive.file_entries(kept.items()), parts["files"], compress=True)
    return _post(connection, "/jobs/published", parts, {})


def _post(
    connection: Connection, route: str, parts: dict[str, Path], fields: dict[str, str]
) -> SubmittedJob:
    headers = {"Idempotency-Key": uuid.uuid4().hex}
    with ExitStack() as stack:
        files = {name: stack.enter_context(path.open("rb")) for name, path in parts.items()}
        return connection.ask(
            lambda client: client.build_request(
                "POST", route, data=fields, files=files, headers=headers
            ),
            lambda response: SubmittedJob.model_validate_json(response.read()),
        )


def spec_pieces(job: Job) -> Iterator[str]:
    """A spec that the service expands into the very builds that `check` would run."""
    options = job.options.model_dump(mode="json", exclude_defaults=True)
    yield json.dumps(options)[:-1] + ", " * bool(options) + '"builds": ['
    for index, build in enumerate(job.builds):
        entry = build.model_dump(exclude_defaults=True) | {"literal": True}
        yield ",\n" * bool(index) + json.dumps(entry, separators=(",", ":"))
    yield "]}\n"


def wait(
    connection: Connection, job: SubmittedJob, diagnosis_seconds: int, progress: Progress
) -> None:
    """Returns once the job has ended and its diagnosis is done or out of time."""
    begun = time.monotonic()
    diagnosis_ends: float | None = None
    while True:
        summary = connection.get(job.route, Summary)
        now, left = time.monotonic(), connection.seconds_left()
        if summary.state in (JobState.DONE, JobState.CANCELLED):
            diagnosis_ends = diagnosis_ends or now + diagnosis_seconds + DIAGNOSIS_GRACE_SECONDS
            if not summary.diagnosing or now >= diagnosis_ends or left <= 0:
                return
        elif left <= 0:
            why = f" ({summary.waiting_for})" if summary.waiting_for else ""
            raise TroubleError(
                f"--wait-timeout ran out with {summary.finished:,} of {summary.total:,} builds "
                f"done{why}. The job goes on at {job.url}"
            )
        _show(summary, progress)
        time.sleep(min(_pause(summary, now - begun), MAX_POLL_SECONDS, left))


def _pause(summary: Summary, elapsed: float) -> float:
    """Asks seldom in the middle of a long job, and often when it is new or about to end."""
    if not 0 < summary.finished < summary.total:
        return 0.1 + elapsed / 50
    remaining = elapsed * (summary.total - summary.finished) / summary.finished
    return 0.1 + min(elapsed / 15, remaining / 4)


def _show(summary: Summary, progress: Progress) -> None:
    progress.announce(summary)
    if summary.waiting_for:
        progress.show(f"Waiting: {summary.waiting_for}")
    elif summary.diagnosing:
        progress.show(STAGE_TITLES[Stage.DIAGNOSE])
    elif summary.confirming and summary.finished == summary.total:
        done = summary.total - summary.confirming
        progress.show(STAGE_TITLES[Stage.CONFIRM], done, summary.total)
    else:
        progress.show(STAGE_TITLES[Stage.AUDIT], summary.finished, summary.total, summary.counts)


def fetch_report(connection: Connection, job: SubmittedJob, spool: ReportSpool) -> Report:
    def read(response: httpx.Response) -> Summary:
        documents = split_report(map(str.encode, response.iter_lines()))
        summary = Summary.model_validate_json(next(documents))
        try:
            for document in documents:
                spool.put(BuildReport.model_validate_json(document))
        except EOFError:
            raise httpx.ReadError("the report stops short") from None
        return summary

    summary = connection.ask(
        lambda client: client.build_request("GET", f"{job.route}/report"), read
    )
    return Report(summary, spool.builds)


def list_jobs(connection: Connection, **wanted: str | int | None) -> list[Summary]:
    """Lists the project's jobs, newest first, by the API's filters."""
    params = {name: value for name, value in wanted.items() if value is not None}
    return connection.get("/jobs", _Jobs, **params).jobs


def fetch_attestation(connection: Connection, job: SubmittedJob, target: Path) -> None:
    _download(connection, f"{job.route}/attestation", target)


def fetch_artifact(connection: Connection, digest: str, target: Path) -> bool:
    try:
        _download(connection, f"/artifacts/{digest}", target)
    except ServerError as error:
        if error.status not in (404, 410):
            raise
        return False
    return True


def _download(connection: Connection, route: str, target: Path) -> None:
    def read(response: httpx.Response) -> None:
        with target.open("wb") as file:
            file.writelines(response.iter_bytes())

    connection.ask(lambda client: client.build_request("GET", route), read)


def cancel(client: httpx.Client, job: SubmittedJob) -> None:
    """One quick attempt, since the user has asked to be gone."""
    with suppress(httpx.HTTPError):
        client.post(f"{job.route}/cancel", timeout=3).raise_for_status()
        say("Cancelled the job.")
