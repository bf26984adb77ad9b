"""`shaderaudit worker`."""

import os
import secrets
import sys
import threading
from typing import Annotated

import typer

from app.cli.exits import TROUBLE, TroubleError

cli = typer.Typer()


@cli.command()
def worker(
    slots: Annotated[
        int | None, typer.Option(min=1, max=1024, help="Compiles at once; by default, one a CPU.")
    ] = None,
    embedded: Annotated[str | None, typer.Option(hidden=True)] = None,
) -> None:
    """Run one more worker for SHADERAUDIT_URL, with SHADERAUDIT_WORKER_TOKEN."""
    from app.settings import load_settings
    from workers.logs import configure_logging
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
    if embedded:
        threading.Thread(target=_end_with_parent, daemon=True).start()
    run_worker(
        url=settings.url,
        token=settings.worker_token.get_secret_value(),
        broker_url=settings.broker,
        slots=slots or len(os.sched_getaffinity(0)),
        worker_id=embedded or secrets.token_hex(6),
    )


def _end_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)
    os._exit(TROUBLE)
