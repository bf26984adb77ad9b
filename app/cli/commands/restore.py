"""`shaderaudit restore`: puts back what `shaderaudit backup` saved."""

from argparse import Namespace
from pathlib import Path

from app.cli.parsing import CommandParser
from app.service import backup
from workers.settings import load_settings


def configure(parser: CommandParser) -> None:
    add = parser.runs(restore).add_argument
    add("file", metavar="FILE", type=Path, help="A file from `shaderaudit backup`.")


def restore(given: Namespace) -> None:
    """Put a backup into SHADERAUDIT_HOME. Stop the service first."""
    settings = load_settings()
    aside = backup.restore(settings, given.file)
    print(f"{settings.home} is restored.")
    if aside:
        print(f"The database that it had is kept as {aside.name}.")
