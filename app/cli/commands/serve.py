"""`shaderaudit serve`: runs the service."""

import shlex
import sys
from argparse import BooleanOptionalAction, Namespace

from app.cli.parsing import CommandParser, number
from workers.logs import configure_logging
from workers.settings import load_settings

_WELCOME = """\
shaderaudit is at {url}, with its data in {home}
To sign in or submit, get a token:  {setting}shaderaudit token create --project NAME"""


def configure(parser: CommandParser) -> None:
    add = parser.runs(serve).add_argument
    add("--port", **number(0, 65535), default=8000, help="8000 by default; 0 picks a free one.")
    add("--host", default="127.0.0.1", help="The address to listen on; 127.0.0.1 by default.")
    beside = "Run a worker beside the API, as is the default."
    add("--worker", action=BooleanOptionalAction, default=True, help=beside)


def serve(given: Namespace) -> None:
    """Run the service: API, dashboard and a worker. With no settings it uses SQLite."""
    from app.service.server import run_server

    settings = load_settings()
    configure_logging()

    def announce(url: str) -> None:
        # Another terminal may lack the variable, and would make the token in another database.
        chosen = "home" in settings.model_fields_set
        setting = f"SHADERAUDIT_HOME={shlex.quote(str(settings.home))} " if chosen else ""
        welcome = _WELCOME.format(url=url, home=settings.home, setting=setting)
        print(welcome, file=sys.stderr, flush=True)

    run_server(settings, given.host, given.port, with_worker=given.worker, announce=announce)
