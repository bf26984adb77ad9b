"""`shaderaudit submit`: audits builds on the service, and waits for the report."""

import os
import threading
from dataclasses import replace
from functools import partial
from typing import Annotated

import typer

from app.cli.exits import TroubleError
from app.cli.job_flow import conclude, prepare, workspace
from app.cli.job_options import JobArguments, job_command
from app.client import remote
from app.client.ci import provenance
from app.client.connection import Connection, connect
from app.client.progress import Progress, say
from app.client.spool import ReportSpool
from app.reports.forms import Format
from app.reports.terminal import Line, print_lines

cli = typer.Typer()


@job_command(cli)
def submit(
    arguments: JobArguments,
    *,
    no_wait: Annotated[
        bool, typer.Option("--no-wait", help="Print the job's URL once it is accepted, and stop.")
    ] = False,
    wait_timeout: Annotated[
        int | None, typer.Option(min=1, help="Seconds after which to stop waiting, with status 2.")
    ] = None,
    branch: Annotated[str | None, typer.Option(help="By default, from CI or git.")] = None,
    commit: Annotated[str | None, typer.Option(help="By default, from CI or git.")] = None,
) -> None:
    """Audit builds on the service at SHADERAUDIT_URL, with SHADERAUDIT_TOKEN, and wait."""
    if no_wait and (arguments.report or arguments.save):
        raise TroubleError("with --no-wait there is no report for --report or --save")
    with workspace(threading.Event()) as scratch, (scratch / "builds").open("w+b") as file:
        told = {key: value for key, value in (("branch", branch), ("commit", commit)) if value}
        job = prepare(arguments, take_paths=False, keys=told)
        found = provenance(os.environ, job.selection.root)
        unsaid = {key: value for key, value in found.items() if not getattr(job.options, key)}
        job = replace(job, options=job.options.model_copy(update=unsaid))

        url, token = (os.environ.get(f"SHADERAUDIT_{name}", "") for name in ("URL", "TOKEN"))
        with connect(url, token) as client:
            connection = Connection(client, wait_timeout)
            accepted = remote.send(connection, job, scratch)
            if no_wait:
                as_json = arguments.form is Format.JSON
                print_lines([Line(accepted.model_dump_json() if as_json else accepted.url)])
                return
            try:
                say(f"The job is at {accepted.url}")
                with Progress() as progress:
                    remote.wait(connection, accepted, job.options.diagnosis_seconds, progress)
            except KeyboardInterrupt:
                remote.cancel(client, accepted)
                raise
            report = remote.fetch_report(connection, accepted, ReportSpool(file))
            conclude(arguments, report, partial(remote.fetch_artifact, connection))
