"""`shaderaudit check`: audits builds on this machine, with no server."""

import shutil
import sys
import threading
from pathlib import Path
from typing import Annotated

import typer

from app.cli.exits import TroubleError
from app.cli.job_flow import conclude, prepare, workspace
from app.cli.job_options import JobArguments, job_command
from app.client.progress import Progress
from app.client.spool import ReportSpool

cli = typer.Typer()


@job_command(cli)
def check(
    arguments: JobArguments,
    *,
    jobs: Annotated[
        int | None,
        typer.Option("--jobs", "-j", min=1, max=1024, help="Compiles at once; one for each CPU."),
    ] = None,
) -> None:
    """Audit builds here, with no server."""
    stop = threading.Event()
    with workspace(stop) as scratch, (scratch / "builds").open("w+b") as file:
        job = prepare(arguments, take_paths=True, keys={})
        if sys.platform != "linux":
            raise TroubleError("builds run only on Linux: use `shaderaudit submit` from here")
        from app.client.local import LocalJob, set_up

        context = set_up(job, scratch, jobs, stop)
        with Progress() as progress:
            report = LocalJob(job, context, ReportSpool(file), progress).run()

        def fetch(digest: str, target: Path) -> bool:
            kept = context.artifacts / digest
            return kept.exists() and bool(shutil.copyfile(kept, target))

        conclude(arguments, report, fetch)
