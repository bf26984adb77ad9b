"""`shaderaudit check`: audits builds on this machine, with no server."""

import shutil
import threading
from argparse import Namespace
from contextlib import nullcontext
from pathlib import Path

from app.cli.git_bisect import add_git_bisect, fit_for_git, with_git_statuses
from app.cli.job_flow import conclude, prepare, report_workspace
from app.cli.job_options import add_job_options
from app.cli.parsing import CommandParser
from app.cli.publishing import add_publishing, published, require_service
from app.client.progress import Progress
from app.client.supply import prepared
from app.inputs.catalog import Catalog, local_toolchains


def configure(parser: CommandParser) -> None:
    add_job_options(parser.runs(with_git_statuses(check)))
    parser.add_jobs()
    kept = "Keeps each build's runs, and counts those of earlier jobs toward --runs."
    parser.add_argument("--evidence", type=Path, metavar="FOLDER", help=kept)
    add_git_bisect(parser)
    add_publishing(parser)


def check(arguments: Namespace) -> int:
    """Audit builds here, with no server."""
    stop = threading.Event()
    with report_workspace(stop) as (scratch, spool):
        require_service(arguments)
        keys = {"reuse": bool(arguments.evidence)}
        job = prepare(arguments, Catalog(local_toolchains), is_local=True, keys=keys)
        job = prepared(job, arguments.key)
        fit_for_git(arguments, job.options)
        from app.client.evidence_folder import EvidenceFolder
        from app.client.local import LocalJob, set_up

        context = set_up(job, scratch, arguments.jobs, stop)
        evidence = arguments.evidence and EvidenceFolder(arguments.evidence, context.artifacts)
        with evidence or nullcontext() as store, Progress() as progress:
            report = LocalJob(job, context, spool, progress, store).run()

        def fetch(digest: str, target: Path) -> bool:
            kept = context.artifacts / digest
            return kept.exists() and bool(shutil.copyfile(kept, target))

        with published(arguments, job.options, job.selection.root, report, fetch, scratch):
            return conclude(arguments, report, fetch)
