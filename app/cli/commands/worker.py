"""`shaderaudit worker`: runs a Celery worker for a service."""

import os
import secrets
import sys
import threading
from argparse import SUPPRESS, Namespace

from app.cli.exits import TROUBLE, TroubleError
from app.cli.parsing import CommandParser, number
from workers.logs import configure_logging
from workers.settings import load_settings


def configure(parser: CommandParser) -> None:
    add = parser.runs(worker).add_argument
    add("--slots", **number(1, 1024), help="Compiles at once; by default, one a CPU.")
    add("--embedded", help=SUPPRESS)


def worker(given: Namespace) -> None:
    """Run one more worker for SHADERAUDIT_URL, with SHADERAUDIT_WORKER_TOKEN."""
    from app.reports.bug_report import bug_report
    from workers.executors.choose import usable_cpus
    from workers.tasks.worker import run_worker

    settings = load_settings()
    if settings.worker_token is None:
        raise TroubleError(
            "set SHADERAUDIT_WORKER_TOKEN; on the server, "
            "`shaderaudit token create --worker` makes one"
        )
    if settings.broker_url is None and not (settings.home / "queue.sqlite").exists():
        raise TroubleError(
            "set SHADERAUDIT_BROKER_URL to the server's Redis, "
            "or SHADERAUDIT_HOME to that of a `serve` on this machine"
        )
    configure_logging()
    if given.embedded:
        threading.Thread(target=_end_with_parent, daemon=True).start()
    run_worker(
        url=settings.api_url,
        token=settings.worker_token.get_secret_value(),
        broker_url=settings.broker,
        slots=given.slots or usable_cpus(),
        worker_id=given.embedded or secrets.token_hex(6),
        write_report=bug_report,
    )


def _end_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)
    os._exit(TROUBLE)
