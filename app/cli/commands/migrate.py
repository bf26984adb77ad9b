"""`shaderaudit migrate`: upgrades the service's database."""

import sys
from argparse import Namespace

from app.cli.parsing import CommandParser
from app.service.context import open_service
from workers.settings import load_settings


def configure(parser: CommandParser) -> None:
    parser.runs(migrate)


def migrate(given: Namespace) -> None:
    """Bring the database up to date. `serve` also does so when it starts."""
    open_service(load_settings())
    print("The database is up to date.", file=sys.stderr)
