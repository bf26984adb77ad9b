"""`shaderaudit report`: shows a job that is on the service, or what it changed."""

import threading
from argparse import Namespace
from functools import partial
from pathlib import Path

from app.cli.exits import DIFFERENT, PASSED, TroubleError
from app.cli.job_flow import exit_status, report_workspace
from app.cli.parsing import CommandParser, one_of
from app.client import remote
from app.client.connection import Connection, connect
from app.client.outputs import save_artifacts, write_reports
from app.history.changes import BuildChange, JobChanges
from app.model.report import JobState, Summary
from app.reports.baseline_text import change_lines
from app.reports.forms import Format
from app.reports.omissions import omissions_phrase
from app.reports.terminal import print_json, print_lines
from bitcode.wording import counted
from workers.settings import load_settings


def configure(parser: CommandParser) -> None:
    add = parser.runs(report).add_argument
    add("job", metavar="JOB", help="A job's id, its first 8 characters, or its page's address.")
    add("--since", metavar="WHAT", help="Show what has changed since a job, branch or commit.")
    add("--format", **one_of(Format), default="text", help="The form on stdout; text by default.")
    add("--verbose", action="store_true", help="Give all that the short report leaves out.")
    add("--save", type=Path, metavar="FOLDER", help="For the outputs that differ, and bundles.")


def report(given: Namespace) -> int:
    """Show a job's report, with the status that its submit had. With --since, 1 means news."""
    if given.since and (given.save or given.format not in (Format.TEXT, Format.JSON)):
        raise TroubleError("--since shows only text or json, and saves nothing")
    with connect(load_settings()) as client:
        connection, job = Connection(client, None), remote.SubmittedJob.named(given.job)
        if given.since:
            return _show_changes(connection, job, given)
        with report_workspace(threading.Event()) as (_, spool):
            fetched = remote.fetch_report(connection, job, spool)
            fetched.summary.saved_in = given.save
            write_reports(fetched, given.format, [], verbose=given.verbose)
            if given.save:
                save_artifacts(fetched, given.save, partial(remote.fetch_artifact, connection))
            return exit_status(fetched.summary)


def _show_changes(connection: Connection, job: remote.SubmittedJob, given: Namespace) -> int:
    # The state is asked for first, so that a job which is done by then is compared in full.
    summary = connection.get(job.route, Summary)
    found = connection.get(f"{job.route}/changes", JobChanges, since=given.since)
    if given.format is Format.JSON:
        print_json(found.model_dump(mode="json"))
    else:
        print_lines(change_lines(found))
    counts = {group.change: group.count for group in found.groups}
    if summary.state is not JobState.DONE:
        raise TroubleError(f"the job is {summary.state}, so not all of its builds were compared")
    if missed := counts.get(BuildChange.NOT_COMPARED):
        raise TroubleError(f"{counted(missed, 'build')} could not be compared")
    if summary.falls_short:
        raise TroubleError(omissions_phrase(summary))
    return DIFFERENT if BuildChange.NEW in counts else PASSED
