"""Holds `check --publish`, which sends a finished job to the service."""

from argparse import Namespace
from pathlib import Path

from app.cli.exits import TroubleError
from app.cli.parsing import CommandParser
from app.client.outputs import Fetch
from app.client.progress import say
from app.inputs.job import Job
from app.judging.report import Report


def add_publishing(parser: CommandParser) -> None:
    add = parser.add_argument_group("publishing").add_argument
    add("--publish", action="store_true", help="Send the report to the service, as for submit.")
    add("--branch", metavar="NAME", help="The job's branch there; by default, from CI or git.")
    add("--commit", metavar="ID", help="The job's commit there; by default, from CI or git.")


def publishing_keys(arguments: Namespace) -> dict[str, str]:
    """Gives the spec's keys that these options set. Missing settings fail before the audit."""
    if arguments.publish and not arguments.dry_run:
        from app.client.connection import connect
        from workers.settings import load_settings

        try:
            connect(load_settings()).close()
        except TroubleError as error:
            raise TroubleError(f"--publish: {str(error).partition(', or use')[0]}") from error
    return {key: value for key in ("branch", "commit") if (value := getattr(arguments, key))}


def publish(job: Job, report: Report, fetch: Fetch, scratch: Path) -> None:
    from app.client import remote
    from app.client.ci import with_provenance
    from app.client.connection import Connection, connect
    from workers.settings import load_settings

    with connect(load_settings()) as client:
        options = with_provenance(job).options
        accepted = remote.publish(Connection(client, None), options, report, fetch, scratch)
    say(f"Published at {accepted.url}")
