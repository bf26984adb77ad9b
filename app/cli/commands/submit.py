"""`shaderaudit submit`: audits builds on the service, and waits for the report."""

import threading
from argparse import Namespace
from functools import partial

from app.cli.exits import PASSED, TroubleError
from app.cli.job_flow import conclude, prepare, report_workspace
from app.cli.job_options import add_job_options
from app.cli.parsing import CommandParser, number
from app.client import policy, remote
from app.client.ci import with_provenance
from app.client.connection import Connection, connect
from app.client.progress import Progress
from app.client.supply import prepared
from app.inputs.catalog import Catalog, CatalogEntry
from app.reports.forms import Format
from app.reports.terminal import Line, print_lines, say
from workers.settings import load_settings

MAX_TRIES = 10
"""How often a job is sent, if its builds keep looking for files that were not sent."""

_ADVICE = ", or use `shaderaudit check`, which needs no service"


def configure(parser: CommandParser) -> None:
    add_job_options(parser.runs(submit))
    add = parser.add_argument
    add("--reuse", action="store_true", help="Count the runs of earlier jobs toward --runs.")
    add("--no-wait", action="store_true", help="Print the job's URL once it is accepted, and stop.")
    add("--wait-timeout", **number(1), help="Seconds after which to stop waiting, with status 2.")
    add("--branch", metavar="NAME", help="The job's branch; by default, from CI or git.")
    add("--commit", metavar="ID", help="The job's commit; by default, from CI or git.")


def submit(arguments: Namespace) -> int:
    """Audit builds on the service at SHADERAUDIT_URL, with SHADERAUDIT_TOKEN, and wait."""
    kept = arguments.report or arguments.save or arguments.save_outputs or arguments.attest
    if arguments.no_wait and kept:
        raise TroubleError("with --no-wait there is no report for --report, --save or --attest")
    with report_workspace(threading.Event()) as (scratch, spool):
        keys = {"reuse": True} if arguments.reuse else {}
        catalog = Catalog(partial(_service_toolchains, arguments))
        job = with_provenance(prepare(arguments, catalog, is_local=False, keys=keys))
        job = prepared(job, arguments.key)

        with connect(load_settings(), advice=_ADVICE) as client:
            connection = Connection(client, arguments.wait_timeout)
            if arguments.baseline and not job.options.baseline:
                job = policy.with_baseline_branch(job, arguments.baseline, connection)
            asked: set[str] = set()
            for _ in range(MAX_TRIES):
                accepted = remote.send(connection, job, scratch, asked)
                if arguments.no_wait:
                    as_json = arguments.format is Format.JSON
                    print_lines([Line(accepted.model_dump_json() if as_json else accepted.url)])
                    return PASSED
                try:
                    say(f"The job is at {accepted.url}")
                    with Progress() as progress:
                        remote.wait(connection, accepted, job.options.diagnosis_seconds, progress)
                except KeyboardInterrupt:
                    remote.cancel(client, accepted)
                    raise
                report = remote.fetch_report(connection, accepted, spool)
                if not (again := remote.with_missing_files(job, report, asked)):
                    break
                job = again
            signed = partial(remote.fetch_attestation, connection, accepted)
            return conclude(arguments, report, partial(remote.fetch_artifact, connection), signed)


def _service_toolchains(arguments: Namespace) -> list[CatalogEntry]:
    settings = load_settings()
    if arguments.dry_run and not settings.url:
        return []
    with connect(settings, advice=_ADVICE) as client:
        return remote.toolchains(Connection(client, arguments.wait_timeout))
