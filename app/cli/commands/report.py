"""`shaderaudit report`: shows a job that is on the service, or what it changed."""

import threading
from argparse import Namespace
from functools import partial
from pathlib import Path

from app.cli.exits import DIFFERENT, PASSED, TroubleError
from app.cli.job_flow import exit_status, workspace
from app.cli.parsing import CommandParser, one_of
from app.client import remote
from app.client.connection import Connection, connect
from app.client.outputs import save_artifacts, write_reports
from app.client.spool import ReportSpool
from app.judging.changes import BuildChange
from app.reports.changes_text import change_lines
from app.reports.forms import Format
from app.reports.terminal import print_json, print_lines
from workers.settings import load_settings


def configure(parser: CommandParser) -> None:
    add = parser.runs(report).add_argument
    add("job", metavar="JOB", help="A job's id, its first 8 characters, or its page's address.")
    add("--since", metavar="JOB", help="Show what is new, fixed or changed since this job.")
    add("--format", **one_of(Format), default="text", help="The form on stdout; text by default.")
    add("--save", type=Path, metavar="FOLDER", help="For the outputs that differ, and bundles.")


def report(given: Namespace) -> int:
    """Show a job's report, with the status that its submit had. With --since, 1 means news."""
    if given.since and (given.save or given.format not in (Format.TEXT, Format.JSON)):
        raise TroubleError("--since shows only text or json, and saves nothing")
    with connect(load_settings()) as client:
        connection, job = Connection(client, None), remote.SubmittedJob.named(given.job)
        if given.since:
            found = remote.fetch_changes(connection, job, remote.SubmittedJob.named(given.since))
            if given.format is Format.JSON:
                print_json(found.model_dump(mode="json"))
            else:
                print_lines(change_lines(found))
            return DIFFERENT if any(g.change is BuildChange.NEW for g in found.groups) else PASSED
        with workspace(threading.Event()) as scratch, (scratch / "builds").open("w+b") as file:
            fetched = remote.fetch_report(connection, job, ReportSpool(file))
            write_reports(fetched, given.format, [])
            if given.save:
                save_artifacts(fetched, given.save, partial(remote.fetch_artifact, connection))
            return exit_status(fetched.summary)
