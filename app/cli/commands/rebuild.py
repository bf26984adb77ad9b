"""`shaderaudit rebuild`: runs a whole build twice, and names the commands at fault."""

import shutil
import sys
import threading
from argparse import Namespace
from pathlib import Path

from app.cli.exits import TroubleError
from app.cli.job_flow import conclude, options_alone, prepare_outputs, report_workspace
from app.cli.job_options import add_audit_options
from app.cli.parsing import CommandParser
from app.cli.publishing import add_publishing, published, require_service
from workers.model.conditions import Variation


def configure(parser: CommandParser) -> None:
    parser.runs(rebuild).take_command()
    parser.usage = "%(prog)s [OPTION]... -- COMMAND..."
    parser.set_defaults(dry_run=False)
    add = parser.add_argument
    add(
        "--ships",
        action="append",
        default=[],
        metavar="PATTERN",
        help="Only these files are final: a difference that reaches none passes. Repeatable.",
    )
    add("--network", action="store_true", help="Let the build use the network.")
    parser.add_jobs()
    add_audit_options(parser)
    add_publishing(parser)


def rebuild(arguments: Namespace) -> int:
    """Run a whole build twice, from this folder as it is, and name the commands at fault.

    Your files are not changed. The build must not be up to date: clean it first.
    """
    if sys.platform != "linux":
        raise TroubleError(
            "`rebuild` needs Linux. Build into two folders, and give them to `shaderaudit diff`"
        )
    from app.client.rebuild import RebuildJob
    from workers.rebuild.sandbox import Machine

    if not (command := arguments.command):
        raise TroubleError("put the build's command after `--`, as in: rebuild -- make")
    if not shutil.which(command[0]):
        cause = "is not executable" if Path(command[0]).exists() else "is not found"
        raise TroubleError(f"{command[0]} {cause}")
    stop, root = threading.Event(), Path.cwd()
    with report_workspace(stop) as (scratch, spool):
        require_service(arguments)
        options = options_alone(arguments)
        if Variation.PATH in " ".join(arguments.vary).replace(",", " ").split():
            raise TroubleError("`rebuild` builds at the real path: leave `path` out of --vary")
        options.vary = tuple(each for each in options.vary if each is not Variation.PATH)
        shipped = (arguments.shipped_root or root).resolve() if options.against_shipped else None
        prepare_outputs(arguments, shipped, is_local=True)
        with Machine(root, scratch, network=arguments.network) as machine:
            job = RebuildJob(options, machine, scratch, arguments.jobs, stop)
            report = job.report(command, arguments.ships, shipped, spool)
            with published(arguments, options, root, report, job.fetch, scratch):
                return conclude(arguments, report, job.fetch)
