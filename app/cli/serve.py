"""`shaderaudit serve`."""

import sys
from typing import Annotated

import typer

cli = typer.Typer()

_WELCOME = """\
shaderaudit is at {url}, with its data in {home}
To sign in or submit, get a token:  shaderaudit token create --project NAME"""


@cli.command()
def serve(
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 picks a free one.")] = 8000,
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    worker: Annotated[bool, typer.Option(help="Run a worker beside the API.")] = True,
) -> None:
    """Run the service: API, dashboard and a worker. With no settings it uses SQLite."""
    from app.api.server import run_server
    from app.settings import load_settings
    from workers.logs import configure_logging

    settings = load_settings()
    configure_logging()

    def announce(url: str) -> None:
        print(_WELCOME.format(url=url, home=settings.home), file=sys.stderr, flush=True)

    run_server(settings, host, port, with_worker=worker, announce=announce)
