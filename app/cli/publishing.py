"""`--publish`, with which `check` and `rebuild` send a finished job to the service."""

import os
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pydantic import BaseModel

from app.cli.exits import TroubleError
from app.cli.parsing import CommandParser
from app.client.outputs import Fetch
from app.inputs.spec.document import JobOptions
from app.model.report import Report
from app.reports.terminal import say
from bitcode.wording import counted

_SENDS = "Send the service the report, the outputs that differ, and bundles, which hold sources."
_SECONDS_TO_ASK = 1


class _Access(BaseModel):
    project: str
    can_write: bool


def add_publishing(parser: CommandParser) -> None:
    add = parser.add_argument_group("publishing").add_argument
    add("--publish", action="store_true", help=_SENDS)
    add("--branch", metavar="NAME", help="The job's branch there; by default, from CI or git.")
    add("--commit", metavar="ID", help="The job's commit there; by default, from CI or git.")


def require_service(arguments: Namespace) -> None:
    """Fails before the audit, rather than after it, if the service will not take the report."""
    if not arguments.publish or getattr(arguments, "dry_run", False):
        return
    from app.client.connection import Connection, ServerError, connect
    from workers.settings import load_settings

    try:
        with connect(load_settings()) as client:
            access = Connection(client, _SECONDS_TO_ASK).get("/token", _Access)
    except TroubleError as error:
        # A service that is away may be back in time, and the reports are written in any case.
        if isinstance(error, ServerError) and error.passing:
            return
        raise TroubleError(f"--publish: {error}") from error
    if not access.can_write:
        raise TroubleError(f"--publish: SHADERAUDIT_TOKEN is read-only for {access.project}")


@contextmanager
def published(
    arguments: Namespace,
    options: JobOptions,
    root: Path,
    report: Report,
    fetch: Fetch,
    scratch: Path,
) -> Iterator[None]:
    """Publishes the job if that was asked for, so that the block's reports have its id and URL.

    If the upload fails, the block runs all the same, and the error is raised after it.
    """
    try:
        if arguments.publish:
            _publish(options, root, report, fetch, scratch)
    finally:
        yield


def _publish(options: JobOptions, root: Path, report: Report, fetch: Fetch, scratch: Path) -> None:
    from app.client import remote
    from app.client.ci import provenance
    from app.client.connection import Connection, connect
    from workers.settings import load_settings

    found = provenance(os.environ, root)
    origin = {key: getattr(options, key) or value for key, value in found.items()}
    with connect(load_settings()) as client:
        connection = Connection(client, None)
        project = connection.get("/token", _Access).project
        job = remote.publish(connection, options.model_copy(update=origin), report, fetch, scratch)
    for key, value in {"id": job.id, "url": job.url, "project": project, **origin}.items():
        setattr(report.summary, key, value)
    if bundles := sum(bool(b.diagnosis and b.diagnosis.bundle) for b in report.builds()):
        say(f"Sent {counted(bundles, 'bundle')} too. A bundle holds the sources of its build.")
    say(f"Published at {job.url}")
