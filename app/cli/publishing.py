"""Holds `check --publish`, which sends a finished job to the service."""

from argparse import Namespace
from pathlib import Path

from app.cli.exits import TroubleError
from app.cli.parsing import CommandParser
from app.client.outputs import Fetch
from app.client.progress import say
from app.inputs.job import Job
from app.model.report import Report


def add_publishing(parser: CommandParser) -> None:
    add = parser.add_argument_group("publishing").add_argument
    add("--publish", action="store_true", help="Send the report to the service, as for submit.")
    add("--branch", metavar="NAME", help="The job's branch there; by default, from CI or git.")
    add("--commit", metavar="ID", help="The job's commit there; by default, from CI or git.")


def require_service(arguments: Namespace) -> None:
    """Fails before the audit, rather than after it, if `--publish` lacks its settings."""
    if arguments.publish and not arguments.dry_run:
        from app.client.connection import connect
        from workers.settings import load_settings

        try:
            connect(load_settings()).close()
        except TroubleError as error:
            raise TroubleError(f"--publish: {error}") from error


def publish(job: Job, report: Report, fetch: Fetch, scratch: Path) -> None:
    from app.client import remote
    from app.client.ci import with_provenance
    from app.client.connection import Connection, connect
    from workers.settings import load_settings

    with connect(load_settings()) as client:
        options = with_provenance(job).options
        accepted = remote.publish(Connection(client, None), options, report, fetch, scratch)
    say(f"Published at {accepted.url}")
