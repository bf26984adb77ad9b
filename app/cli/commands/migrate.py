"""`shaderaudit migrate`: upgrades the service's database."""

import sys
from argparse import Namespace

from app.cli.parsing import CommandParser
from app.service.context import database_file, open_service, require_same_database
from workers.settings import load_settings


def configure(parser: CommandParser) -> None:
    parser.runs(migrate)


def migrate(given: Namespace) -> None:
    """Set the database up, or bring it up to date. `serve` also does so when it starts."""
    settings = load_settings()
    require_same_database(settings)
    file = database_file(settings)
    is_new = file and not file.exists()
    open_service(settings)
    said = f"Made a new, empty database at {file}." if is_new else "The database is up to date."
    print(said, file=sys.stderr)
